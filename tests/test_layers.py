"""Imports point down the layers, the library stays light, and its names stay put."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dminimax as dm

SOURCE = Path(dm.__file__).parent
LAYERS = [
    {"errors"},
    {"settings", "files"},
    {"graphs", "sets", "methods", "encoding"},
    {"comm"},
    {"gossip"},
    {"network"},
    {"optim", "problem"},
    {"problems", "data", "reporting"},
    {"runs"},
    {"privacy"},
    {"training"},
    {"config"},
    {"launch"},
    {"trained"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
HEAVY = "hydra omegaconf wandb torchvision sklearn matplotlib pandas networkx scipy"


def imports():
    """(top-level part of dminimax, file, dotted name) for each import, lazy ones included."""
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, path, prefix + alias.name) for alias in node.names)


IMPORTS = list(imports())


def test_imports_point_down():
    own = [(part, path, n.split(".")[1]) for part, path, n in IMPORTS if n.startswith("dminimax.")]
    assert own
    upward = [(p, used) for part, p, used in own if used != part and HEIGHT[used] >= HEIGHT[part]]
    assert not upward


def test_there_is_no_import_cycle():
    def module(path):
        return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)

    modules = {module(path).removesuffix(".__init__") for path in SOURCE.rglob("*.py")}
    needs = {name: set() for name in modules}
    for _, path, name in IMPORTS:
        if (used := name if name in modules else name.rpartition(".")[0]) in modules:
            needs[module(path).removesuffix(".__init__")].add(used)
    assert "dminimax.training.trainer" in needs["dminimax.training.loop"]
    assert set(graphlib.TopologicalSorter(needs).static_order()) == modules


def test_only_the_groups_and_what_builds_a_job_ask_about_peers():
    asking = set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_branch = isinstance(node, ast.If | ast.IfExp | ast.While)
            if is_branch and re.search(r"(?i)peers|roster|mesh", ast.unparse(node.test)):
                asking.add(path.relative_to(SOURCE).parts[0])
    builders = {"network.py", "config", "launch"}
    assert "config" in asking and asking <= {"comm", *builders, "reporting"}  # it has a timeline


@pytest.mark.parametrize(
    ("library", "users"),
    [
        ("hydra", {"cli", "config"}),
        ("omegaconf", {"cli", "config"}),
        ("torch.distributed", {"comm"}),
        ("dminimax.methods", {"methods", "optim", "privacy", "training", "config", "__init__"}),
    ],
)
def test_who_uses_what(library, users):
    launcher = SOURCE / "launch" / "torchrun.py"  # it starts the workers, and is not one
    names = [(part, f"{name}.") for part, path, name in IMPORTS if path != launcher]
    assert {part for part, name in names if name.startswith(f"{library}.")} == users


def test_the_public_names_load_nothing_heavy_and_set_no_hook():
    script = f"""
import sys, dminimax
assert "torch" not in sys.modules
from dminimax import DminimaxError, Minimax, Network, Problem, graphs, methods, sets
Network(graphs.ring(4))
from torch.nn.modules import module
assert not any(value for name, value in vars(module).items() if name.startswith("_global_"))
print(*set({HEAVY.split()}) & set(sys.modules))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (loaded.returncode, loaded.stdout.split()) == (0, []), loaded.stderr


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (dm, "DminimaxError Minimax Network Privacy Problem graphs methods predict sets train"),
        (dm.sets, "Ball Box NonNegative Simplex"),
        (
            dm.methods,
            "Method Rule State adamw auto dadagrad dadam dadast dadast_adam "
            "dadast_adam_gt dadast_gt dgda dm_hsgd dneada dneada_adam dposg dtiada dtiada_adam "
            "extragradient gt_gda per_player sgd",
        ),
        (
            dm.graphs,
            "Graph centralized complete dense directed_ring exponential from_edges from_matrix "
            "from_networkx from_sequence grid one_peer random random_matchings ring star torus "
            "with_link_loss",
        ),
    ],
    ids=["dminimax", "sets", "methods", "graphs"],
)
def test_the_exported_names(module, names):
    assert sorted(module.__all__) == names.split()
    assert all(hasattr(module, name) for name in module.__all__)
