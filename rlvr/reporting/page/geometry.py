"""Where a chart's marks go, as percentages of its plot: it fits any width while its text keeps its size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rlvr.runs.figures import Lift

Label = Callable[[float], str]
MOST_DOTS = 16
"""A series with more points than this is drawn as a bare line."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]
    label: Label
    logarithmic: bool = False

    def at(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        length = scale(self.high) - scale(self.low)
        return round(100 * (scale(value) - scale(self.low)) / length, 2) if length else 50.0


def round_axis(values: Iterable[float], label: Label, least_step: float = 0.01) -> Axis:
    """From a round number to a round number, taking in zero and every value."""
    low, high = min(span := [0.0, *values]), max(span)
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(first + 1, math.ceil(high / step - 1e-9))
    return Axis(first * step, last * step, [index * step for index in range(first, last + 1)], label)


def step_axis(last: int) -> Axis:
    """Round ticks, but no empty room after the last step."""
    ticks = round_axis([last], str, 1).ticks
    return Axis(0, max(last, 1), [tick for tick in ticks if tick <= last], "{:,.0f}".format)


def doubling_axis(counts: Sequence[float]) -> Axis:
    """For k in pass@k. A tick that would crowd the one before it is left out."""
    ticks: list[float] = []
    axis = Axis(min(counts), max(counts), ticks, "{:.0f}".format, logarithmic=True)
    for count in sorted(counts):
        if not ticks or axis.at(count) - axis.at(ticks[-1]) >= 9:
            ticks.append(count)
    return axis


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    """A class of the style sheet."""
    points: Sequence[tuple[float, float]]

    @property
    def dotted(self) -> bool:
        return len(self.points) <= MOST_DOTS


@dataclass(frozen=True)
class Lines:
    title: str
    caption: str
    x_title: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def path(self, series: Series) -> str:
        return " ".join(f"{self.x.at(x)},{100 - self.y.at(y):.2f}" for x, y in series.points)


class Bar(Lift):
    """Drawn from zero, or as a point where it has an interval."""

    name: str


def lift_axis(bars: Sequence[Bar]) -> Axis:
    values = [value for bar in bars for value in (bar["lift"], *bar.get("lift_ci", ()))]
    return round_axis(values, lambda value: f"{value * 100:+.0f}" if value else "0")
