"""A row of the log. Nothing is kept until all its sums are in, so it may be begun again."""

import torch

from dminimax.optim.metrics import Survey
from dminimax.problems import Fair
from dminimax.training import stationarity
from dminimax.training.best import Best
from dminimax.training.scoring import state_kept
from dminimax.training.trainer import Trainer
from dminimax.training.weights import load_players, plain_players, trained_players


def log_row(trainer: Trainer, *, evaluate: bool) -> dict[str, float]:
    """One collective, for the mean. Each node's distance from it is then sent to rank 0."""
    survey, records = trainer.survey(), trainer.records
    row, per_node = _from_nodes(trainer, survey)
    # Without data the gradient is exact and cheap, so every row has it.
    if evaluate or trainer.job.shards is None:
        with trainer.holding_model(survey):
            measured = _measure(trainer, evaluate=evaluate)
            if trainer.is_over:
                trainer.growth.check_end(trainer.step, survey.extras, measured.get("grad_norm_sq"))
            row |= {key: value for key, value in measured.items() if key not in row}
            if evaluate and records is not None:
                with trainer.processes.aborting_on_error():
                    if (images := trainer.scorer.samples()) is not None:
                        records.save_samples(trainer.step, images)
            if evaluate and trainer.best is not None:
                _consider(trainer, trainer.best, row, measured)
    trainer.evaluated_step = trainer.step if evaluate else trainer.evaluated_step
    if records is not None:
        with trainer.processes.deferring_errors():
            records.log(row, per_node, is_final=trainer.is_over)
    return row


def _from_nodes(
    trainer: Trainer, survey: Survey
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """A member that has just caught up has no loss."""
    known = survey.rows.new_full((len(survey.rows),), trainer.losses is not None)
    losses = known if trainer.losses is None else trainer.losses
    own, group, job = torch.column_stack([survey.rows, losses, known]), trainer.group, trainer.job
    row: dict[str, float] = {"step": trainer.step, "seconds": trainer.seconds}
    if not job.is_apart:
        if (table := group.table_at_first(own)) is None:
            return row, {}
        own = table
    else:  # under privacy, not even a total of the losses may leave
        own, shared = own.cpu().double(), -2 if job.budget else None
        table = own.mean(0).repeat(len(group.members.nodes), 1)
        table[:, :shared] = group.means([own[:, :shared]])[0]
    metrics, per_node = survey.summarize(table[:, :-2], own[:, :-2] if job.is_apart else None)
    if trainer.step == 0:  # nothing has been accumulated yet
        return row | {
            k: v for k, v in metrics.items() if not k.startswith(("stepsize", "zeta"))
        }, {}
    if (has_loss := table[:, -1] > 0).any():
        metrics["loss"] = (table[has_loss, -2].sum() / table[:, -1].sum()).item()
        per_node["loss"] = survey.by_node(own[:, -2].where(own[:, -1] > 0, torch.nan))
    return row | metrics, per_node


def _measure(trainer: Trainer, *, evaluate: bool) -> dict[str, float]:
    hosted, group = trainer.hosted, trainer.group
    with trainer.processes.aborting_on_error():
        measured = stationarity.position(hosted)
        measured |= {} if trainer.job.budget else stationarity.gradient_norms(hosted, group)
        if evaluate:
            measured |= trainer.scorer.held_out()
        # Under privacy a site knows only its own rows' gap, which nothing bounds.
        has_gap = isinstance(hosted.first, Fair) and not trainer.job.scores_alone
        if has_gap and (trainer.is_over or (evaluate and trainer.best)):
            on_training = trainer.scorer.score("train")
            if (name := f"{hosted.first.constraint}_difference") in on_training:
                measured["training_gap"] = on_training[name]
        return measured


def _consider(
    trainer: Trainer, best: Best, row: dict[str, float], measured: dict[str, float]
) -> None:
    problem, processes, members = trainer.hosted.first, trainer.processes, trainer.hosted.members
    current, output = None, trainer.calibrate()
    if players := processes.gather(best.players if best.needs_scoring(members) else {})[0]:
        current = trained_players(problem)
        with state_kept([problem]):
            whole = plain_players(problem)  # the best may lack what is frozen
            load_players(problem, {n: whole[n] | players[n] for n in "xy"}, "the best model")
            best.metrics, best.output = _measure(trainer, evaluate=True), trainer.calibrate()
    with processes.sharing_errors():
        if trainer.records is not None:
            is_new = trainer.evaluated_step != trainer.step
            if best.consider(
                row, measured, lambda: current or trained_players(problem), is_new=is_new
            ):
                best.output = output
                trainer.keep_beside_best()
    best.scored_by, best.misses = members, processes.gather(best.misses)[0]
