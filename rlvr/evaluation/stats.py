"""Intervals and tests for two arms measured on the same items."""

import math
from collections.abc import Hashable, Mapping, Sequence
from statistics import NormalDist, fmean, stdev
from typing import TypeVar

from rlvr.types import Estimate

Z = NormalDist().inv_cdf(0.975)
Item = TypeVar("Item", bound=Hashable)


def compare(a: Mapping[Item, float], b: Mapping[Item, float]) -> Estimate:
    """What `b` gains over `a`, on the items that both have. Scores are True or False, or else numbers."""
    pairs = [(a[item], b[item]) for item in a if item in b]
    if all(isinstance(score, bool) for pair in pairs for score in pair):
        return from_counts(len(pairs), pairs.count((False, True)), pairs.count((True, False)))
    # One imagined item that gains all and one that loses all widen the interval, as Bonett and Price (2012)
    # do for yes-or-no scores, so that items which all agree do not claim certainty.
    gains = [after - before for before, after in pairs]
    most = max(1.0, *map(max, pairs)) - min(0.0, *map(min, pairs))
    gain, (low, high) = fmean(gains), mean_interval([*gains, most, -most]) or (-most, most)
    return Estimate(len(gains), gain, (max(-most, min(low, gain)), min(most, max(high, gain))))


def from_counts(n: int, fixed: int, broken: int) -> Estimate:
    """Right-or-wrong outcomes, with McNemar's exact test and Tango's score interval (Statistics in Medicine 17, 1998).

    Unlike a Wald or bootstrap interval, this one does not shrink to a point when the arms never disagree.
    """
    from scipy.special import bdtr

    p_value = min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)))
    interval = -_upper_bound(n, broken, fixed), _upper_bound(n, fixed, broken)
    return Estimate(n, (fixed - broken) / n, interval, p_value, fixed, broken)


def detectable(lift: Estimate) -> float:
    """The smallest lift that this many items, disagreeing this often, would reveal four times in five.

    The normal approximation, with a floor: the exact test needs six disagreements on one side,
    and six or more turn up four times in five when eight are expected.
    """
    spread = math.sqrt(lift.fixed + lift.broken)
    return min(1.0, max(8, (Z + NormalDist().inv_cdf(0.8)) * spread) / lift.n)


def _upper_bound(n: int, fixed: int, broken: int) -> float:
    from scipy.optimize import brentq

    def beyond(lift: float) -> float:
        b = (2 * n - fixed + broken) * lift - fixed - broken
        breaks = (math.sqrt(max(0, b * b + 8 * n * broken * lift * (1 - lift))) - b) / (4 * n)
        return n * lift - (fixed - broken) - Z * math.sqrt(max(0, n * (2 * breaks + lift * (1 - lift))))

    return 1.0 if fixed == n else float(brentq(beyond, (fixed - broken) / n + 1e-9, 1))


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for a mean, or None for a single value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half
