"""Which parts of a sum cross which links, in which hop.

A sum is cut into a share for each seat. A share's terms are added up along the shortest ways to
its seat, and its total goes back the same ways. So no seat is special, and on average each sends
under twice the sum's size, however many there are. A link is used in both directions.
"""

from typing import NamedTuple

import numpy as np

_MOST_WORDS_WHOLE = 19_000  # that a seat sends to halve the hops: 12 ms at 100 Mbit/s

Shares = list[tuple[int, np.ndarray]]
"""For each of some neighbours, the seats whose shares cross the link."""


class Hop(NamedTuple):
    sends: Shares
    receives: Shares


class Route(NamedTuple):
    """As one seat sees it. The first half of the hops lead inwards, and the others back."""

    seat: int
    seats: int
    hops: list[Hop]

    def of_sum(self, words: int, *, are_floats: bool = False) -> tuple[list[Hop], int]:
        """The hops that a sum of this size takes, and the size of a share. If floats were sent
        whole, each seat would add them up in an order of its own."""
        if self.seats <= 2 or (is_sent_whole(words, self.seats) and not are_floats):
            return self.hops[: len(self.hops) // 2], words
        return self.hops, -(-words // self.seats)


def is_sent_whole(words: int, seats: int) -> bool:
    """Each seat's share is then the whole sum, so nothing has to go back."""
    return seats <= 2 or (seats - 1) * words <= _MOST_WORDS_WHOLE


def mean_bytes_sent(words: int, seats: int) -> float:
    return 8 * (seats - 1) * (words if is_sent_whole(words, seats) else 2 * -(-words // seats))


def route_over(pairs: np.ndarray, seat: int, ranks: int = 1) -> Route:
    """`pairs` has a row for each link of a connected graph on the seats from 0 up. The hops name
    a neighbour by its first rank, given that each seat has so many `ranks`."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import shortest_path

    seats = int(pairs.max()) + 1
    linked = coo_matrix((np.ones(len(pairs), bool), tuple(pairs.T)), (seats, seats)).toarray()
    linked |= linked.T
    distances = shortest_path(linked, unweighted=True).astype(np.int32)

    def next_seats(start: int) -> np.ndarray:
        """Ties go round the circle, which loads all seats of a ring or its like equally."""
        around = np.roll(np.arange(seats), -start)
        choices = around[linked[start, around] | (around == start)]
        return choices[distances[choices].argmin(0)]

    parents, own, farthest = next_seats(seat), distances[seat], int(distances.max())
    neighbours = np.flatnonzero(distances[seat] == 1).tolist()
    upwards = {each: parents == each for each in neighbours}
    downwards = {each: next_seats(each) == seat for each in neighbours}

    def shares(ways: dict[int, np.ndarray], distance: int) -> Shares:
        found = {each: np.flatnonzero(way & (own == distance)) for each, way in ways.items()}
        return [(each * ranks, roots) for each, roots in found.items() if len(roots)]

    inwards = [Hop(shares(upwards, d), shares(downwards, d - 1)) for d in range(farthest, 0, -1)]
    return Route(seat, seats, [*inwards, *(Hop(*hop[::-1]) for hop in reversed(inwards))])
