"""Six sites in network namespaces, on label-split MNIST. Run it on an idle machine."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import hosts
from benchmarks.peers import admission, faults, fleets, large, overhead, padded


def chaos(options: argparse.Namespace) -> None:
    seconds = faults.CALM + faults.EVERY * options.faults
    words = fleets.task(options.data_root, round(seconds / padded.SECONDS * 0.78))
    with fleets.Peers(words) as fleet:
        faults.disturb(fleet, faults.schedule()[: options.faults])
        ends = fleet.finish()
    print("\nThe sites end at", ", ".join(f"{end['test_accuracy']:.2%}" for end in ends))
    print(f"Undisturbed: {fleets.in_one_process(words)['test_accuracy']:.2%}")


def rival(options: argparse.Namespace) -> None:
    make = {"torchrun": fleets.Torchrun, "torchft": fleets.Torchft}[options.action]
    with make(fleets.task(options.data_root, 10**6)) as fleet:
        faults.disturb(fleet, [f for f in faults.schedule()[: options.faults] if f.kind == "kill"])


def main() -> None:
    actions = {
        "chaos": chaos,
        "torchrun": rival,
        "torchft": rival,
        "large": lambda _: large.train(),
        "admission": lambda options: admission.measure(options.data_root),
    }
    actions["overhead"] = lambda options: overhead.compare(options.repeats)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--data-root", type=lambda path: Path(path).resolve(), default="data")
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3, help="of overhead")
    options = parser.parse_args()
    hosts.isolate(fleets.SITES)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")])
    Path("outputs").mkdir(exist_ok=True)
    os.chdir(tempfile.mkdtemp(prefix=f"{options.action}-", dir="outputs"))
    actions[options.action](options)


if __name__ == "__main__":
    main()
