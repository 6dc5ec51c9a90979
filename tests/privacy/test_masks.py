"""Masked sums equal plain ones, and their terms say nothing."""

import math

import numpy as np
import pytest
import torch
from commands import TOY, assert_same_run, model, train

from dminimax.comm.integers import total_of
from dminimax.comm.masks import MaskKey, Masks


def masks_of(seats):
    keys = [MaskKey() for _ in range(seats)]
    return [Masks(key, [each.public for each in keys], "test") for key in keys]


@pytest.mark.parametrize("seats", [2, 5, 40])
def test_masks_cancel_in_the_whole_sum_alone_and_are_never_used_twice(seats):
    masks = masks_of(seats)
    first, second = ([own.next(0)(np.full(70_000, 3)) for own in masks] for _ in range(2))
    assert (sum(first) == 3 * seats).all() and (sum(second) == 3 * seats).all()
    for seen in (first[0], sum(first[1:]), first[0] - second[0]):
        assert np.unpackbits(seen.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)


def summed(terms):
    """Each seat's sums depend on the totals before, so all are replayed until none is left."""
    totals = []

    class Unknown(Exception):
        pass

    while True:
        given = []
        for term in terms:
            known = iter(totals)

            def add_up(words, known=known, given=given):
                if (total := next(known, None)) is None:
                    given.append(words.copy())
                    raise Unknown
                return total.copy()

            try:
                return total_of(term, add_up)
            except Unknown:
                continue
        totals.append(sum(given))


def test_a_short_sum_is_exact_at_any_scale():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(4, 500)) * 10.0 ** rng.integers(-35, 80, 500)
    terms[:2, 0], terms[:, 1:5] = (1e30, -1e30), 0
    terms[0, 1:5], terms[1, 4] = (np.inf, -np.inf, np.nan, np.inf), -np.inf
    expected = [math.fsum(c) if np.isfinite(c).all() else sum(c.tolist()) for c in terms.T]
    np.testing.assert_allclose(summed(torch.from_numpy(terms)), expected, rtol=1e-15)


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 30), (torch.float64, 62)])
def test_a_long_sum_is_within_the_stated_rounding(dtype, bits):
    scales = 10.0 ** torch.arange(-20, 4, 3).repeat_interleave(1024)
    terms = (torch.randn(3, len(scales), generator=torch.Generator().manual_seed(0)) * scales).to(
        dtype
    )
    terms[0, 5], terms[1, 1500] = -torch.inf, torch.finfo(torch.float32).min
    exact, found = terms.double().sum(0), summed(terms).double()
    bounds = terms.double().abs().view(3, -1, 1024).amax(2).sum(0).repeat_interleave(1024)
    bounds[:2048] = 0  # a block with a wild value is summed in full
    allowed = 3 * bounds * 2.0**-bits + 2 * torch.finfo(dtype).eps * terms.double().abs().sum(0)
    assert ((found == exact) | ((found - exact).abs() <= allowed)).all()


def test_a_run_over_slow_links_is_the_same_without_masks(tmp_path):
    for masks in ("true", "false"):
        words = (*TOY, "links=slow", "network.delay=1", "procs=3", f"privacy.masks={masks}")
        train(tmp_path, *words, f"out={masks}").succeeded()
    assert_same_run(tmp_path / "true", tmp_path / "false", 1e-12)
    assert model(tmp_path / "true")
