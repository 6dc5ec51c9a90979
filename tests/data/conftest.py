import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dminimax import data
from dminimax.data.agreement import Channels
from dminimax.data.distribution import Distribution


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def load():
    """A `Distribution` on a single process."""

    def load(source, partition=None, *, nodes=1, seed=0, **options):
        distribution = Distribution(nodes=nodes, hosted=range(nodes), seed=seed)
        return distribution.of(source, options, partition or data.iid())

    return load


@pytest.fixture
def load_apart():
    """A `Distribution` with a thread for each node: their futures, and all that they gathered."""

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

            channels = Channels(gather=gather, total=lambda own: sum(gather(own)))
            own = Distribution(nodes=nodes, hosted=range(node, node + 1), seed=0, channels=channels)
            with turn:
                return own.of(sources[node], options, partition)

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
