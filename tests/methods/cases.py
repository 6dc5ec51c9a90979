"""The battery's cases, and the small noisy game that dminimax and the reference both play."""

from dataclasses import dataclass, field

import numpy as np
import torch
from methods import reference

import dminimax as dm

NODES, RADIUS = 7, 0.3

_random = np.random.default_rng(0)
_COUPLING = _random.normal(size=(NODES, 5, 3))
_CURVATURE = _random.uniform(0.5, 2.0, size=(NODES, 5))
_PULL = 2 + _random.normal(size=(NODES, 3))
_NOISE = _random.uniform(0.7, 1.3, size=(200, NODES, 1))
_START = {"x": _random.normal(size=5), "y": np.array([0.2, 0.1, 0.199])}


def _blend(*shares):
    """A directed graph with unlike weights, from random permutations."""
    return sum(share * np.eye(NODES)[_random.permutation(NODES)] for share in shares)


_SHIFT = np.roll(np.eye(NODES), 1, axis=0)
DIRECTED = 0.3 * np.eye(NODES) + 0.35 * _SHIFT + _blend(0.2, 0.15)
_CYCLE = [DIRECTED, 0.5 * np.eye(NODES) + _blend(0.3, 0.2), 0.6 * np.eye(NODES) + 0.4 * _SHIFT.T]
GRAPHS = {
    "directed": lambda: dm.graphs.from_matrix(DIRECTED),
    "cycle": lambda: dm.graphs.from_sequence(_CYCLE),
    "one_peer": lambda: dm.graphs.one_peer(NODES),
    "matchings": lambda: dm.graphs.random_matchings(NODES),
    "lossy": lambda: dm.graphs.with_link_loss(dm.graphs.exponential(NODES), 0.3),
    "star": lambda: dm.graphs.star(NODES),
    "centralized": lambda: dm.graphs.centralized(NODES),
    "alone": lambda: dm.graphs.ring(1),
}


def loss(x, y, nodes, sample):
    """Σ ξ_i·f_i, where f_i = Σ (a_i x²/2 + sin x) + xᵀB_i y − ‖y‖²/2 + c_iᵀy."""
    a, B, c, noise = (
        torch.from_numpy(table[nodes.start : nodes.stop]).to(x)
        for table in (_CURVATURE, _COUPLING, _PULL, _NOISE[sample])
    )
    of_y = ((x[:, :, None] * B).sum(1) - y / 2 + c) * y
    return (noise * (a * x * x / 2 + x.sin())).sum() + (noise * of_y).sum()


def gradient(x, y, sample):
    gx = _CURVATURE * x + np.cos(x) + np.einsum("nij,nj->ni", _COUPLING, y)
    gy = np.einsum("nij,ni->nj", _COUPLING, x) - y + _PULL
    return {"x": _NOISE[sample] * gx, "y": _NOISE[sample] * gy}


def onto_ball(z, stepsizes):
    """y = z / (1 + t·s), with the least t that is enough, by bisection."""
    s = stepsizes / np.min(stepsizes * np.ones_like(z), axis=1, keepdims=True)
    low, high = np.zeros((len(z), 1)), np.linalg.norm(z, axis=1, keepdims=True) / RADIUS
    for _ in range(100):
        t = (low + high) / 2
        outside = np.linalg.norm(z / (1 + t * s), axis=1, keepdims=True) > RADIUS
        low, high = np.where(outside, t, low), np.where(outside, high, t)
    return z / (1 + high * s)


@dataclass
class Case:
    method: str
    options: dict = field(default_factory=dict)
    graph: str = "directed"
    network: dict = field(default_factory=dict)

    def __str__(self):
        settings = (f"{key}={value}" for key, value in (self.options | self.network).items())
        return "-".join([self.method, self.graph, *settings]).replace(" ", "")

    @property
    def keywords(self):
        return ({} if self.method == "auto" else {"lr_x": 0.05, "lr_y": 0.2}) | self.options

    @property
    def has_reference(self):
        is_rounded = "wire" in self.network and not self.is_streamed
        return not is_rounded and self.graph != "centralized"

    @property
    def is_streamed(self):
        return "delay" in self.network

    @property
    def steps(self):
        """Streamed moments are sent at every sixth exchange."""
        return 16 if self.is_streamed else 8

    def build(self):
        return getattr(dm.methods, self.method)(**self.keywords)

    def reference(self):
        graph = GRAPHS[self.graph]()
        return reference.Run(
            self.method,
            self.keywords,
            {player: np.tile(value, (NODES, 1)) for player, value in _START.items()},
            gradient,
            lambda k: graph.matrix(k).numpy(),
            onto_ball,
            period=graph.period,
            sizes=[[4, 1]],
            **self.network,
        )


class Game:
    """A case at work in dminimax, on this process's nodes."""

    def __init__(self, case, *, device="cpu", dtype=torch.float64):
        self.network = dm.Network(GRAPHS[case.graph](), timeout=120, **case.network)
        self.case, self.samples = case, 0

        def parameter(values, node):  # only node 0 has the start, which the others must take over
            return torch.tensor(values + node, dtype=dtype, device=device, requires_grad=True)

        x, hosted = _START["x"], self.network.hosted
        self._xs = [[parameter(x[:4].reshape(2, 2), n), parameter(x[4], n)] for n in hosted]
        self._ys = [parameter(_START["y"], n) for n in hosted]
        self.optimizer = dm.Minimax.for_nodes(
            self._xs, self._ys, case.build(), self.network, project_y=dm.sets.Ball(RADIUS)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.network.close()

    def play(self, steps):
        for _ in range(steps):
            self.optimizer.step(self._closure)

    def rows(self):
        return torch.cat(self._players(), dim=1).detach().cpu()

    def _players(self):
        x = torch.stack([torch.cat([matrix.flatten(), last[None]]) for matrix, last in self._xs])
        return x, torch.stack(self._ys)

    def _closure(self):
        self.samples += not self.optimizer.request.same_sample
        self.optimizer.zero_grad()
        loss(*self._players(), self.network.hosted, self.samples).backward()


METHODS = [name for name in dm.methods.__all__ if name.islower() and name != "per_player"]
_EXPONENTS = {"alpha": 0.8, "beta": 0.3}
_COORDINATES, _TRACKING = {"coordinatewise": True}, {"gradient_tracking": True}
_OVERLAP = {"overlap": True}
# An exchange of step 2 is in flight at the battery's checkpoint.
_SLOW = {"wire": "int8", "local_steps": 2, "delay": 2, "outer_momentum": 0.3}
CASES = [
    *map(Case, METHODS),
    *(Case(method, graph="cycle") for method in ("extragradient", "dposg", "dm_hsgd", "auto")),
    # The rules' options.
    Case("dtiada", {"couple": False}),
    Case("dtiada", {"couple": False} | _COORDINATES),
    Case("dtiada", _EXPONENTS | _COORDINATES),
    Case("dadast", _EXPONENTS | {"init": 0.5}),
    Case("dadast", {"one_round": True}, "cycle"),
    Case("dadast", {"init": 0} | _COORDINATES),
    Case("dadast", {"one_round": True} | _COORDINATES, "cycle"),
    Case("dadast", {"track_every": 3} | _COORDINATES, "cycle"),
    *(Case(method, {"psi": "norm"} | _COORDINATES) for method in ("dtiada", "dadast_gt")),
    *(Case(method, {"psi": "norm"}) for method in ("dtiada_adam", "dadast_adam_gt")),
    Case("dadagrad", _COORDINATES),
    Case("dneada", {"kappa": 0.6, "critic_steps": 4} | _COORDINATES, "cycle"),
    Case("dadast_adam", _EXPONENTS | {"betas": (0.5, 0.9), "eps": 0.01, "track_every": 2}, "cycle"),
    Case("dadast_gt", {"one_round": True, "track_every": 2} | _COORDINATES),
    Case("dm_hsgd", {"b": 0.7}),
    *(Case(method, _TRACKING) for method in ("dtiada", "dadagrad", "dadam", "dtiada_adam")),
    Case("dadast_gt", {"weight_decay": 0.3, "clip_norm": 2.0}),
    Case("dm_hsgd", {"weight_decay": 0.3, "clip_norm": 2.0}),
    # torch's optimizers.
    Case("adamw", {"gossip_moments": False, "weight_decay": 0.5}),
    Case("adamw", {"track_every": 2, "critic_steps": 2, "clip_norm": 2.0} | _TRACKING, "cycle"),
    Case("adamw", {"weight_decay": 0}, "cycle", _OVERLAP),
    Case("adamw", {"amsgrad": True}, "cycle", {"wire": "int8", "overlap": True}),
    Case("adamw", {}, "cycle", {"wire": "bfloat16", "local_steps": 2}),
    Case("sgd", {"momentum": 0.8, "schedule": "extragradient"}, "cycle"),
    Case("sgd", {"momentum": 0.8, "weight_decay": 0.1}, "cycle", {"gossip_rounds": 2}),
    # Schedules and samples.
    Case("dadast", {"schedule": "alternating"}, "cycle"),
    Case("dadast", {"critic_steps": 2, "one_round": True}, "cycle"),
    Case("dadast_adam_gt", {"critic_steps": 3}, "cycle"),
    Case("auto", {"critic_steps": 2}, "cycle"),
    Case("auto", {"schedule": "extragradient", "weight_decay": 0.3}, "cycle"),
    Case("dneada", {"kappa": 0.5} | _TRACKING, "one_peer"),
    Case("dadast", {"separate_samples": True}),
    Case("dadast_gt", {"schedule": "extragradient", "separate_samples": True}, "cycle"),
    Case("dadast_adam", {"schedule": "extragradient"}, "cycle"),
    Case("dadast", {"schedule": "optimistic", "one_round": True}, "cycle"),
    Case("dadast_adam_gt", {"schedule": "optimistic"}, "cycle"),
    # Graphs and gossip.
    *(Case("dadast_gt", graph=graph) for graph in ("one_peer", "matchings", "lossy", "star")),
    Case("dadast_adam", graph="centralized"),
    Case("dadast_gt", {}, "cycle", {"gossip_rounds": 2}),
    Case("dadast_adam", {"track_every": 2}, "cycle", {"local_steps": 2}),
    Case("extragradient", {}, "cycle", {"local_steps": 2, "gossip_rounds": 2}),
    Case("dadast", {"one_round": True}, "lossy", {"local_steps": 3, "gossip_rounds": 2}),
    *(Case(method, {}, "cycle", _OVERLAP) for method in ("dadast", "dadast_adam_gt", "auto")),
    Case("dadast_gt", {"critic_steps": 2}, "matchings", _OVERLAP),
    Case("dadast", _COORDINATES, "cycle", _OVERLAP | {"local_steps": 2}),
    # Streamed.
    *(
        Case(method, {}, "cycle", _SLOW)
        for method in ("dadast", "dadast_adam_gt", "adamw", "auto", "dneada")
    ),
    Case("dadast_adam", {"track_every": 2}, "star", _SLOW),
    Case("dadast_adam", {"betas": (0.5, 0.1)}, "one_peer", _SLOW | {"wire": "exact"}),
    Case("dadast", {"one_round": True}, "matchings", _SLOW | {"local_steps": 3}),
    Case("dadast", _COORDINATES, "lossy", _SLOW | {"wire": "bfloat16", "delay": 1}),
    Case("dgda", {}, "directed", {"local_steps": 3, "delay": 0, "outer_momentum": 0.2}),
    Case("dposg", {}, "cycle", {"wire": "int8"}),
    *(
        Case("dadast_adam_gt", {}, "cycle", {"wire": wire, "overlap": overlap})
        for wire in ("bfloat16", "int8")
        for overlap in (False, True)
    ),
]
