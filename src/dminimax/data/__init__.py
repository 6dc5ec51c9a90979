"""Sources load data, partitions split it over nodes, and a sampler draws each node's batches."""

from dminimax.data.builtin import cifar10, digits, fashion_mnist, mnist
from dminimax.data.folders import folder
from dminimax.data.hugging_face import huggingface
from dminimax.data.partitions import by_column, by_label, dirichlet, iid, local
from dminimax.data.sparse import libsvm
from dminimax.data.tables import table
from dminimax.data.texts import text

__all__ = [
    "by_column",
    "by_label",
    "cifar10",
    "digits",
    "dirichlet",
    "fashion_mnist",
    "folder",
    "huggingface",
    "iid",
    "libsvm",
    "local",
    "mnist",
    "table",
    "text",
]
