"""Every method as its equations, on dense float64 matrices. It shares no code with dminimax.

Arrays have a row for each node. To add a method, give it a row in `PRESETS` and, if its stepsize
is new, a rule like `ScalarAdaGrad`.
"""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np


class Shared:
    """A quantity that nodes exchange. It counts its own moves to find the graph's round."""

    def __init__(self, value, gossip, *, mixed=True, every=1):
        self.value, self.moves = value, 0
        self._gossip, self._mixed, self._every = gossip, mixed, every * gossip.local_steps
        self._pending = None

    def move(self, update, advance=True):
        """z ← W·update(z), or update(W·z) with overlap."""
        self.begin(update, advance)
        self.end()

    def begin(self, update, advance=True):
        W = self._matrix(self.moves + 1)
        self.moves += advance
        if self._gossip.overlap:
            self.value = update(W @ self.value)
        else:
            self.value, self._pending = update(self.value), W

    def end(self):
        if self._pending is not None:
            self.value, self._pending = self._pending @ self.value, None

    def _matrix(self, move):
        W = np.eye(len(self.value))
        if self._mixed and move % self._every == 0:
            rounds = self._gossip.gossip_rounds
            first = (move // self._every - 1) * rounds
            for k in range(first, first + rounds):
                W = self._gossip.matrix(k) @ W
        return W


class Delayed(Shared):
    """A player under overlap: z ← W(z + the step of the move before)."""

    late = 0.0

    def move(self, update, advance=True):
        self.moves += 1
        self.value = self._matrix(self.moves) @ (self.value + self.late)
        self.late = update(0.0)


class Streamed(Shared):
    """From the equations in docs/slow-links.md, for a tensor that is one fragment."""

    def __init__(self, value, gossip, *, mixed=True, every=1, kind="signed"):
        self.value, self.moves, self._gossip, self._mixed = value, 0, gossip, mixed
        self._kind, self._wire, self._is_due = kind, gossip.wire, False
        self._period = every * gossip.local_steps
        if kind == "scalars":
            self._wire, self._period = "exact", gossip.delay or gossip.local_steps
        elif kind == "moments" and self._wire != "exact":
            self._wire, self._period = "bfloat16", (6 if every == 1 else every) * gossip.local_steps
        self._momentum = gossip.outer_momentum if kind == "x" else 0.0
        self._trail, self._in_flight = value, {}

    def begin(self, update, advance=True):
        self.value = update(self.value)
        self.moves += advance
        self._is_due = advance and self._mixed

    def end(self):
        if self._is_due:
            self._is_due = False
            self._receive()
            if self.moves % self._period == 0:
                self._send(self.moves // self._period - 1)
            self._receive()

    def _send(self, k):
        lead = self.value - self._trail
        self._trail = self._trail + 0.1 * lead
        self.value = self.value + 0.1 * self._momentum * lead
        q = self._rounded(self.value)
        self._in_flight[self.moves + self._gossip.delay] = self._gossip.matrix(k), q

    def _rounded(self, rows):
        whole = [rows.shape[1]]
        sizes = next((each for each in self._gossip.sizes if sum(each) == whole[0]), whole)
        return rounded_by_tensor(rows, self._wire, sizes)

    def _receive(self):
        if self.moves in self._in_flight:
            W, q = self._in_flight.pop(self.moves)
            change, floor = W @ q - q, np.diag(W)[:, None] / 2 * self.value
            self.value = self.value + change
            if self._kind in ("moments", "scalars"):
                self.value = np.maximum(self.value, floor)


def rounded_by_tensor(rows, wire, sizes):
    """Each tensor has groups of 128 values of its own."""
    tensors = np.split(rows, np.cumsum(sizes)[:-1], axis=1)
    groups = [each[:, at : at + 128] for each in tensors for at in range(0, each.shape[1], 128)]
    return np.hstack([rounded(group, wire) for group in groups])


def rounded(rows, wire):
    """Of rows with at most 128 values."""
    largest = np.abs(rows).max(1, keepdims=True)
    if wire == "bfloat16":
        fraction, exponent = np.frexp(rows)
        return np.ldexp(np.round(256 * fraction) / 256, exponent)
    if wire == "exact":
        return rows
    scale = (largest / 127).astype(np.float32)
    return np.round(rows / scale) * scale


def shared(value, gossip, kind, **options):
    if gossip.delay or gossip.outer_momentum:
        return Streamed(value, gossip, kind=kind, **options)
    return (Delayed if gossip.overlap and kind in "xy" else Shared)(value, gossip, **options)


class Constant:
    """A rule. `observe` sees each estimate once, and `step` is a player's step for lr = 1."""

    def __init__(self, options, z, gossip):
        self.o = options
        self.exponent = {"x": options.alpha, "y": options.beta}

    def observe(self, g, advance):
        pass

    def step(self, player, g):
        return g

    def metric(self):
        """y's stepsizes, up to a factor for each node."""
        return 1.0

    def after_move(self):
        pass


class ScalarAdaGrad(Constant):
    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        start = np.full((len(z["x"].value), 2), options.init)
        self.m = shared(start, gossip, "scalars", mixed=options.mixed)

    def observe(self, g, advance):
        h = np.zeros_like(self.m.value)
        for player in g:
            h[:, "xy".index(player)] = (g[player] ** 2).sum(1)
        self.m.begin(lambda m: m + h, advance)
        if not self.o.one_round:
            self.m.end()

    def step(self, player, g):
        mx, my = self.m.value.T
        m = my if player == "y" else np.maximum(mx, my) if self.o.couple else mx
        return m[:, None] ** -self.exponent[player] * g

    def after_move(self):
        self.m.end()


class CoordinateAdaGrad(Constant):
    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        sharing = {"mixed": options.mixed, "every": options.track_every}
        starts = {p: np.full_like(z[p].value, options.init) for p in z}
        self.v = {p: shared(starts[p], gossip, "moments", **sharing) for p in z}

    def observe(self, g, advance):
        for player in g:
            self.v[player].begin(lambda v, p=player: self.accumulate(v, g[p]), advance)
        if not self.o.one_round:
            self.after_move()

    def accumulate(self, v, g):
        return v + g * g

    def psi(self, player):
        if player == "y" or not self.o.couple:
            return 1.0
        power = {"sum": 1, "norm": 2}[self.o.psi]
        sx, sy = ((self.v[p].value ** power).sum(1, keepdims=True) for p in "xy")
        return (sx / np.maximum(sx, sy)) ** self.o.alpha

    def step(self, player, g):
        return self.psi(player) * self.v[player].value ** -self.exponent[player] * g

    def metric(self):
        return self.v["y"].value ** -self.o.beta

    def after_move(self):
        for v in self.v.values():
            v.end()


class Adam(CoordinateAdaGrad):
    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        self.m1, self.t = {"x": 0.0, "y": 0.0}, {"x": 0, "y": 0}

    def observe(self, g, advance):
        b1 = self.o.betas[0]
        for player in g:
            self.t[player] += 1
            self.m1[player] = b1 * self.m1[player] + (1 - b1) * g[player]
        super().observe(g, advance)

    def accumulate(self, v, g):
        b2 = self.o.betas[1]
        return b2 * v + (1 - b2) * g * g

    def step(self, player, g):
        mean = self.m1[player] / (1 - self.o.betas[0] ** self.t[player])
        return self.psi(player) * mean / self.scale(player, self.v[player].value)

    def metric(self):
        return 1 / self.scale("y", self.v["y"].value)

    def scale(self, player, v):
        correction = math.sqrt(1 - self.o.betas[1] ** self.t[player])
        return v ** self.exponent[player] / correction + self.o.eps


class AdamW(Adam):
    """It steps with its own v, which is mixed afterwards."""

    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        self.z, self.overlap = z, gossip.overlap

    def observe(self, g, advance):
        self.earlier = self.v["y"].value
        super().observe(g, advance)

    def step(self, player, g):
        return (
            super().step(player, g) + (player == "x") * self.o.weight_decay * self.z[player].value
        )

    def metric(self):
        """Under overlap, the point to project is that of the step before."""
        return 1 / self.scale("y", self.earlier if self.overlap else self.v["y"].value)


class HeavyBall(Constant):
    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        self.velocity = {"x": 0.0, "y": 0.0}

    def step(self, player, g):
        self.velocity[player] = self.o.momentum * self.velocity[player] + g
        return self.velocity[player]


class Auto(Constant):
    """From docs/methods.md. The gossiped columns are reach, peak, count and plateau."""

    def __init__(self, options, z, gossip):
        super().__init__(options, z, gossip)
        self.z, self.start = z, {p: z[p].value for p in "xy"}
        self.rounding = {"int8": 1 / 64, "bfloat16": 1 / 256}.get(gossip.wire, 0)
        self.last, self.stride = dict(self.start), {"x": math.inf, "y": math.inf}
        self.m, self.v = ({p: 0 * self.start[p] for p in "xy"} for _ in range(2))
        self.energy, self.noise, self.slope, self.steepness = (
            {p: np.zeros(len(self.start[p])) for p in "xy"} for _ in range(4)
        )
        self.history = {
            p: shared(np.outer(1e-4 * (1 + norms(self.start[p])), [1, 0, 0, 0]), gossip, "scalars")
            for p in "xy"
        }

    def observe(self, g, advance):
        for p in "xy":
            self.history[p].move(lambda h, p=p: self.record(h, p, g[p]) if p in g else h, advance)

    def record(self, history, p, g):
        (reach, peak, count, plateau), here = history.T, self.z[p].value
        slope = (self.m[p] * (here - self.start[p])).sum(1) * {"x": 1, "y": -1}[p]
        self.slope[p] += (slope - self.slope[p]) / 20
        self.steepness[p] += (abs(slope) - self.steepness[p]) / 20
        is_uphill = self.slope[p] > self.steepness[p] / 5
        reach = np.where(is_uphill, reach, np.maximum(reach, norms(here - self.start[p])))
        plateau = np.maximum(plateau, self.v[p].sum(1))
        peak = np.max([0.9 * peak, norms(g) ** 2, plateau], 0)
        usual = np.hypot(self.stride[p], self.rounding * norms(here))
        count = count + np.clip((norms(here - self.last[p]) / usual) ** 2, 0.1, 16)
        if self.energy[p].any():
            kept = norms(self.m[p]) ** 2 / self.energy[p]
            self.noise[p] += (1.5 * (1 - kept) - self.noise[p]) / 20
        self.energy[p] = (self.energy[p] + norms(g) ** 2) / 2
        self.last[p], self.m[p] = here, (self.m[p] + g) / 2
        self.v[p] = 0.99 * self.v[p] + 0.01 * g**2
        return np.stack([reach, peak, count, plateau], 1)

    def step(self, player, g):
        reach, peak = self.history[player].value.T[:2]
        count = np.max([self.history[p].value[:, 2] for p in {player, "y"}], 0).clip(min=1)
        self.stride[player] = 2 * reach * count ** -{"x": 0.6, "y": 0.5}[player]
        lead = np.clip(3.25 * (1 - self.noise[player]), 0, 2.5)[:, None]
        ahead = self.m[player] + lead * (g - self.m[player])
        return (self.stride[player] / np.sqrt(peak))[:, None] * self.metric(player) * ahead

    def metric(self, player="y"):
        return (self.v[player] / self.v[player].mean(1, keepdims=True) + 1e-6) ** -0.5


def norms(rows):
    return np.linalg.norm(rows, axis=1)


def adagrad(options, z, gossip):
    return (CoordinateAdaGrad if options.coordinatewise else ScalarAdaGrad)(options, z, gossip)


DEFAULTS = {
    "lr_x": 1.0,
    "lr_y": 1.0,
    "rule": Constant,
    "alpha": 0.6,
    "beta": 0.4,
    "init": 1e-6,
    "couple": True,
    "mixed": False,
    "one_round": False,
    "coordinatewise": False,
    "track_every": 1,
    "psi": "sum",
    "betas": (0.9, 0.999),
    "eps": 1e-8,
    "gradient_tracking": False,
    "tracking_rate": 1.0,
    "schedule": "simultaneous",
    "critic_steps": 1,
    "kappa": None,
    "separate_samples": False,
    "b": None,
    "momentum": 0.0,
    "weight_decay": 0.0,
    "clip_norm": math.inf,
}
_UNCOUPLED = {"alpha": 0.5, "beta": 0.5, "couple": False}
_ADAM = {"rule": Adam, "init": 0.0}
_TRACKING = {"gradient_tracking": True}
PRESETS = {
    "dgda": {},
    "dtiada": {"rule": adagrad},
    "dadast": {"rule": adagrad, "mixed": True},
    "dadagrad": {"rule": adagrad, **_UNCOUPLED},
    "dneada": {"rule": adagrad, **_UNCOUPLED, "kappa": 0.1, "critic_steps": 10},
    "dadam": {**_ADAM, **_UNCOUPLED},
    "dneada_adam": {**_ADAM, **_UNCOUPLED, "kappa": 0.1, "critic_steps": 10},
    "dtiada_adam": _ADAM,
    "dadast_adam": {**_ADAM, "mixed": True},
    "gt_gda": _TRACKING,
    "dadast_gt": {"rule": adagrad, "mixed": True, **_TRACKING},
    "dadast_adam_gt": {**_ADAM, "mixed": True, **_TRACKING},
    "auto": {"rule": Auto, "tracking_rate": 0.03, **_TRACKING},
    "extragradient": {"schedule": "extragradient"},
    "dposg": {"schedule": "optimistic"},
    "dm_hsgd": {"b": 0.1, **_TRACKING},
    "adamw": {**_ADAM, **_UNCOUPLED, "rule": AdamW, "weight_decay": 0.01}
    | {"mixed": True, "one_round": True},
    "sgd": {"rule": HeavyBall},
}


class Run:
    """`gradient(x, y, sample)` is {"x": gx, "y": gy}, and `matrix(k)` is round k's W.

    The network's `sizes` has a list for each player that is made of several tensors.
    """

    def __init__(self, method, options, start, gradient, matrix, project, **network):
        self.o = SimpleNamespace(**DEFAULTS | PRESETS[method] | options)
        self.o.mixed &= options.get("gossip_moments", True)
        usual = {"overlap": False, "gossip_rounds": 1, "local_steps": 1, "wire": "exact"}
        usual |= {"delay": 0, "outer_momentum": 0.0, "sizes": []}
        gossip = SimpleNamespace(matrix=matrix, **usual | network)
        self.gradient, self.project = gradient, project
        self.z = {p: shared(start[p].copy(), gossip, p) for p in "xy"}
        self.rule = self.o.rule(self.o, self.z, gossip)
        self.tracker = {p: shared(np.zeros_like(start[p]), gossip, "signed") for p in "xy"}
        self.last_tracked = {"x": 0.0, "y": 0.0}
        self.k = self.samples = self.gradient_calls = 0
        self.u = self.last_point = self.anchor = None

    def point(self):
        return {p: self.z[p].value for p in "xy"}

    def step(self):
        self.k += 1
        if self.o.schedule == "extragradient":
            self._extragradient()
        elif self.o.schedule == "optimistic":
            self._optimistic()
        elif self.o.schedule == "alternating" or self.o.critic_steps > 1:
            for player in "y" * self._y_moves() + "x":
                self._follow(self._direction(player))
        else:
            self._follow(self._direction("xy"))

    def _y_moves(self):
        if self.o.kappa is None:
            return self.o.critic_steps
        return min(math.ceil(Fraction(str(self.o.kappa)) * self.k), self.o.critic_steps)

    def _extragradient(self):
        start = self.point()
        self._follow(self._direction("xy", advance=False), advance=False)
        g = self._direction("xy")
        self._go_to(start)
        self._follow(g)

    def _optimistic(self):
        g = self._direction("xy")
        self._go_to(self.anchor or self.point())
        self._follow(g)
        self.anchor = self.point()
        self._follow(g, advance=False)

    def _go_to(self, point):
        for player in "xy":
            self.z[player].value = point[player]

    def _follow(self, g, advance=True):
        rates = {"x": -self.o.lr_x, "y": self.o.lr_y}
        steps = {p: rates[p] * self.rule.step(p, g[p]) for p in g}
        for player in g:
            self.z[player].move(lambda z, p=player: z + steps[p], advance)
        self.rule.after_move()
        if "y" in g:
            self.z["y"].value = self.project(self.z["y"].value, self.rule.metric())

    def _direction(self, players, advance=True):
        if self.o.separate_samples:
            g = {p: self._estimate()[p] for p in players}
        else:
            g = {p: value for p, value in self._estimate().items() if p in players}
        if self.o.gradient_tracking:
            for p in players:
                change = self.o.tracking_rate * (g[p] - self.last_tracked[p])
                self.tracker[p].move(lambda s, change=change: s + change, advance)
                self.last_tracked[p] = self.last_tracked[p] + change
            g = {p: self.tracker[p].value + g[p] - self.last_tracked[p] for p in players}
        self.rule.observe(g, advance)
        return g

    def _estimate(self):
        self.samples += 1
        g = self._evaluate(self.point())
        if self.o.b is not None:
            if self.u is not None:
                before = self._evaluate(self.last_point)
                g = {p: g[p] + (1 - self.o.b) * (self.u[p] - before[p]) for p in "xy"}
            self.u, self.last_point = g, self.point()
        return g

    def _evaluate(self, point):
        self.gradient_calls += 1
        g = self.gradient(point["x"], point["y"], self.samples)
        g = {p: g[p] * np.minimum(1, self.o.clip_norm / norms(g[p]))[:, None] for p in g}
        if self.o.rule is not AdamW:
            g["x"] = g["x"] + self.o.weight_decay * point["x"]
        return g
