"""The part of a job that a config settles before the data is shared out."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from dminimax import methods
from dminimax.comm.mesh.roster import OPTIONS, Roster
from dminimax.comm.placement import Placement
from dminimax.config import sizing
from dminimax.config.components import Component, Prebuilt
from dminimax.data.corpus import Corpus
from dminimax.data.loading import load, together
from dminimax.data.partitions import ByColumn, Local, Partition, by_column
from dminimax.data.texts import text
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError, options_of, require_one_of
from dminimax.gossip.options import gossip_options
from dminimax.graphs import Graph, with_link_loss
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import as_preset
from dminimax.privacy.options import PrivacyOptions
from dminimax.problem import Problem
from dminimax.problems.supervised import Supervised
from dminimax.settings.options import NonNegative, check
from dminimax.training.job import Settings

REGISTER_FILE = "register.json"
_LONE_PROCESS_NODES = 4
_VALIDATION_FOR_BEST, _VALIDATION_FOR_FINE_TUNING = 0.1, 0.2
_DATA_FACTS = ("shape", "classes", "class_counts", "group_counts", "bounded")
_OPTIONAL_FACTS = ("class_shares", "group_shares", "cell_shares", "class_names", "target_scaling")
_FACTS = ("node", "nodes", "seed", "data_encoding", "training_rows", *_DATA_FACTS, *_OPTIONAL_FACTS)
_SIZES = ("n", "nodes")  # by which a graph function asks for the node count
_RULES = ("constant", "adagradnorm", "adagrad", "adam")
_WITHOUT_STEPSIZES = ("auto", "per_player")
_PRESETS = [name for name in methods.__all__ if name.islower() and name not in _WITHOUT_STEPSIZES]


class Recipe:
    """`config` is the one that was given, with the node count and the defaults filled in.

    Args:
        known: of the run that is resumed, or of the model that it starts from.
        asks: whether a site with a key may ask the others for its number.
    """

    def __init__(
        self,
        config: dict[str, Any],
        overrides: list[str],
        known: Encoding | None = None,
        *,
        asks: bool = True,
    ) -> None:
        self.known = known
        self.loaded: Corpus | None = None
        self.config = config = dict(config)
        self.problem = problem_component(config["problem"])
        config["problem"] = self.problem.resolved(*_FACTS)
        self.source, self.partition = data_components(config, self.problem, overrides)
        self.groups_are_nodes = self.problem.options.get("groups") == "nodes"
        with options_of("privacy"):
            config["privacy"], is_local = dict(config["privacy"]), isinstance(self.partition, Local)
            self.privacy = PrivacyOptions.settled(config["privacy"], is_local=is_local)
        self._open = [key for key in sizing.OPEN_KEYS if config[key] is None]
        config |= {key: sizing.OPEN_KEYS[key] for key in self._open}
        config["weighting"] = self._weighting()
        self._settle()
        if self.source is None and self.settings.validation is not None:
            raise OptionError("validation has no effect on a problem without data")
        is_first_split = known and known.has_first_split
        if self.source and not config["validation"]:
            if self.settings.fine_tune:
                self._settle(validation=_VALIDATION_FOR_FINE_TUNING)
            elif self.settings.chooses_on_held_out and not is_first_split:
                self._settle(validation=_VALIDATION_FOR_BEST)
        if self.privacy.epsilon and (self.source is None or self.settings.best):
            raise OptionError(
                "best cannot go with privacy.epsilon: it chooses by rows that no noise hides"
                if self.source
                else "privacy.epsilon has no effect on a problem without data"
            )
        self.roster = _roster(config, asks)
        self.graph = build_graph(config, self._count_sites)
        if self.roster is not None:
            self.roster.sized(self.graph)
            if self.roster.node >= self.graph.size and all(
                map(self.problem.asks_for, ("node", "nodes"))
            ):
                raise DminimaxError(
                    f"{self.problem.name} has no share for a site that is added later"
                )
        procs = config["procs"], config["procs_per_node"]
        files = self.source.options.get("path") if self.source else None
        if isinstance(files, list | tuple) and len(files) > self.graph.size:
            raise OptionError(f"data.path lists {len(files)} files, but nodes is {self.graph.size}")
        self.placement = Placement(self.graph.size, *procs, config["node"])
        self.method = _method(config)
        if config["links"] == "slow" and self.graph.averages_gradients:
            raise OptionError("links has no effect on the centralized graph, which never gossips")
        with options_of("network"):
            gossip = gossip_options(self.graph, config["links"], **config["network"])
        gossip.check_method(self.method.second_point)
        config["network"] = gossip.model_dump()

    def size_for(self, encoding: Encoding, rows: int) -> Encoding:
        """Fill in what is left to a table's size. A model from elsewhere keeps its own."""
        if self.settings.init_from is not None and not (self.known and self.known.rows):
            return encoding.updated(rows=None)
        chosen = any(self.problem.options.get(key) is not None for key in ("model", "width"))
        is_ours = issubclass(_kind(self.problem), Supervised) and self.problem.asks_for("width")
        if is_ours and encoding.standardisation and encoding.rows and not chosen:
            options = sizing.options_for(encoding, rows, self.graph.size * self.groups_are_nodes)
            keys = sizing.keys_for(rows, self.rows_a_step)
            self.problem.options = options | {
                key: value for key, value in self.problem.options.items() if value is not None
            }
            self.config["problem"] = self.problem.resolved(*_FACTS)
            self._settle(**{key: keys[key] for key in self._open})
        return encoding

    @property
    def rows_a_step(self) -> int:
        own = self.settings
        return self.graph.size * own.procs_per_node * own.batch_size * own.accumulate

    def _settle(self, **keys: Any) -> None:
        self.config |= keys
        self.settings = Settings(**{key: self.config[key] for key in Settings.model_fields})

    def _weighting(self) -> str:
        given, is_private = self.config["weighting"], self.privacy.epsilon is not None
        if is_private and given == "equal":
            raise OptionError(
                "weighting cannot be equal with privacy.epsilon, which draws every row at one rate"
            )
        if self.groups_are_nodes and given == "samples" and not is_private:
            raise OptionError(
                "weighting has no effect with problem.groups=nodes, where y weighs them"
            )
        return ("samples" if is_private else "equal") if given is None else given

    def _count_sites(self) -> int | None:
        """The one thing for which the data is read this early, and only if `nodes` is unset."""
        if self.source and isinstance(files := self.source.options.get("path"), list | tuple):
            return len(files)
        if self.source is None or not isinstance(self.partition, ByColumn):
            return None
        with together(lambda own: [own]):
            arguments = (self.source.target, self.source.arguments(), self.settings.seed)
            self.loaded = load(*arguments, site=self.partition.column, known=self.known)
        return len(self.loaded.site_names or ())


def counts_sites(config: dict[str, Any]) -> bool:
    """Whether a `Recipe` of it may have to read the data."""
    return (
        config["nodes"] is None and Component("partition", config["partition"]).target is by_column
    )


def build_graph(
    config: dict[str, Any], count_sites: Callable[[], int | None] = lambda: None
) -> Graph:
    """Also settles `config["nodes"]`."""
    component = Component("graph", config["graph"])
    link_loss = component.options.pop("link_loss", 0.0)
    procs = config["procs"] or 1
    usual = max(1, procs // config["procs_per_node"]) if procs > 1 else _LONE_PROCESS_NODES
    facts = {"seed": config["seed"]}
    if not str(component.name).startswith("dminimax.") and any(map(component.asks_for, _SIZES)):
        facts |= dict.fromkeys(_SIZES, config["nodes"] or count_sites() or usual)
    graph = _expect(Graph, component, component(**facts))
    nodes = config["nodes"] or graph.n or count_sites() or usual
    with options_of("graph"):
        graph = with_link_loss(graph.sized(nodes), link_loss, seed=config["seed"])
    config.update(nodes=nodes, graph=component.resolved(*_SIZES, "seed") | {"link_loss": link_loss})
    return graph


def _roster(config: dict[str, Any], asks: bool) -> Roster | None:
    """Also settles `config["nodes"]`."""
    options, file = {key: config[key] for key in OPTIONS}, Path(str(config["out"]), REGISTER_FILE)
    if config["key"] is not None and not asks:  # the list's order may no longer be the nodes'
        config["nodes"] = options["node"] = None
    if roster := Roster.of(config["peers"], file, asks=asks, **options):
        if config["nodes"] not in (None, count := roster.register.founders):
            raise OptionError(f"nodes is {config['nodes']}, but peers lists {count} sites")
        settled = ("node", "deadline", "start_timeout", "quorum")
        config.update({key: getattr(roster, key) for key in settled}, nodes=count)
    return roster


def _method(config: dict[str, Any]) -> Method:
    """Stepsizes that the user leaves open come from the problem's table."""
    component = Component("method", config["method"])
    is_torchs = inspect.isclass(component.target) and issubclass(component.target, Optimizer)
    if is_torchs:
        component.target = as_preset(component.target)
    method = _expect(Method, component, component())
    rates = _rates(config.pop("stepsizes") or {}, method)
    for key, rate in zip(("lr_x", "lr_y"), rates, strict=False):
        if component.asks_for(key) and not is_torchs:
            component.options.setdefault(key, rate)
    config["method"] = component.resolved()
    return component()


def problem_component(config: object) -> Component:
    component = Component("problem", config)
    if not (inspect.isclass(kind := _kind(component)) and issubclass(kind, Problem)):
        raise DminimaxError(f"problem._target_: {component.name} is not a dminimax.Problem class")
    if kind.loss is Problem.loss:
        raise DminimaxError(f"problem._target_: {component.name} has no loss method")
    if given := [key for key in component.options if key in ("node", "nodes", "data_encoding")]:
        raise DminimaxError(f"problem.{given[0]} is set by the trainer; use the key nodes")
    component.check(_FACTS)
    return component


def _kind(problem: Component) -> Any:
    return type(problem.target.value) if isinstance(problem.target, Prebuilt) else problem.target


def data_components(
    config: dict[str, Any], problem: Component, overrides: list[str]
) -> tuple[Component | None, Partition]:
    """The source, which is None without data, and the partition."""
    source = Component("data", config["data"])
    partition = Component("partition", config["partition"])
    if _kind(problem).noise is not Problem.noise and source.target:
        if chosen := [word for word in overrides if word.startswith(("data=", "data."))]:
            raise DminimaxError(f"{problem.name} takes no data, so {chosen[0]} cannot apply")
        source = Component("data", {})
    if source.options and not source.target:
        raise DminimaxError(f"data=none has no option {next(iter(source.options))}")
    split = partition()
    config.update(data=source.resolved(), partition=partition.resolved())
    if source.target:
        if source.asks_for("tokenizer") and (
            source.options.get("text") is not None or source.target is text
        ):
            model = problem.options.get("model")
            if isinstance(model, str) and ("/" in model or Path(model).is_dir()):
                source.options.setdefault("tokenizer", model)
        source.check()
        config["data"] = source.resolved()
        return source, split
    if any(map(problem.asks_for, _DATA_FACTS)):
        raise DminimaxError(f"{problem.name} needs data, so data cannot be none")
    return None, split


def _rates(table: object, method: Method) -> list[float]:
    if not isinstance(table, dict):
        raise OptionError(f"stepsizes must be a table like {{adam: [0.1, 0.1]}}, not {table!r}")
    for name in table:
        require_one_of("stepsizes: a key", name, [*_RULES, *_PRESETS])
    for name in (method.name, method.family):
        if (rates := table.get(name)) is not None:
            if not isinstance(rates, list) or len(rates) != 2:
                raise OptionError(f"stepsizes.{name} must be [lr_x, lr_y], not {rates!r}")
            for rate in rates:
                check(f"stepsizes.{name}", rate, NonNegative)
            return rates
    return []


def _expect(kind: type, component: Component, value: Any) -> Any:
    if not isinstance(value, kind):
        raise DminimaxError(
            f"{component.group}._target_: {component.name} must return a {kind.__name__}"
        )
    return value
