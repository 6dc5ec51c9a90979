"""Hosts for tests: network namespaces on a switch of their own, which reaches nothing else."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

slow = pytest.mark.skipif(
    not os.environ.get("DMINIMAX_SLOW_TESTS"), reason="set DMINIMAX_SLOW_TESTS=1 to run it"
)

_PROBE = "ip link add name switch type bridge && ip link add name a type veth peer name b"

_FIREWALL = """table ip site {
    chain out { type nat hook postrouting priority 100; oifname "eth0" masquerade; }
    chain in { type filter hook prerouting priority 0; iifname "eth0" ct state new drop; }
}"""


class Cluster(contextlib.ExitStack):
    """host0, host1, ... share the file system, and know each other by name."""

    def __init__(self, size: int, folder: Path) -> None:
        super().__init__()
        probe = subprocess.run(
            f"unshare --net --mount sh -c '{_PROBE}'", shell=True, capture_output=True
        )
        if probe.returncode:
            pytest.skip("network namespaces need Linux, root and iproute2")
        self.addresses = {f"host{index}": f"10.77.0.{index + 1}" for index in range(size)}
        self._folder = folder
        names = "".join(f"{address} {host}\n" for host, address in self.addresses.items())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        self._switch = self._hold("unshare", "--net", "--mount")
        self._on_switch("mount --bind hosts /etc/hosts")
        self._on_switch("ip link add name switch type bridge && ip link set switch up")
        self._hosts = {host: self._add(host) for host in self.addresses}

    def start(self, host: str, *command: object, **environment: object) -> subprocess.Popen:
        """Its output goes to `log(host)`. Killing it kills all that it has started."""
        alone = ["unshare", "--pid", "--mount-proc", "--kill-child"]
        with (self._folder / f"{host}.log").open("a") as log:
            process = subprocess.Popen(
                [*self._enter(self._hosts[host]), *alone, *map(str, command)],
                env=os.environ | {name: str(value) for name, value in environment.items()},
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def run(self, host: str, *command: object) -> str:
        return self._run(self._hosts[host], *command)

    def log(self, host: str) -> str:
        return (self._folder / f"{host}.log").read_text()

    def unplug(self, host: str) -> None:
        """At the switch, so that packets vanish and no connection is reset."""
        self._on_switch(f"ip link set {host} nomaster")

    def plug(self, host: str) -> None:
        self._on_switch(f"ip link set {host} master switch up")

    def cut(self, one: str, other: str) -> None:
        """Lose the packets between these two only, by sending them to nobody's address."""
        for sender, receiver in ((one, other), (other, one)):
            nobody = [self.addresses[receiver], "lladdr", "02:00:00:00:00:01", "dev", "eth0"]
            self.run(sender, "ip", "neighbour", "replace", *nobody)

    def mend(self, one: str, other: str) -> None:
        for sender, receiver in ((one, other), (other, one)):
            self.run(sender, "ip", "neighbour", "delete", self.addresses[receiver], "dev", "eth0")

    def hide(self, router: str) -> str:
        """A new host behind this one, which masquerades it and drops all that is not a reply."""
        outer, host = self._hosts[router], f"behind-{router}"
        self._hosts[host] = inner = self._hold(*self._enter(outer), "unshare", "--net")
        link = f"ip link add name lan type veth peer name eth0 netns {inner}"
        up = "ip address add 192.168.0.1/24 dev lan && ip link set lan up"
        self._run(outer, "sh", "-c", f"{link} && {up} && echo 1 > /proc/sys/net/ipv4/ip_forward")
        self._run(outer, "nft", _FIREWALL)
        up = "ip address add 192.168.0.2/24 dev eth0 && ip link set lo up && ip link set eth0 up"
        self._run(inner, "sh", "-c", f"{up} && ip route add default via 192.168.0.1")
        return host

    def _add(self, host: str) -> int:
        holder = self._hold(*self._enter(self._switch), "unshare", "--net", "--uts")
        self._on_switch(f"ip link add name {host} type veth peer name eth0 netns {holder}")
        self.plug(host)
        address = f"ip address add {self.addresses[host]}/24 dev eth0"
        up = "ip link set lo up && ip link set eth0 up"
        self._run(holder, "sh", "-c", f"hostname {host} && {address} && {up}")
        return holder

    def _hold(self, *unshare: str) -> int:
        """The id of a process that keeps new namespaces alive until its input closes."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(subprocess.Popen([*unshare, "sh", "-c", "echo; cat"], **pipes))
        assert holder.stdout.readline(), "the namespaces were not made"
        return holder.pid

    def _enter(self, holder: int) -> list[str]:
        return [
            "nsenter",
            f"--target={holder}",
            "--net",
            "--mount",
            "--uts",
            f"--wd={self._folder}",
        ]

    def _run(self, holder: int, *command: object) -> str:
        return subprocess.check_output([*self._enter(holder), *map(str, command)], text=True)

    def _on_switch(self, script: str) -> None:
        self._run(self._switch, "sh", "-c", script)
