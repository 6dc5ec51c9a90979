"""Graphs from files and configuration values: the targets of conf/graph."""

import difflib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from dminimax.errors import OptionError
from dminimax.graphs import custom
from dminimax.graphs.edge_files import read_edges
from dminimax.graphs.graph import Graph
from dminimax.graphs.reading import read_matrix
from dminimax.settings.options import Flag, Natural, checked


def matrix(*, path: str | None = None, weights: Sequence[Sequence[float]] | None = None) -> Graph:
    """A mixing matrix, from a file or inline."""
    _check_one_of(path=path, weights=weights)
    if weights is not None:
        return custom.from_matrix(weights)
    with custom.blaming(path):
        rows, labels = read_matrix(path)
        graph = custom.from_matrix(rows)
    graph.labels = labels
    return graph


@checked
def edges(
    *,
    path: str | None = None,
    edges: Sequence[Sequence[int]] | None = None,
    directed: Flag | None = None,
) -> Graph:
    """An edge list, from a file with two nodes a line or inline.

    Unless `directed` is given, it is undirected, or as the file says.
    """
    _check_one_of(path=path, edges=edges)
    if edges is not None:
        return custom.from_edges(edges, directed=bool(directed))
    with custom.blaming(path):
        pairs, nodes, stated = read_edges(path)
        is_directed = bool(stated if directed is None else directed)
        return custom.from_labelled_edges("edges", pairs, nodes, is_directed, custom.naturally)


def sequence(
    *,
    paths: Sequence[str] | None = None,
    matrices: Sequence[Sequence[Sequence[float]]] | None = None,
) -> Graph:
    """Matrices used in turn, from one file each or inline."""
    _check_one_of(paths=paths, matrices=matrices)
    if matrices is not None:
        return custom.from_sequence(matrices)
    if isinstance(paths, str) or not isinstance(paths, Sequence):
        raise OptionError(f"paths must be a list of files, such as [a.csv,b.csv], not {paths!r}")
    labelled = [(str(path), path) for path in paths]
    return custom.from_labelled_matrices(labelled, read=lambda path: read_matrix(path)[0])


@checked
def networkx(
    *, generator: str, args: Sequence[Any] | Mapping[str, Any] = (), seed: Natural = 0
) -> Graph:
    """One of networkx's generators, called with a list or a mapping of arguments."""
    if isinstance(args, str) or not isinstance(args, Sequence | Mapping):
        raise OptionError(f"args must be a list, such as [20,4], or a mapping, not {args!r}")
    function = _networkx_generator(generator)
    signature = inspect.signature(function)
    try:
        call = signature.bind(**args) if isinstance(args, Mapping) else signature.bind(*args)
        if "seed" in signature.parameters:  # or each process would draw a graph of its own
            call.arguments.setdefault("seed", seed)
        G = function(*call.args, **call.kwargs)
    except Exception as error:  # generators meet bad arguments with errors of any type
        raise OptionError(f"args {args!r} do not suit {generator}: {error}") from None
    with custom.blaming(generator):
        return custom.from_networkx(G)


def _networkx_generator(name: str) -> Any:
    from networkx import generators

    functions = {key: value for key, value in vars(generators).items() if callable(value)}
    if not isinstance(name, str) or name not in functions:
        close = difflib.get_close_matches(str(name), functions) or ["petersen_graph"]
        raise OptionError(
            f"generator {name!r} is not in networkx.generators; did you mean {' or '.join(close)}?"
        )
    return functions[name]


def _check_one_of(**options: object) -> None:
    (file_option, file), (inline_option, inline) = options.items()
    if file is None and inline is None:
        raise OptionError(f"{file_option} is needed, or else {inline_option} written inline")
    if file is not None and inline is not None:
        raise OptionError(f"{file_option} and {inline_option} cannot both be given")
