"""Sites on loopback, each a `dminimax train` of its own."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import torch
from commands import Command, model, wait_until

from dminimax.comm.mesh.identity import Identity
from dminimax.problems.quadratic import _draw_quadratic

SECRET = "a secret that is long enough for a test"
ENDLESS = ("steps=1000000", "deadline=2", "start_timeout=100")
GAME = ("problem=quadratic", "problem._target_=padded.Quadratic", "dtype=float64", *ENDLESS)


def free_addresses(count):
    """On an address of this process's own, so that no outgoing connection takes their ports."""
    host = f"127.{os.getpid() >> 8 & 255}.{os.getpid() & 255}.77"
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [f"{host}:{each.getsockname()[1]}" for each in held]


class Sites(contextlib.ExitStack):
    def __init__(self, folder, count, *words, env=None):
        super().__init__()
        self.folder, self.count, self.commands = folder, count, {}
        self.addresses = free_addresses(count)
        self._words = [word for word in words if not word.startswith("nodes=")]
        self._env = env or {}
        (folder / "peers.txt").write_text("\n".join(self.addresses))

    def words_of(self, node):
        return (*self._words, "peers=peers.txt", f"node={node}", f"out={node}", "resume=auto")

    def start(self, node, *words, env=None):
        words = (*self.words_of(node), *words)
        command = Command(self.folder, "train", *words, env=self._env | (env or {}))
        self.commands[node] = self.enter_context(command)
        return command

    def start_all(self, *words):
        for node in reversed(range(self.count)):
            self.start(node, *words)
        return self

    def signal(self, node, number=signal.SIGKILL):
        os.kill(self.commands[node].pid, number)

    def out(self, node):
        return self.folder / str(node)

    def lines(self, node, name):
        path = self.out(node) / name
        text = path.read_text() if path.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def latest(self, node, name="metrics.jsonl"):
        return ([{"step": -1, "live": []}, *self.lines(node, name)])[-1]

    def wait_for(self, node, condition, name="metrics.jsonl"):
        def is_met():
            has_ended = self.commands[node].has_ended()
            met = condition(self.latest(node, name))
            assert met or not has_ended, self.log(node)
            return met

        try:
            wait_until(is_met)
        except AssertionError:
            print(*(f"Node {each}:\n{self.log(each)}" for each in self.commands), sep="\n")
            raise

    def wait_for_step(self, node, step):
        self.wait_for(node, lambda row: row["step"] >= step)

    def wait_for_live(self, node, live):
        self.wait_for(node, lambda row: row["live"] == list(live), "members.jsonl")

    def wait_for_saddle(self, node, live, tolerance=1e-8):
        """Until the node's saved model solves the game of these nodes."""
        game = _draw_quadratic(self.count, 0, 10, 5, 1.0, 1.0)
        saddle = torch.linalg.solve(game.hessians[live].sum(0), -game.slopes[live].sum(0))

        def is_there(_):
            if not (self.out(node) / "model.pt").exists():
                return False
            return (torch.cat([*model(self.out(node)).values()]) - saddle).norm() < tolerance

        self.wait_for(node, is_there)

    def log(self, node):
        return Path(self.commands[node].log).read_text()

    def finish(self, *nodes):
        """Their summaries."""
        nodes = nodes or range(self.count)
        for node in nodes:
            self.commands[node].result().succeeded()
        return [json.loads((self.out(node) / "summary.json").read_text()) for node in nodes]


class KeyedSites(Sites):
    """Each has a key, and a peers file of its own. The `closed` ones open no port."""

    def __init__(self, folder, count, *words, closed=(), listed=None):
        super().__init__(folder, count, *words)
        self.names = [Identity.create(folder / f"{n}.key").fingerprint for n in range(count)]
        self._closed = closed
        self.relist(listed or range(count))

    def relist(self, nodes, at=None):
        lines = [
            f"{'-' if n in self._closed else self.addresses[n]} {self.names[n]}" for n in nodes
        ]
        for node in at or range(self.count):
            (self.folder / f"peers{node}.txt").write_text("\n".join(lines))

    def words_of(self, node):
        own = f"peers=peers{node}.txt", f"key={node}.key", f"out={node}"
        return (*self._words, *own, "resume=auto")
