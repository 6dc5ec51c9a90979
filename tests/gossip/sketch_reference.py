"""Summed sketches from the equations in docs/slow-links.md, for the mean gradient and unrounded."""

import numpy as np


class Sketched:
    """`ranks` has each tensor's, or 0 where it is exact."""

    def __init__(self, shapes, ranks, delay=0, fades=False):
        self.shapes, self.ranks, self.delay = shapes, ranks, delay
        self.unsent = [np.zeros((shape[0], np.prod(shape[1:], dtype=int))) for shape in shapes]
        self.sums, self.results, self.excesses = [], [], []
        self.lasting = {}
        self.fades, self.moments, self.has_faded = fades, np.zeros((len(shapes), 2)), False

    def __call__(self, gradients):
        turn, slots = len(self.sums), self.delay + 1
        side, sums, results, excesses = turn // slots % 2, [], [], np.zeros(len(self.ranks))
        noise = iter(np.random.PCG64(turn).random_raw(10_000).view(np.int8) + 0.5)
        for index, (u, g, rank) in enumerate(zip(self.unsent, gradients, self.ranks, strict=True)):
            u += g.reshape(u.shape)
            p, sent = None, u.copy()
            if rank:
                seen = u.T if side else u
                q = np.fromiter(noise, float, rank * seen.shape[1]).reshape(rank, -1).T / 74
                if turn >= slots and (last := self.sums[turn - slots][index]).any():
                    stirred = last + 1e-3 * np.sqrt(np.mean(last**2)) * q
                    q = self.projector(stirred, (index, turn % slots, side)) @ q
                q = q @ np.linalg.inv(np.linalg.cholesky(q.T @ q)).T
                p = seen @ q
                sent = q @ p.T if side else p @ q.T
                if turn >= slots:
                    before = self.results[turn - slots][index].reshape(u.shape)
                    excesses[index] = excess(
                        q @ q.T @ before if side else before @ q @ q.T, u, rank
                    )
            u -= sent
            sums.append(p)
            results.append(sent.reshape(g.shape))
        self.sums.append(sums)
        self.results.append(results)
        self.excesses.append(excesses)
        if self.fades and turn >= self.delay:
            self.fade(self.excesses[turn - self.delay])
        return self.results[turn - self.delay] if turn >= self.delay else [0 * g for g in gradients]

    def projector(self, p, key):
        rank = p.shape[1]
        recent = np.hstack([0.95 * self.lasting.get(key, p[:, :0]), p])
        steep, sizes = (each[..., : rank // 4] for each in np.linalg.svd(recent, False)[:2])
        self.lasting[key] = steep * sizes
        rest = np.linalg.svd(p - steep @ steep.T @ p, False)[0][:, : rank - rank // 4]
        return steep @ steep.T + rest @ rest.T

    def fade(self, excesses):
        for u, moments, e in zip(self.unsent, self.moments, excesses, strict=True):
            mean, square = moments[:] = 0.9 * moments + 0.1 * np.array([e, e * e])
            share = np.clip(3 * (mean - 2 * np.sqrt((square - mean**2) / 19)), 0, 1)
            u *= 1 - share
            self.has_faded |= share > 0


def excess(sent, found, rank):
    left, sizes, right = np.linalg.svd(sent, full_matrices=False)
    weak = (left * sizes)[:, rank // 2 : rank] @ right[rank // 2 : rank]
    return np.clip(-np.sum(weak * found) / np.sum(weak**2), -1, 1)
