"""A step of the 1.86M-parameter MLP among peers, against the same in one process group."""

import os
import statistics
import time
from functools import partial
from unittest import mock

import torch

import dminimax as dm
from benchmarks import hosts, workload
from benchmarks.tables import print_table, with_spread
from dminimax.comm.mesh import roster

NODES = 4
_MODES = ("process group", "peers", "peers with a secret")


def compare(repeats: int) -> None:
    """The modes take turns, so that drift hits all."""
    rows = []
    for link in ("loopback", "gigabit"):
        times: dict[str, list[float]] = {mode: [] for mode in _MODES}
        for mode in _MODES * repeats:
            work = partial(_time_steps, mode, link)
            times[mode] += hosts.launch(work, NODES, link, as_group=mode == _MODES[0])
        base = statistics.median(times[_MODES[0]])
        cells = {
            f"{mode}, ms": f"{with_spread(ms, 0)}, {statistics.median(ms) / base:.2f}"
            for mode, ms in times.items()
        }
        rows.append({"link": link} | cells)
    print_table(rows)


def _time_steps(mode: str, link: str, _: torch.device) -> list[float]:
    options = {}
    if mode != _MODES[0]:
        host = "127.0.0.{}" if link == "loopback" else "10.0.0.{}"
        peers = [f"{host.format(node + 1)}:7000" for node in range(NODES)]
        options = {"peers": peers, "node": torch.initial_seed()}
        os.environ["DMINIMAX_SECRET"] = "the benchmark's network reaches nothing else"
        if mode == "peers":
            # No user can do this off loopback.
            mock.patch.object(roster, "_shared_key", return_value=None).start()
    network = dm.Network(dm.graphs.one_peer(NODES), **options)
    model, data, times = workload.Workload(), workload.noise(), []
    optimizer = dm.Minimax(model.x, model.y, dm.methods.dadast(0.01, 0.01), network)
    for steps in (4, 16, 16, 16):
        started = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(workload.draw(data)).backward()
            optimizer.step()
        times.append(1e3 * (time.perf_counter() - started) / steps)
    optimizer.metrics()  # so that no site leaves while another is timed
    network.close()  # a forked process skips atexit
    return times[1:]
