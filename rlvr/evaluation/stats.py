"""Intervals and tests for two arms measured on the same items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

from rlvr.files import Json

Z = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float]


@dataclass(frozen=True)
class Lift:
    """Right-or-wrong outcomes, paired. Only the items on which the arms disagree carry information."""

    n: int
    fixed: int
    broken: int

    @classmethod
    def between(cls, base: Sequence[bool], tuned: Sequence[bool]) -> "Lift":
        pairs = list(zip(base, tuned, strict=True))
        return cls(len(pairs), pairs.count((False, True)), pairs.count((True, False)))

    @property
    def value(self) -> float:
        return (self.fixed - self.broken) / self.n

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        from scipy.special import bdtr

        return min(1.0, 2 * float(bdtr(min(self.fixed, self.broken), self.fixed + self.broken, 0.5)))

    @property
    def interval(self) -> Interval:
        """The 95% score interval of Tango (Statistics in Medicine 17, 1998).

        Unlike a Wald or bootstrap interval, it does not shrink to a point when the arms never disagree.
        """
        return -Lift(self.n, self.broken, self.fixed)._upper(), self._upper()

    @property
    def detectable(self) -> float:
        """The smallest lift that this many items, disagreeing this often, would reveal four times in five.

        The normal approximation, with a floor: the exact test needs six disagreements on one side,
        and six or more turn up four times in five when eight are expected.
        """
        spread = math.sqrt(self.fixed + self.broken)
        return min(1.0, max(8, (Z + NormalDist().inv_cdf(0.8)) * spread) / self.n)

    @property
    def record(self) -> Json:
        counts = {"fixed": self.fixed, "broken": self.broken}
        return {"lift": self.value, "lift_ci": list(self.interval), "p_value": self.p_value, **counts}

    def _upper(self) -> float:
        from scipy.optimize import brentq

        n, fixed, broken = self.n, self.fixed, self.broken

        def beyond(lift: float) -> float:
            b = (2 * n - fixed + broken) * lift - fixed - broken
            breaks = (math.sqrt(max(0, b * b + 8 * n * broken * lift * (1 - lift))) - b) / (4 * n)
            return n * lift - (fixed - broken) - Z * math.sqrt(max(0, n * (2 * breaks + lift * (1 - lift))))

        return 1.0 if fixed == n else float(brentq(beyond, self.value + 1e-9, 1))


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for a mean, or None for a single value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def paired_rates(base: Sequence[float], tuned: Sequence[float]) -> Json:
    """The mean gain in per-item scores between 0 and 1, with its 95% interval.

    One imagined item that gains all and one that loses all widen the interval, as Bonett and Price (2012)
    do for yes-or-no scores, so that items which all agree do not claim certainty.
    """
    gains = [after - before for before, after in zip(base, tuned, strict=True)]
    low, high = mean_interval([*gains, 1.0, -1.0]) or (-1.0, 1.0)
    return {
        "lift": fmean(gains),
        "lift_ci": [max(-1.0, min(low, fmean(gains))), min(1.0, max(high, fmean(gains)))],
    }
