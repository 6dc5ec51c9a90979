"""The part of a job that a config settles before the data is shared out."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from dminimax import methods
from dminimax.comm.mesh.roster import OPTIONS, Roster
from dminimax.comm.placement import Placement
from dminimax.config.components import Component, Prebuilt
from dminimax.data.corpus import Corpus
from dminimax.data.loading import load, together
from dminimax.data.partitions import ByColumn, Partition, by_column
from dminimax.encoding import Encoding
from dminimax.errors import DminimaxError, OptionError, options_of, require_one_of
from dminimax.gossip.options import gossip_options
from dminimax.graphs import Graph, with_link_loss
from dminimax.methods import Method
from dminimax.methods.torch_optimizers import as_preset
from dminimax.problem import Problem
from dminimax.settings.options import NonNegative, check
from dminimax.training.job import Settings

_LONE_PROCESS_NODES = 4
_VALIDATION_FOR_BEST = 0.1
_DATA_FACTS = ("shape", "classes", "class_counts", "group_counts", "bounded")
_OPTIONAL_FACTS = ("class_shares", "group_shares", "class_names", "target_scaling")
_FACTS = ("node", "nodes", "seed", "data_encoding", *_DATA_FACTS, *_OPTIONAL_FACTS)
_RULES = ("constant", "adagradnorm", "adagrad", "adam")
_WITHOUT_STEPSIZES = ("auto", "per_player")
_PRESETS = [name for name in methods.__all__ if name.islower() and name not in _WITHOUT_STEPSIZES]


class Recipe:
    """`config` is the one that was given, with the node count and the defaults filled in.

    Args:
        known: of the run that is resumed, or of the model that it starts from.
    """

    def __init__(
        self, config: dict[str, Any], overrides: list[str], known: Encoding | None = None
    ) -> None:
        self.known = known
        self.loaded: Corpus | None = None
        self.config = config = dict(config)
        self.settings = Settings(**{key: config[key] for key in Settings.model_fields})
        self.problem = problem_component(config["problem"])
        config["problem"] = self.problem.resolved(*_FACTS)
        self.source, self.partition = data_components(config, self.problem, overrides)
        if self.source is None and self.settings.validation is not None:
            raise OptionError("validation has no effect on a problem without data")
        needs_validation = self.source and self.settings.chooses_on_held_out
        if needs_validation and not config["validation"] and not (known and known.has_first_split):
            config["validation"] = _VALIDATION_FOR_BEST
            self.settings = self.settings.model_copy(update={"validation": _VALIDATION_FOR_BEST})
        self.roster = _roster(config)
        self.graph = build_graph(config, self._count_sites)
        if self.roster is not None:
            self.roster.sized(self.graph)
        procs = config["procs"], config["procs_per_node"]
        self.placement = Placement(self.graph.size, *procs, config["node"])
        self.method = _method(config)
        if config["links"] == "slow" and self.graph.averages_gradients:
            raise OptionError("links has no effect on the centralized graph, which never gossips")
        with options_of("network"):
            gossip = gossip_options(self.graph, config["links"], **config["network"])
        gossip.check_method(self.method.second_point)
        config["network"] = gossip.model_dump()

    def _count_sites(self) -> int | None:
        """The one thing for which the data is read this early, and only if `nodes` is unset."""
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
    graph = _expect(Graph, component, component(seed=config["seed"]))
    procs = config["procs"] or 1
    usual = max(1, procs // config["procs_per_node"]) if procs > 1 else _LONE_PROCESS_NODES
    nodes = config["nodes"] or graph.n or count_sites() or usual
    with options_of("graph"):
        graph = with_link_loss(graph.sized(nodes), link_loss, seed=config["seed"])
    config.update(nodes=nodes, graph=component.resolved("n", "seed") | {"link_loss": link_loss})
    return graph


def _roster(config: dict[str, Any]) -> Roster | None:
    """Also settles `config["nodes"]`."""
    options = {key: config[key] for key in OPTIONS}
    if roster := Roster.of(config["peers"], **options):
        if config["nodes"] not in (None, count := len(roster.addresses)):
            raise OptionError(f"nodes is {config['nodes']}, but peers lists {count} sites")
        config.update({key: getattr(roster, key) for key in OPTIONS}, nodes=count)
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
        if source.asks_for("tokenizer") and source.options.get("text") is not None:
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
