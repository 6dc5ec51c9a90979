"""The mesh's protocol among simulated sites, links and faults, with its invariants checked.

    PYTHONPATH=tests python -m peers.simulation --histories 10000

A history is a function of its seed. Its faults strike after a random number of events, so they
fall between any two messages, and most often while the sites regroup. In some, the sites
have keys of their own, some open no port, and each one's list is edited at a time of its own.
"""

import argparse
import heapq
import itertools
import random
from collections import Counter, defaultdict, deque
from functools import cache

import networkx as nx

import dminimax as dm
from dminimax.comm.mesh.enrolment import Register
from dminimax.comm.mesh.lineup import Progress
from dminimax.comm.mesh.linker import Dial, Send
from dminimax.comm.mesh.protocol import Protocol
from dminimax.comm.mesh.roster import Roster
from dminimax.comm.mesh.view import Record
from dminimax.errors import NoQuorum

DEADLINE, TIMEOUT, START_TIMEOUT, STEP = 1.0, 5.0, 3.0, 0.3
PATIENCE = 3 * TIMEOUT  # after the last fault, for the network to come to rest
FAULTS = ("kill", "vanish", "leave", "freeze", "hang", "cut", "one-way cut", "split", "reset")
EDITS = ("add", "expel")


@cache
def graph_of(family, size):
    if family == "tree":
        return dm.graphs.from_networkx(nx.full_rary_tree(2, size))
    return getattr(dm.graphs, family)(size)


def key_of(node):
    return f"{node:064x}"


class End:
    """One end of a connection. What a cut holds back is delivered when it is mended."""

    def __init__(self, site, now):
        self.site, self.heard, self.free, self.is_open = site, now, now, True
        self.mail, self.held = {}, deque()


class Site:
    """A process. Its model is the lineup that last trained it, and its steps and work."""

    def __init__(self, world, node, saved):
        self.world, self.node, self.ends, self.is_alive = world, node, [], True
        self.model, self.run = saved or ((f"fresh {node} {world.now}", 0, 0), "")
        self.thaws = self.hangs_until = 0.0
        self.is_leaving, self.moved, self.lineup, self.is_over = False, world.now, None, None
        register = Register(world.registers[node], world.size)
        quorum = None if world.has_keys and world.quorum == world.size // 2 + 1 else world.quorum
        roster = Roster(world.listing_of(node), register, node, DEADLINE, START_TIMEOUT, quorum)
        first = Record(int(1e6 * (world.now + world.draw.uniform(0, 20))), f"{node} {world.now}")
        self.protocol = Protocol(roster, world.graph, first, world.now, TIMEOUT)
        self.trainer = self.train()
        self.after(0, self.beat)
        self.after(world.draw.uniform(0, 0.5), self.wake)

    def after(self, seconds, event, *arguments):
        self.world.at(self.world.now + seconds, self.handle, event, arguments)

    def handle(self, event, arguments):
        if self.is_alive and self.world.now < self.thaws:
            self.world.at(self.thaws, self.handle, event, arguments)
        elif self.is_alive:
            self.protocol.now = self.world.now
            event(*arguments)
            if self.is_over is not None and self.is_over():
                self.protocol.wait(False)
                self.wake()
            self.act()

    def wake(self):
        """The trainer yields the seconds that it computes for, or what it waits for."""
        self.is_over = None
        for wish in self.trainer:
            if not callable(wish):
                return self.after(wish, self.wake)
            if not wish():
                self.is_over = wish
                return self.protocol.wait(True)
        return None

    def act(self):
        actions, self.protocol.actions = self.protocol.actions, []
        for action in actions if self.is_alive else ():
            if isinstance(action, Send):
                self.world.carry(action.connection, (action.topic, action.value))
            elif isinstance(action, Dial):
                self.world.dial(self, action.node)
            else:
                self.world.carry(action.connection, None)

    def beat(self):
        for end in [end for end in self.ends if self.world.now > end.heard + DEADLINE]:
            self.close(end, was_silent=True)
        self.protocol.tick()
        self.after(self.protocol.beat_seconds, self.beat)

    def open(self, end, node):
        """As in the driver, the protocol hears of a connection's end only after its start."""
        self.protocol.opened(end, node)
        if not end.is_open:
            self.protocol.closed(end, was_silent=True)

    def close(self, end, was_silent=False):
        if end.is_open:
            self.world.carry(end, None)
            end.is_open = False
            self.ends.remove(end)
            self.protocol.closed(end, was_silent=was_silent)

    def receive(self, end, message):
        end.heard = self.world.now
        if message is None:
            self.close(end)
        elif end.is_open and isinstance(message[0], str):
            self.protocol.heard(end, *message)
        elif end.is_open:
            end.mail[message[0]] = message[1]

    def send(self, node, tag, round_, value):
        if route := self.protocol.route("out", node, tag, round_):
            self.act()  # what the protocol has said goes first
            self.world.carry(route[0].connection, (route[1], value))

    def take(self, node, tag, round_):
        if route := self.protocol.route("in", node, tag, round_):
            link, key = route
            yield lambda: key in link.connection.mail or self.protocol.is_vain(link, key)
            if key in link.connection.mail:
                return link.connection.mail.pop(key)
            if key.round == self.protocol.status.round:
                self.protocol.miss()
        return None

    def train(self):
        world, protocol = self.world, self.protocol
        while True:
            is_leaving = self.is_leaving
            if (protocol.is_over or is_leaving) and not (yield from self.sync(is_leaving)):
                break
            if is_leaving:
                break
            lineup, (_, step, work) = self.lineup, self.model
            yield STEP * world.draw.uniform(0.5, 1.5)
            yield max(0, self.hangs_until - world.now)
            protocol.note("step")
            neighbours, is_whole = lineup.neighbours(self.node), True
            for node in neighbours:
                self.send(node, "model", lineup.round, (lineup.id, step))
            for node in neighbours:
                theirs = yield from self.take(node, "model", lineup.round)
                assert theirs in (None, (lineup.id, step)), "a message of another step is mixed"
                is_whole &= theirs is not None
            self.model, self.moved = (lineup.id, step + 1, work + len(lineup.members)), world.now
            world.stepped(self, is_whole)
        protocol.leave()
        self.act()
        world.end(self)

    def sync(self, is_leaving):
        protocol, (lineage, step, work) = self.protocol, self.model
        protocol.halt(Progress(step, lineage, work=work, run=self.run, is_leaving=is_leaving))
        while True:
            yield (
                lambda: (
                    protocol.failure
                    or protocol.lineup
                    or (protocol.proposal and not protocol.own.has_state)
                )
            )
            if protocol.failure:
                self.world.failed(self, protocol.failure)
                return False
            if lineup := protocol.lineup:
                self.world.begun(self, lineup)
                self.lineup, self.run, self.model = lineup, lineup.run, (lineup.id, *self.model[1:])
                return True
            lineup = protocol.proposal
            self.world.offered[lineup.id][self.node] = self.model
            self.world.floors.setdefault(lineup.id, self.world.committed)
            parent, heirs = lineup.place_in_forest(self.node, lineup.holders)
            if parent is not None:
                if not (model := (yield from self.take(parent, lineup.id, lineup.round))):
                    continue
                yield self.world.delay()  # loading takes time
                self.model = model
            for heir in heirs:
                self.send(heir, lineup.id, lineup.round, self.model)
            protocol.hold(lineup)


class World:
    def __init__(self, seed, size=None, family=None, faults=None, has_keys=None):
        self.draw = draw = random.Random(seed)
        self.size = size or draw.randint(2, 6)
        family = family or draw.choice(["ring", "ring", "one_peer", "star", "complete", "tree"])
        self.graph, majority = graph_of(family, self.size), self.size // 2 + 1
        self.quorum = draw.choice([majority] * 3 + [draw.randint(1, self.size)])
        self.is_majority, self.forgets = self.quorum >= majority, draw.random() < 0.4
        self.faults = draw.choice([0, 1, 2, 3, 4, 6]) if faults is None else faults
        self.heals, self.latency = draw.random() < 0.75, draw.choice([0.002, 0.02, 0.1])
        self.now, self.queue, self.order, self.cuts = 0.0, [], itertools.count(), Counter()
        self.starts, self.offered, self.steppers = {}, defaultdict(dict), defaultdict(set)
        self.committed, self.floors, self.seen, self.disks = 0, {}, Counter(), {}
        self.has_keys = draw.random() < 0.5 if has_keys is None else has_keys
        nodes = range(self.size + 1)  # the last may be added
        self.closed = {node for node in nodes[1:] if self.has_keys and draw.random() < 0.4}
        self.wanted, self.register = set(nodes[:-1]), ()
        self.lists = defaultdict(lambda: set(nodes[:-1]))
        self.registers = defaultdict(lambda: tuple(map(key_of, nodes[:-1])) * self.has_keys)
        self.sites = {node: Site(self, node, None) for node in range(self.size)}

    def at(self, time, event, *arguments):
        heapq.heappush(self.queue, (time, next(self.order), event, arguments))

    def listing_of(self, node):
        name = key_of if self.has_keys else str
        return {name(n): None if n in self.closed else f"host{n}" for n in sorted(self.lists[node])}

    def delay(self):
        return self.draw.random() * self.latency

    def play(self):
        for _ in range(self.faults):
            for _ in range(int(self.draw.expovariate(1 / (15 * self.size**2)))):
                self.advance()
            self.strike(self.draw.choice(FAULTS + EDITS * 3 * self.has_keys))
        calm = self.now + (2 * TIMEOUT if self.faults else 0)
        while not self.is_at_rest():
            assert self.now < calm + PATIENCE, "a wait has no end"
            for _ in range(50):
                self.advance()
        assert self.faults or len(self.starts) == 1, "the sites regroup for no cause"
        return self.seen

    def advance(self):
        self.now, _, event, arguments = heapq.heappop(self.queue)
        event(*arguments)

    def is_at_rest(self):
        """Once all is mended, all train together. Otherwise each site steps, or gives up."""
        if self.seen["under way"]:
            return False
        self.since = getattr(self, "since", self.now + self.latency)
        # With a quorum of 1, a site that was cut off when it was expelled trains on by itself.
        out = (site for node, site in self.sites.items() if node not in self.wanted)
        if any(site.is_alive and (self.quorum > 1 or site.protocol.links) for site in out):
            return False
        sites = [self.sites[node] for node in self.wanted if node in self.sites]
        if not self.heals and self.faults:
            return all(site.moved > self.since + DEADLINE for site in sites)
        lineups = {site.is_alive and site.lineup for site in sites}
        (lineup, *others), step = lineups, self.sites[0].model[1]
        is_whole = not others and lineup and set(lineup.members) == self.wanted
        return is_whole and not lineup.is_improvised and step > lineup.progress.step + 1

    # The network.

    def carry(self, end, message):
        if end.is_open:
            end.held.append(message)
            self.release(end)

    def release(self, end):
        while end.held and not self.cuts[end.site.node, end.other.site.node]:
            end.free = max(end.free, self.now + self.delay())
            other = end.other
            self.at(end.free, other.site.handle, other.site.receive, (other, end.held.popleft()))

    def dial(self, site, node):
        assert node not in self.closed, "a site that opens no port is called"
        callee, fail = self.sites.get(node), lambda: site.protocol.failed(node, is_rejected=False)
        if self.cuts[site.node, node] or self.cuts[node, site.node]:
            site.after(DEADLINE, fail)
        elif not (callee and callee.is_alive and node in self.lists[site.node]):
            site.after(self.delay(), fail)
        elif site.node not in self.lists[node]:
            site.after(self.delay(), lambda: site.protocol.failed(node, is_rejected=True))
        else:
            ours, theirs = End(site, self.now), End(callee, max(self.now, callee.thaws))
            ours.other, theirs.other = theirs, ours
            site.ends.append(ours)
            callee.ends.append(theirs)
            site.after(0, site.open, ours, node)

    # Faults.

    def strike(self, kind):
        draw, nodes = self.draw, list(range(self.size))
        site, seconds = (
            self.sites[draw.choice(nodes)],
            draw.choice([0.3, 1.2, 3, 7]) * draw.random(),
        )
        if kind in EDITS:
            return self.edit(kind, site.node)
        self.seen[kind] += 1
        draw.shuffle(nodes)
        first, second = nodes[:2]
        if not site.is_alive:
            return None
        if kind in ("kill", "vanish"):
            self.end(site, seconds, is_silent=kind == "vanish")
        elif kind == "leave":
            site.is_leaving = True
        elif kind in ("freeze", "hang"):
            setattr(site, "thaws" if kind == "freeze" else "hangs_until", self.now + seconds)
            self.later(seconds, lambda: None)
        elif kind == "reset" and site.ends:
            site.after(0, site.close, draw.choice(site.ends))
        elif kind != "reset":
            half = draw.randint(1, self.size - 1)
            pairs = (
                [*itertools.product(nodes[:half], nodes[half:])]
                if kind == "split"
                else [(first, second)]
            )
            pairs += [] if kind == "one-way cut" else [pair[::-1] for pair in pairs]
            self.cuts.update(pairs)
            if self.heals:
                self.later(seconds, self.mend, pairs)
        return None

    def edit(self, kind, node):
        """One change at a time, as a consortium would agree on it, once the run has begun."""
        node = self.size if kind == "add" else node
        is_possible = len(self.wanted) > max(2, self.quorum) and node if kind == "expel" else True
        if self.seen["add"] or self.seen["expel"] or not (is_possible and self.starts):
            return
        self.seen[kind] += 1
        self.wanted ^= {node}
        self.lists[self.size] = set(self.wanted)

        def relist(other):
            self.lists[other] = set(self.wanted)
            site = self.sites[other]
            site.after(0, site.protocol.relist, self.listing_of(other))

        for other in sorted(self.wanted - {node}):
            self.later(3 * self.draw.random(), relist, other)
        if kind == "add":
            self.enrol(node)

    def enrol(self, node):
        for site in self.sites.values():
            if site.is_alive and key_of(node) in (keys := site.protocol.own.register):
                self.registers[node] = keys
                self.sites[node] = Site(self, node, None)
                return
        self.at(self.now + 0.25, self.enrol, node)

    def later(self, seconds, event, *arguments):
        def happen():
            self.seen["under way"] -= 1
            event(*arguments)

        self.seen["under way"] += 1
        self.at(self.now + seconds, happen)

    def mend(self, pairs):
        self.cuts.subtract(pairs)
        for site in self.sites.values():
            for end in site.ends:
                self.release(end)

    def end(self, site, seconds=0.2, is_silent=False):
        """It is started again: as it was or, if sites forget, with an old disk or none."""
        for end in () if is_silent else site.ends:
            self.carry(end, None)
        site.is_alive, saved = False, (site.model, site.run) if site.model[1] else None
        if self.forgets:
            saved = self.draw.choice([None, self.disks.get(site.node)])
        self.at(self.now + seconds, self.restart, site, saved)

    def restart(self, site, saved):
        if site.node not in self.wanted:
            return
        self.sites[site.node] = Site(self, site.node, saved)
        self.sites[site.node].moved = site.moved

    # Invariants.

    def begun(self, site, lineup):
        quorum = self.quorum
        if site.protocol._roster.quorum is None:
            quorum = len(self.lists[site.node] & {*range(len(site.protocol.own.register))}) // 2 + 1
            quorum = min(quorum, self.size // 2 + 1)  # a key that is new counts from now on
        assert len(lineup.members) >= quorum, "fewer than a quorum train"
        assert not any(self.closed >= {*pair} for pair in lineup.pairs), "a link cannot be made"
        listed = site.protocol.listing
        assert not self.has_keys or all(key_of(n) in listed for n in lineup.members), (
            "it is unlisted"
        )
        if len(lineup.register) > max(self.size, len(self.register)):
            assert all(self.size in self.lists[n] for n in lineup.members), "not all admit it"
        self.register = max(self.register, lineup.register, key=len)
        self.registers[site.node] = lineup.register
        offered = self.offered[lineup.id]
        assert set(offered) == set(lineup.members), "a member is in another lineup"
        is_first = lineup.id not in self.starts
        first = self.starts.setdefault(lineup.id, (lineup.members, site.model))
        assert first == (lineup.members, site.model), "a lineup has two sets of members, or states"
        measure = 1 if self.is_majority else 2  # steps, or work
        assert site.model[measure] == max(m[measure] for m in offered.values()), (
            "more is dropped for less"
        )
        if self.is_majority and not self.forgets:
            assert site.model[1] >= self.floors[lineup.id], "work is lost under a majority"
        self.seen["lineups"] += is_first
        self.seen["lineups with closed sites"] += is_first and len(self.closed & {*offered}) > 1
        self.seen["improvised lineups"] += is_first and lineup.is_improvised

    def stepped(self, site, is_whole):
        """A step is committed once all members of its lineup have taken it."""
        lineup, step = site.lineup, site.model[1]
        self.steppers[lineup.id, step].add(site.node)
        if is_whole and len(self.steppers[lineup.id, step]) == len(lineup.members):
            self.committed = max(self.committed, step)
        if step % 4 == 1:
            self.disks[site.node] = site.model, site.run

    def failed(self, site, failure):
        """Only a lost disk or a split start can make a second run, whose sites are turned away."""
        is_foreign = "another run" in str(failure) and (self.forgets or not self.is_majority)
        # Until all lists agree, a site that starts may be turned away, and a newcomer expelled.
        is_edited = self.seen["add"] or self.seen["expel"]
        may_go = site.node not in self.wanted or site.node == self.size or not site.lineup
        is_unlisted = is_edited and may_go and "peers file" in str(failure)
        assert isinstance(failure, NoQuorum) or is_foreign or is_unlisted, failure
        self.seen["without quorum" if isinstance(failure, NoQuorum) else "of another run"] += 1
        site.moved = self.now
        if is_foreign:
            site.model, self.disks[site.node] = (None, 0, 0), None


def play(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += World(seed).play()
        except AssertionError as error:
            raise AssertionError(f"history {seed}: {error}") from error
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    print(dict(play(range(options.first, options.first + options.histories))))
