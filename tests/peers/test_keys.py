"""Sites with keys of their own: dialling out, being added and expelled, and being turned away."""

import contextlib
import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from battery import oracles
from commands import Command, dminimax, model, wait_until
from sites import KeyedSites, free_addresses

import dminimax as dm
from dminimax.comm.mesh import driver, roster, watcher
from dminimax.comm.mesh.addresses import read_listing
from dminimax.comm.mesh.enrolment import Register
from dminimax.comm.mesh.identity import Identity
from dminimax.comm.mesh.wiring import graph_of, pairs_over

WORDS = ["problem=robust", "problem._target_=braked.Robust", f"problem.eta={oracles.ETA}"]
WORDS += ["problem.attack_steps=0", "problem.model=linear", "data._target_=braked.samples"]
WORDS += ["+data.path={node}.pt", "partition=local", "batch_size=60", "dtype=float64"]
WORDS += ["method.lr_x=4", "method.lr_y=4", "weighting=samples", "log_every=5", "eval_every=0"]


def test_a_key_is_private_and_never_overwritten(tmp_path):
    fingerprint = dminimax(tmp_path, "key", "a.key").succeeded().output.split()[-1]
    content = (tmp_path / "a.key").read_bytes()
    assert (tmp_path / "a.key").stat().st_mode & 0o777 == 0o600
    assert "exists already" in dminimax(tmp_path, "key", "a.key").error()
    assert (tmp_path / "a.key").read_bytes() == content
    assert Identity.from_file(tmp_path / "a.key").fingerprint == fingerprint


@pytest.mark.parametrize("family", ["ring", "one_peer", "complete", "star"])
def test_closed_sites_get_a_graph_with_the_same_problem_that_outlives_an_open_one(family):
    import networkx

    nodes, closed = tuple(range(6)), (0, 2, 3, 5)
    pairs = pairs_over(getattr(dm.graphs, family)(6), nodes, closed)
    assert not any({*pair} <= {*closed} for pair in pairs) and graph_of(nodes, pairs).rho < 1
    assert networkx.is_biconnected(networkx.Graph(pairs))


@pytest.mark.parametrize(
    ("edit", "is_taken"),
    [
        (lambda text: text[:-70], True),
        (lambda text: text[:-20], False),
        (lambda text: text[:-140], False),
        (lambda text: text[70:], False),
        (lambda text: "", False),
    ],
    ids=["one line less", "cut in a line", "cut after a line", "without its own", "empty"],
)
def test_a_half_written_file_changes_nothing(tmp_path, monkeypatch, edit, is_taken):
    text = "".join(f"a:{n:02} {n:064x}\n" for n in range(1, 5))
    (file := tmp_path / "peers.txt").write_text(text)
    own = watcher.Watcher(file, read_listing(file), f"{1:064x}")
    file.write_text(edit(text))
    assert own.change() is None, "it must stay the same for a while"
    monkeypatch.setattr(watcher, "_SETTLING_SECONDS", 0)
    assert (own.change() is not None) == is_taken


@pytest.mark.slow
def test_a_site_is_added_and_another_expelled(tmp_path):
    """Node 1 opens no port. Node 0 is expelled, and node 2 comes in its place at the top."""
    for node in range(3):
        torch.save([*map(torch.from_numpy, oracles.shard(node))], tmp_path / f"{node}.pt")
    (tmp_path / "brake").touch()
    with KeyedSites(
        tmp_path, 3, *WORDS, "steps=700", "links=slow", closed=[1], listed=[0, 1]
    ) as sites:
        sites.start(0), sites.start(1)
        sites.wait_for_step(1, 5)
        sites.relist([2, 0, 1], at=[0, 2])
        check = ("peers", "peers2.txt", "key=2.key", *WORDS, "steps=700", "links=slow")
        wait_until(lambda: "is training" in dminimax(tmp_path, *check).output)
        sites.start(2)
        wait_until(lambda: "the peers files differ" in sites.log(1))
        assert sites.latest(0, "members.jsonl")["live"] == [0, 1]
        sites.relist([2, 0, 1])
        sites.wait_for_live(1, [0, 1, 2])
        sites.relist([2, 1], at=[1, 2])
        assert "is expelled" in sites.commands[0].result().error()
        assert "not list" in sites.start(0, "start_timeout=5").result().error()
        (tmp_path / "brake").unlink()
        sites.finish(1, 2)
        rows = sites.lines(1, "members.jsonl")
        assert [row["keys"] for row in rows] == [
            [sites.names[n] for n in row["live"]] for row in rows
        ]
        assert [row["live"] for row in rows] == [[0, 1], [0, 1, 2], [1, 2]]
        assert "ended with" not in sites.log(1)
        dminimax(tmp_path, "report", "1").succeeded()
        assert (sites.out(1) / "report/timeline.png").exists()
        weights = model(sites.out(2))
        for node in (1, 2):  # their numbers outlast a restart of all
            sites.start(node, "steps=705")
        assert [each["step"] for each in sites.finish(1, 2)] == [705, 705]
    found = np.diff(np.c_[weights["x.1.weight"], weights["x.1.bias"]], axis=0)[0]
    right, other = (oracles.solve("robust", nodes, "samples") for nodes in ([1, 2], [0, 1, 2]))
    assert np.linalg.norm(found - right) < np.linalg.norm(other - right) / 10


def write_wards(folder, shares):
    """At each site, this share of the rows is in the east ward, and as many are ill."""
    for node, share in enumerate(shares):
        rng = np.random.default_rng(node)
        ill, east = rng.random((2, 600)) < share
        frame = {"a": ill + rng.normal(size=600), "ward": np.where(east, "east", "west")}
        pd.DataFrame(frame | {"label": 1 * ill}).to_csv(folder / f"{node}.csv", index=False)
    (folder / "brake").touch()
    return [
        "data=table",
        "data.path={node}.csv",
        "data.group=ward",
        "partition=local",
        "log_every=5",
    ]


@pytest.mark.slow
def test_under_privacy_a_newcomers_groups_count_and_a_founder_waits_for_a_majority(tmp_path):
    words = [*write_wards(tmp_path, [0.1, 0.9]), "privacy.epsilon=8", "steps=400"]
    words += ["problem=group_dro", "problem._target_=braked.GroupDRO"]
    with KeyedSites(tmp_path, 2, *words, listed=[0]) as sites:
        sites.start(0)
        sites.wait_for_step(0, 5)
        sites.relist([0, 1])
        wait_until(lambda: "waiting for node 1, with a quorum of 2" in sites.log(0))
        sites.start(1)
        sites.wait_for_live(0, [0, 1])
        (tmp_path / "brake").unlink()
        assert max(each["epsilon"] for each in sites.finish()) <= 8
    file = max(sites.out(0).glob("checkpoints/*/*.pt"))
    _, facts = torch.load(file)["state"]["members"]
    assert facts["group_shares"] == pytest.approx([0.5, 0.5], abs=0.06)


@pytest.mark.slow
def test_the_best_model_is_calibrated_anew_for_the_sites_that_are_left(tmp_path):
    """x hardly moves, so the first model stays the best."""
    words = [*write_wards(tmp_path, [0.8, 0.2, 0.2]), "problem=auc", "problem._target_=braked.AUC"]
    words += ["method=dgda", "method.lr_x=1e-30", "best=auc", "steps=200", "eval_every=20"]
    with KeyedSites(tmp_path, 3, *words) as sites:
        sites.start_all().wait_for_step(1, 5)
        sites.signal(0)
        (tmp_path / "brake").unlink()
        assert [each["best_step"] for each in sites.finish(1, 2)] == [0, 0]
    dminimax(tmp_path, "predict", "1", "1.csv", "--out", "p.csv").succeeded()
    assert pd.read_csv(tmp_path / "p.csv").probability_1.mean() == pytest.approx(0.2, abs=0.04)


class OwnSGD(torch.optim.SGD):
    """Not known to be safe under gossip, so the nodes sum their gradients."""


@pytest.mark.parametrize(("links", "is_summed"), [("fast", False), ("slow", False), ("fast", True)])
def test_a_site_that_began_alone_trains_with_one_that_is_added(tmp_path, links, is_summed):
    """Node k is drawn to the point k."""
    names = [Identity.create(tmp_path / f"{node}.key").fingerprint for node in range(2)]
    lines = [" ".join(line) for line in zip(free_addresses(2), names, strict=True)]
    (file := tmp_path / "peers.txt").write_text(lines[0])
    last_steps, sums = [5000], []

    def train(node):
        key, x = tmp_path / f"{node}.key", torch.zeros(1, requires_grad=True)
        network = dm.Network(dm.graphs.ring(), peers=file, key=key, links=links)
        with contextlib.closing(network):
            if is_summed:
                optimizer = dm.Minimax.from_optimizers(OwnSGD([x], 0.1), None, network)
            else:
                optimizer = dm.Minimax(x, None, dm.methods.gt_gda(0.1), network)
            sums.append(optimizer._engine._sums_gradients)
            if node == 0:
                file.write_text("\n".join(lines))
            else:
                last_steps.append(optimizer.steps + 150)
            while optimizer.steps < last_steps[-1]:
                x.grad = x.detach() - node
                optimizer.step()
                time.sleep(0.005)
        return x.item()

    with ThreadPoolExecutor(1) as pool:
        founder = pool.submit(train, 0)
        wait_until(lambda: names[1] in file.read_text())
        assert [train(1), founder.result()] == pytest.approx([0.5, 0.5], abs=1e-3)
    assert sums == [is_summed] * 2


class Pair(contextlib.ExitStack):
    """Two sites that step in threads of this process, and a third that is listed and absent."""

    def __init__(self, folder):
        super().__init__()
        self.keys = [folder / f"{n}.key" for n in range(4)]
        names = [Identity.create(key).fingerprint for key in self.keys]
        self.lines = [" ".join(line) for line in zip(free_addresses(4), names, strict=True)]
        self.names, self.optimizers, self._is_over = names, {}, False
        threads = [threading.Thread(target=self._train, args=[node]) for node in range(2)]
        for thread in threads:
            thread.start()
            self.callback(thread.join)
        self.callback(setattr, self, "_is_over", True)
        wait_until(lambda: len(self.optimizers) == 2)

    def join(self, node, lines, **options):
        options = {"start_timeout": 0.5, "deadline": 0.6, "timeout": 1} | options
        network = dm.Network(dm.graphs.ring(), peers=lines, key=self.keys[node], **options)
        self.callback(network.close)
        try:
            return dm.Minimax(torch.zeros(1, requires_grad=True), None, dm.methods.dgda(), network)
        except dm.DminimaxError:
            network.close()
            raise

    def _train(self, node):
        self.optimizers[node] = optimizer = self.join(node, self.lines[:3], start_timeout=1)
        with contextlib.suppress(dm.DminimaxError):
            while not self._is_over:
                optimizer.step()
                time.sleep(0.02)
        optimizer._engine.network.close()

    def assert_undisturbed(self):
        step = self.optimizers[0].steps
        wait_until(lambda: self.optimizers[0].steps > step + 2)
        assert [each._engine.group.members.changes for each in self.optimizers.values()] == [1, 1]


def test_an_unlisted_key_a_false_claim_and_a_forged_record_are_turned_away(
    tmp_path, monkeypatch, caplog
):
    with Pair(tmp_path) as pair:
        with pytest.raises(dm.DminimaxError, match="not all the running sites list"):
            pair.join(3, pair.lines)
        first, second, third = pair.names[:3]
        with (
            monkeypatch.context() as patch,
            pytest.raises(dm.DminimaxError, match=r"cannot join|missing"),
        ):
            patch.setattr(roster, "enrol", lambda *_: Register((first, third, second), 3))
            pair.join(2, pair.lines[:3])
        pair.assert_undisturbed()
        signed = driver.Driver._signed

        def forged(self, records):
            found = signed(self, records)
            changed = {
                n: r._replace(mask_key="00" * 32, version=2**63) for n, r in found.items() if n == 1
            }
            return found | changed if self._roster.node == 2 else found

        monkeypatch.setattr(driver.Driver, "_signed", forged)
        network = dm.Network(dm.graphs.ring(), peers=pair.lines[:3], key=pair.keys[2], deadline=0.6)
        pair.callback(network.close)
        wait_until(lambda: "node 1 has not signed its record" in caplog.text)
        pair.assert_undisturbed()


def tunnel(listener, targets):
    """A proxy that takes CONNECT, and notes where to."""

    def serve(caller):
        with caller, contextlib.suppress(OSError):
            targets.append(target := caller.recv(4096).split()[1].decode())
            with socket.create_connection(tuple(target.split(":"))) as callee:
                caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (end := select.select([caller, callee], [], [])[0][0]).recv(2**16):
                    (caller if end is callee else callee).sendall(data)

    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


def test_a_closed_site_calls_through_its_proxy_and_a_forwarded_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, args=(listener, targets := []), daemon=True).start()
        env = {
            "HTTPS_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "NO_PROXY": "",
            "no_proxy": "",
        }
        with KeyedSites(tmp_path, 2, "problem=quadratic", "steps=5", closed=[1]) as sites:
            local = sites.addresses[0]
            sites.addresses[0] = "site.invalid:7000"
            sites.relist([0, 1], at=[0])
            (
                sites.start(0, f"listen={local}"),
                sites.start(1, env=env | {"https_proxy": env["HTTPS_PROXY"]}),
            )
            assert [each["live_nodes"] for each in sites.finish()] == [2, 2]
    assert set(targets) == {local}


def test_the_checkup_says_what_is_wrong_with_each_link(tmp_path):
    with KeyedSites(tmp_path, 5, "problem=quadratic", closed=[4]) as sites:
        sites.start(1, "steps=7")
        stranger = Identity.create(tmp_path / "stranger.key").fingerprint
        text = (tmp_path / "peers2.txt").read_text().replace(sites.names[2], stranger)
        (tmp_path / "peers2.txt").write_text(text)
        sites.enter_context(
            Command(tmp_path, "peers", "peers2.txt", "key=stranger.key", "--wait", "99")
        )

        def says(*words):
            result = dminimax(tmp_path, "peers", "peers0.txt", "key=0.key", *words)
            assert "cannot be joined" in result.error()
            return result.output.splitlines()

        wait_until(lambda: "is training" in (lines := says())[1] and "wrong key" in lines[2])
        lines = says("problem=quadratic", "steps=8", "method.lr_x=0.5")
        assert "another job: method.lr_x" in lines[1] and "Mbit/s" in lines[1]
        assert (
            "unreachable" in lines[3] and "opens no port" in lines[4] and "links=slow" in lines[5]
        )
