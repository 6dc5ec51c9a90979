"""Newcomers that do not belong get the cause, and the running network does not notice them."""

import contextlib
import random
import socket
import struct

import pytest
from commands import TOY, model, rows, train
from sites import SECRET, Sites

from dminimax.comm.mesh.addresses import read_listing
from dminimax.errors import DminimaxError

WORDS = (*TOY, "problem._target_=padded.Net", "steps=40", "eval_every=20", "deadline=2")


def pester(address):
    host, port = address.split(":")
    draw = random.Random(0)
    huge = struct.pack("!4sIQ", b"dmx2", 2**32 - 1, 2**63)
    for data in (*(draw.randbytes(size) for size in (0, 1, 17, 5000, 10**6)), huge):
        with (
            socket.create_connection((host, int(port))) as connection,
            contextlib.suppress(OSError),
        ):
            connection.sendall(data)


@pytest.mark.slow
@pytest.mark.parametrize("secret", [SECRET, ""])
def test_strangers_change_nothing(tmp_path, secret):
    """Node 2 is listed, and never joins. The run is held at step 5 while the strangers try."""
    for name in ("calm", "pestered"):
        (tmp_path / name).mkdir()
    env, hold = {"DMINIMAX_SECRET": secret}, tmp_path / "hold"
    with (
        Sites(tmp_path / "calm", 3, *WORDS, "start_timeout=3", env=env) as calm,
        Sites(tmp_path / "pestered", 3, *WORDS, "start_timeout=3", env=env) as sites,
    ):
        hold.touch()
        for node in (0, 1):
            calm.start(node)
            sites.start(node, env={"HOLD": str(hold)})
        sites.wait_for_step(0, 4)
        for address in sites.addresses[:2]:
            pester(address)

        def refusal(*words, **env):
            return sites.start(2, *words, env=env).result().error()

        assert "has another DMINIMAX_SECRET" in refusal(DMINIMAX_SECRET=SECRET + "!")
        assert "differs in method" in refusal("method=dtiada")
        assert "differs in problem.width" in refusal("+problem.width=6")
        assert "differs in the fingerprint of data" in refusal("+data.samples=90")
        assert "port is in use" in refusal("node=1", "out=twin")
        (tmp_path / "moved.txt").write_text("\n".join([sites.addresses[n] for n in (0, 2, 1)]))
        assert "already live" in refusal("node=1", "out=twin", "peers=../moved.txt")
        hold.unlink()
        for each in (calm, sites):
            each.finish(0, 1)
        assert rows(sites.out(0)) == rows(calm.out(0)) and len(rows(sites.out(0))) == 41
        assert str(model(sites.out(1))) == str(model(calm.out(1)))
        assert len(sites.lines(0, "members.jsonl")) == 1 and "Traceback" not in sites.log(0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("node=2", "0 to 1, not 2"),
        ("", "node must be"),
        ("node=0 nodes=3", "peers lists 2"),
        ("node=0 graph=centralized", "centralized graph cannot go with peers"),
        ("node=0 quorum=3", "quorum is 3, but peers lists 2"),
        ("peers=null quorum=1", "quorum has no effect without peers"),
        ("node=0 procs=2", "procs_per_node=2"),
        ("node=0 peers=far.txt", "a secret is needed"),
        ("node=0 peers=none.txt", "none.txt"),
        ("peers=null deadline=1", "deadline has no effect without peers"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(tmp_path, words, cause):
    (tmp_path / "peers.txt").write_text("127.0.0.1:7001\nlocalhost:7002")
    (tmp_path / "far.txt").write_text("127.0.0.1:7001\nsite.invalid:7002")
    result = train(tmp_path, "problem=quadratic", "peers=peers.txt", *words.split(), "out=run")
    assert cause in result.error() and not (tmp_path / "run").exists()


def test_a_peers_file_may_be_saved_in_many_ways(tmp_path):
    (path := tmp_path / "peers.txt").write_bytes(
        b'\xef\xbb\xbf# sites\r\n\r\n"Paris.example:7000",,\r\n [::1]:1  # here\r\n'
    )
    assert [*map(str, read_listing(path).values())] == ["paris.example:7000", "[::1]:1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:1\nb", "line 2: 'b' is not one host:port"),
        ("a:1,b:1", "line 1"),
        ("a:70000", "port from 1 to 65535"),
        ("a:1\n\nA:1", "line 3: a:1 repeats line 1"),
        ("# none", "lists 0 sites"),
    ],
)
def test_a_malformed_peers_file_names_the_line(tmp_path, text, cause):
    (path := tmp_path / "peers.txt").write_text(text)
    with pytest.raises(DminimaxError, match=cause):
        read_listing(path)
