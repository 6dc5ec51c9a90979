import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dminimax import data
from dminimax.data.shards import distribute


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def load():
    """`distribute` on a single process."""

    def load(source, partition=None, *, nodes=1, seed=0, **options):
        placement = {"nodes": nodes, "hosted": range(nodes), "gather": lambda value: [value]}
        return distribute(source, options, partition or data.iid(), seed=seed, **placement)

    return load


@pytest.fixture
def load_apart():
    """`distribute` with a thread for each node: a future for each, and all that they gathered."""

    def load_apart(sources, partition, **options):
        nodes, slots, wire = len(sources), {}, []
        barrier = threading.Barrier(nodes, timeout=20)
        turn = threading.Lock()  # processes would not share the global generators

        def run(node):
            def gather(value):
                slots[node] = pickle.dumps(value)
                wire.append(value)
                turn.release()
                barrier.wait()
                replies = [pickle.loads(slots[other]) for other in range(nodes)]
                barrier.wait()
                turn.acquire()
                return replies

            placement = {"nodes": nodes, "hosted": range(node, node + 1), "gather": gather}
            with turn:
                return distribute(sources[node], options, partition, seed=0, **placement)

        with ThreadPoolExecutor(nodes) as pool:
            return [pool.submit(run, node) for node in range(nodes)], wire

    return load_apart


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(file)

    return write
