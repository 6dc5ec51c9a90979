"""A program written against release 1.0, with every public name. It must never be edited.

`numbers()` is compared with what that release gave, and `play(case, state)` goes on from the
states that it saved. Run as a script under that release, this file wrote the library.pt of
frozen-1.tar.xz.
"""

import itertools
import sys
from contextlib import closing

import networkx
import torch
from torch import nn

import dminimax as dm
from dminimax import problems

NODES, PAUSE, STEPS = 3, 3, 7
PRESETS = [
    *("dgda", "dtiada", "dadast", "dadagrad", "dneada", "dadam", "dtiada_adam", "dadast_adam"),
    *("gt_gda", "dadast_gt", "dadast_adam_gt", "extragradient", "dposg", "dm_hsgd", "auto"),
]
CASES = [
    *((name, {}, {"wire": w}) for name in PRESETS for w in ("exact", "bfloat16", "int8")),
    *(
        (name, {}, {"wire": wire, "overlap": True})
        for name in ("dadast", "dadast_adam_gt", "auto")
        for wire in ("exact", "bfloat16", "int8")
    ),
    ("dtiada", {"couple": False, "coordinatewise": True, "alpha": 0.8, "beta": 0.3}, {}),
    ("dadast", {"one_round": True, "init": 0.5}, {"gossip_rounds": 2}),
    ("dadast", {"coordinatewise": True, "one_round": True, "track_every": 2}, {}),
    ("dadast", {"schedule": "optimistic", "separate_samples": True}, {}),
    ("dadagrad", {"coordinatewise": True, "gradient_tracking": True}, {"local_steps": 2}),
    ("dneada", {"kappa": 0.6, "critic_steps": 3}, {}),
    ("dadast_adam", {"betas": (0.5, 0.9), "eps": 0.01, "track_every": 2, "critic_steps": 2}, {}),
    ("dadast_adam", {"schedule": "extragradient"}, {"wire": "int8"}),
    ("auto", {"critic_steps": 2}, {"overlap": True, "local_steps": 2}),
    ("dm_hsgd", {"b": 0.7}, {}),
]


def wave(*shape, phase=0.0):
    """Values that depend on no random generator."""
    count = torch.Size(shape).numel()
    return (1.7 * torch.arange(count, dtype=torch.float64) + phase).sin().reshape(shape)


def model():
    layers = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm1d(4), nn.Linear(4, 1)).double()
    for phase, parameter in enumerate(layers.parameters()):
        parameter.data.copy_(wave(*parameter.shape, phase=phase))
    layers[0].bias.requires_grad_(False)
    return layers


def loss(x, y, node, sample):
    inputs = wave(5, 3, phase=node + 0.3 * sample)
    return (x(inputs + y) - node).square().mean() - y.square().sum()


def play(case, state=None):
    """Up to the pause, or from a state saved there; then on to the end."""
    name, options, gossip = case
    rates = {} if name == "auto" else {"lr_x": 0.02, "lr_y": 0.05}
    method = getattr(dm.methods, name)(**rates, **options)
    xs = [model() for _ in range(NODES)]
    ys = [nn.Parameter(wave(3) / 10) for _ in range(NODES)]
    with closing(dm.Network(dm.graphs.one_peer(NODES), timeout=60, **gossip)) as net:
        opt = dm.Minimax.for_nodes(xs, ys, method, net, project_y=dm.sets.Box(-0.1, 0.15))

        def run(steps):
            for step in steps:

                def closure(step=step):
                    opt.zero_grad()
                    sample = step + len(opt.request.players) + opt.request.same_sample
                    sum(map(loss, xs, ys, net.hosted, itertools.repeat(sample))).backward()

                opt.step(closure)
                yield torch.stack(
                    [nn.utils.parameters_to_vector([*x.parameters(), y]) for x, y in zip(xs, ys)]  # noqa: B905
                ).detach()

        if state is None:
            list(run(range(PAUSE)))
            state = opt.state_dict()
        else:
            opt.load_state_dict(state)
        iterates = torch.stack(list(run(range(PAUSE, STEPS))))
        return {"state": state, "iterates": iterates, "metrics": opt.metrics(per_node=True)}


def graph_numbers():
    g, halves = dm.graphs, [[0.5, 0.5], [0.5, 0.5]]
    graphs = [
        *(f(6) for f in (g.ring, g.directed_ring, g.exponential, g.complete, g.dense, g.star)),
        *(g.grid(6, rows=2), g.torus(6, rows=3), g.random(6, p=0.6, seed=1), g.one_peer(6)),
        *(g.random_matchings(6, seed=2), g.with_link_loss(g.ring(6), 0.3, seed=3)),
        g.from_matrix(halves),
        g.from_edges([(0, 1), (1, 2), (2, 0), (0, 2)], directed=True),
        g.from_networkx(networkx.path_graph(4)),
        g.from_sequence([halves, [[1, 0], [0, 1]]]),
    ]
    assert all(isinstance(graph, g.Graph) for graph in graphs)
    return [[e.n, e.rho, e.spectral_gap, e.matrix(round=1), e.edges()] for e in graphs]


def own_loop(project_y, method):
    """One node, with a loss for each player and a scheduler."""
    assert isinstance(method, dm.methods.Method)
    with closing(dm.Network(dm.graphs.ring())) as net:
        x, y = model(), nn.Parameter(wave(3))
        opt = dm.Minimax(x.parameters(), [y], method, net, project_y=project_y)
        scheduler = torch.optim.lr_scheduler.StepLR(opt, 2, 0.5)
        for step in range(STEPS):
            opt.zero_grad()
            value = loss(x, y, 1, step)
            opt.backward(x_loss=value, y_loss=-2 * value)
            opt.step()
            scheduler.step()
        with opt.averaged(x):
            state = {key: tensor.clone() for key, tensor in x.state_dict().items()}
        place = [net.nodes, list(net.hosted), net.rank, net.procs, bool(net.device.type)]
        rates = [group["lr"] for group in opt.param_groups]
        return [state, y.detach().clone(), opt.metrics(), rates, place]


class Bowl(dm.Problem):
    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(wave(NODES, 2))

    def loss(self, batch):
        return (self.x - batch).square().sum()


def stacked():
    problem = Bowl()
    with closing(dm.Network(dm.graphs.directed_ring(NODES))) as net:
        opt = dm.Minimax.for_nodes([problem.x], None, dm.methods.dadast(), net, stacked=True)
        for _ in range(STEPS):
            opt.zero_grad(set_to_none=False)
            problem(wave(NODES, 2, phase=1)).backward()
            opt.step()
        with opt.averaged():
            mean = problem.x.detach().clone()
        return [problem.x.detach().clone(), mean, opt.metrics()]


def built_in_problems():
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        return [problems.Quadratic(node=1, nodes=4, seed=0).saddle_point()]
    finally:
        torch.set_default_dtype(earlier)


def numbers():
    try:
        dm.sets.Ball(radius=-1)
    except dm.DminimaxError as error:
        refused = isinstance(error, ValueError)
    sets = (dm.sets.Ball(0.5), dm.sets.Box(low=0, high=0.3), dm.sets.Simplex())
    sets += (dm.sets.NonNegative(), lambda y: y.clamp(max=0.2), None)
    return {
        "refused": refused,
        "graphs": graph_numbers(),
        "loops": [own_loop(each, dm.methods.dadast(0.1, 0.2)) for each in sets],
        "adam": own_loop(dm.sets.NonNegative(), dm.methods.dadast_adam(0.01, 0.02)),
        "stacked": stacked(),
        "problems": built_in_problems(),
    }


if __name__ == "__main__":
    torch.save({"numbers": numbers(), "cases": [play(case) for case in CASES]}, sys.argv[1])
