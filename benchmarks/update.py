"""The time of `step()` alone, on one node, against torch's fused Adam and AdamW."""

import argparse
import statistics
from collections.abc import Callable

import torch
from torch.optim import Optimizer

import dminimax as dm
from benchmarks import contenders, workload
from benchmarks.tables import print_table, with_spread
from benchmarks.workload import Workload


def own(model: Workload, method: dm.methods.Method) -> Optimizer:
    return dm.Minimax(model.x, model.y, method, dm.Network(dm.graphs.ring()))


def around_adamw(model: Workload) -> Optimizer:
    x, y = (torch.optim.AdamW(each, fused=True) for each in (model.x.parameters(), [model.y]))
    return dm.Minimax.from_optimizers(x, y, dm.Network(dm.graphs.ring()))


# Each with the contender that it is measured against.
LINE_UP: dict[str, tuple[Callable[[Workload], Optimizer], str]] = {
    "SGD": (lambda model: contenders.sgd(model.named_parameters()), "SGD"),
    "dadast": (lambda model: own(model, dm.methods.dadast(0.1, 0.1)), "SGD"),
    "fused Adam": (lambda model: contenders.adam(model.named_parameters()), "fused Adam"),
    "dadast_adam": (lambda model: own(model, dm.methods.dadast_adam()), "fused Adam"),
    "fused AdamW": (lambda model: torch.optim.AdamW(model.parameters(), fused=True), "fused AdamW"),
    "from_optimizers": (around_adamw, "fused AdamW"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=workload.WIDTH, help="of the MLP")
    parser.add_argument("--repeats", type=int, default=100, help="steps for each contender")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    times = race(options.width, options.repeats, torch.device(options.device))
    medians = {name: statistics.median(each) for name, each in times.items()}
    print_table(
        [
            {"contender": name, "ms": with_spread(times[name], 2)}
            | {"against": peer, "of its time": f"{medians[name] / medians[peer]:.2f}"}
            for name, (_, peer) in LINE_UP.items()
        ]
    )


def race(width: int, repeats: int, device: torch.device) -> dict[str, list[float]]:
    """Each step follows a backward pass of its own, so the caches are as they are in training."""
    data = torch.utils.data.TensorDataset(*(t.to(device) for t in workload.noise().tensors))
    models = {name: Workload(width=width).to(device) for name in LINE_UP}
    optimizers = {name: make(models[name]) for name, (make, _) in LINE_UP.items()}
    times: dict[str, list[float]] = {name: [] for name in LINE_UP}
    for _ in range(3 + repeats):
        for name, optimizer in optimizers.items():
            contenders.compute(models[name])(workload.draw(data))
            started = workload.clock(device)
            optimizer.step()
            times[name].append(1000 * (workload.clock(device) - started))
    return {name: each[3:] for name, each in times.items()}


if __name__ == "__main__":
    main()
