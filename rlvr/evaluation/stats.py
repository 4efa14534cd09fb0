"""Intervals and tests for two arms measured on the same items, and for one arm alone."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import NormalDist, fmean, stdev
from typing import TypeVar

from rlvr.types import Estimate

Item = TypeVar("Item", bound=Hashable)


def compare(
    a: Mapping[Item, float], b: Mapping[Item, float], clusters: Mapping[Item, str] | None = None, family: int = 1
) -> Estimate:
    """What `b` gains over `a`, on the items that both have. Scores are True or False, or else numbers.

    Items in the same cluster are not independent, and an item that is in none stands alone.
    In a `family` of several comparisons, all the intervals hold together 95% of the time. The correction is
    Bonferroni's, since Holm's gives no intervals that both agree with its tests and bound the lift.
    """
    pairs = {item: (a[item], b[item]) for item in a if item in b}
    groups = _grouped({item: after - before for item, (before, after) in pairs.items()}, clusters)
    gains, scores = [*chain(*groups)], [*chain(*pairs.values())]
    most = max(1.0, *scores) - min(0.0, *scores)
    effect = _design_effect(groups, most)
    if all(isinstance(score, bool) for score in scores):
        estimate = from_counts(len(gains), gains.count(1), gains.count(-1), effect, family)
    else:
        estimate = _from_scores(gains, most, effect, len(groups), family)
    return replace(estimate, clusters=len(groups)) if len(groups) < len(gains) else estimate


def from_counts(n: int, fixed: int, broken: int, effect: float = 1.0, family: int = 1) -> Estimate:
    """Right-or-wrong outcomes, with McNemar's exact test and Tango's score interval (Statistics in Medicine 17, 1998).

    Unlike a Wald or bootstrap interval, this one does not shrink to a point when the arms never disagree. On few
    disagreements it is less strict than the test, so it is stretched to zero wherever the test cannot rule zero out.
    Under a design `effect`, that many items count as one.
    """
    from scipy.special import betainc

    size, up, down = n / effect, fixed / effect, broken / effect
    p_value = min(1.0, 2 * family * float(betainc(max(up, down), min(up, down) + 1, 0.5))) if fixed != broken else 1.0
    z = NormalDist().inv_cdf(1 - 0.025 / family)
    low, high = -_upper_bound(size, down, up, z), _upper_bound(size, up, down, z)
    if p_value < 0.05 and low <= 0 <= high:  # Far out in the tail the test is less strict, so use the score test's p.
        p_value = min(1.0, family * math.erfc(abs(up - down) / math.sqrt(2 * (up + down))))
    interval = (low, high) if p_value < 0.05 else (min(low, 0.0), max(high, 0.0))
    return Estimate(n, (fixed - broken) / n, interval, p_value, fixed, broken)


def rate_interval(
    right: Mapping[Item, bool], clusters: Mapping[Item, str] | None = None, family: int = 1
) -> tuple[float, float]:
    """Wilson's 95% interval (1927) for one arm's share of right answers, under the clusters' design effect."""
    groups, rate = _grouped(right, clusters), fmean(right.values())
    n, z = len(right) / _design_effect(groups, 1.0), NormalDist().inv_cdf(1 - 0.025 / family)
    middle, half = n * rate + z**2 / 2, z * math.sqrt(n * rate * (1 - rate) + z**2 / 4)
    low, high = (middle - half) / (n + z**2), (middle + half) / (n + z**2)
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def detectable(lift: Estimate) -> float:
    """The smallest lift that this many items, disagreeing this often, would reveal four times in five.

    This is the normal approximation, with a floor: the exact test needs six disagreements on one side,
    and six or more turn up four times in five when eight are expected.
    """
    n = lift.clusters or lift.n  # To be safe, count each cluster as one item.
    spread = math.sqrt((lift.fixed + lift.broken) * n / lift.n)
    return min(1.0, max(8, (NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)) * spread) / n)


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for a mean, or None for a single value."""
    if len(values) < 2:
        return None
    half = _t_times_stdev(values, len(values) - 1) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def _grouped(values: Mapping[Item, float], clusters: Mapping[Item, str] | None) -> list[list[float]]:
    groups: dict[Hashable, list[float]] = defaultdict(list)
    for item, value in values.items():
        groups[clusters[item] if clusters and item in clusters else (item,)].append(value)
    return list(groups.values())


def _from_scores(gains: Sequence[float], most: float, effect: float, independent: int, family: int) -> Estimate:
    """Student's interval, with one imaginary item that gains the `most` possible and one that loses it.

    Bonett and Price (2012) add those for yes-or-no scores, so that items which all agree do not claim certainty.
    """
    padded, gain = [*gains, most, -most], fmean(gains)
    half = _t_times_stdev(padded, independent + 1, family) * math.sqrt(effect / len(padded))
    low, high = fmean(padded) - half, fmean(padded) + half
    return Estimate(len(gains), gain, (max(-most, min(low, gain)), min(most, max(high, gain))))


def _design_effect(groups: Sequence[Sequence[float]], most: float) -> float:
    """How many items count as one: the variance of the mean by cluster, over that by item.

    Two imaginary clusters whose items all change together are added, so that a few changes cannot seem independent.
    """
    n = sum(map(len, groups))
    if n == len(groups):
        return 1.0
    mean, size = sum(map(sum, groups)) / n, sum(len(group) ** 2 for group in groups) / n
    by_cluster = sum((sum(group) - mean * len(group)) ** 2 for group in groups) + 2 * (size * most) ** 2
    by_item = sum((gain - mean) ** 2 for group in groups for gain in group) + 2 * size * most**2
    return max(1.0, by_cluster / by_item)


def _upper_bound(n: float, fixed: float, broken: float, z: float) -> float:
    """The upper end of Tango's interval."""
    from scipy.optimize import brentq

    def beyond(lift: float) -> float:
        b = (2 * n - fixed + broken) * lift - fixed - broken
        breaks = (math.sqrt(max(0, b * b + 8 * n * broken * lift * (1 - lift))) - b) / (4 * n)
        return n * lift - (fixed - broken) - z * math.sqrt(max(0, n * (2 * breaks + lift * (1 - lift))))

    return 1.0 if fixed == n else float(brentq(beyond, (fixed - broken) / n + 1e-9, 1))


def _t_times_stdev(values: Sequence[float], degrees: int, family: int = 1) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - 0.025 / family)) * stdev(values)
