"""The page's charts. One whose data is missing is left out.

Positions are percentages of the plot, so that a chart fits any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

from rlvr.reporting.page.run_report import RunReport
from rlvr.reporting.wording import lift_parts
from rlvr.runs.figures import Evaluation, Lift, PassAtK, Recipe, arms_in
from rlvr.runs.records import REWARD, rewards_in
from rlvr.types import Json

Label = Callable[[float], str]
RUN_COLOURS = ("tuned", "amber", "teal", "pink", "olive", "base")
RATE, NUMBER = "{:.0%}", "{:,g}"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]
    label: Label

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def round_axis(values: Iterable[float], label: Label, least_step: float = 0.01) -> Axis:
    """From a round number to a round number, taking in zero and every value."""
    values = [0.0, *values]
    low, high = min(values), max(values)
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(first + 1, math.ceil(high / step - 1e-9))
    return Axis(first * step, last * step, [index * step for index in range(first, last + 1)], label)


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    """A class of the style sheet."""
    points: Sequence[tuple[float, float]]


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


def lift_axis(bars: Sequence[Lift]) -> Axis:
    values = [value for bar in bars for value in (bar["lift"], *bar.get("lift_ci", ()))]
    return round_axis(values, lambda value: f"{value * 100:+.0f}" if value else "0")


def training(run: RunReport) -> Iterator[Lines]:
    line = partial(_series, run)
    yield from _by_step("Reward", "The weighted total, as a mean over each step's rollouts.", line("reward"))
    accuracy = line("correct", "training rollouts", "base"), line("validation")
    yield from _by_step("Accuracy", "Rollouts are sampled; validation is greedy.", *accuracy, label=RATE)
    if any(row["score"] != row["correct"] for row in run.history if "score" in row):
        yield from _by_step("Score", "The verifier's mean, with part credit.", line("score"))
    for name in dict.fromkeys(name for row in run.history for name in rewards_in(row)):  # their scales differ
        yield from _by_step(f"Reward: {name}", "Its mean, before its weight.", line(REWARD + name, name, "teal"))
    yield from _by_step("Completion length", "Mean tokens in a rollout.", line("length", "tokens"), least_step=1)
    yield from _by_step("Turns", "Mean replies from the model in an episode.", line("turns"))
    use = line("called_tool", "episodes that called a tool"), line("failed_calls", "calls that failed", "amber")
    yield from _by_step("Tools", "In each step's rollouts.", *use, label=RATE)
    seconds = [
        line("seconds", "whole step", "base"),
        line("rollout_seconds", "rollouts"),
        line("reward_seconds", "rewards", "teal"),
        line("backward_seconds", "backward pass", "amber"),
    ]
    yield from _by_step("Time", "Seconds in each step, without validation.", *seconds)


def validation(runs: Sequence[RunReport]) -> list[Lines]:
    series = [_series(run, "validation", run.name, colour) for run, colour in zip(runs, cycle(RUN_COLOURS))]
    return _by_step("Validation accuracy", "Each run on its own validation split.", *series, label=RATE)


def split(result: Evaluation) -> list[Json]:
    return [{"name": label.capitalize(), "lift": part} for label, part in lift_parts(result).items()]


def seeds(recipe: Recipe) -> list[Json]:
    named = {f"Seed {each['seed']}": each for each in recipe["seeds"]} | {"The recipe": recipe}
    return [{**each, "name": name} for name, each in named.items()]


def pass_at_k(result: PassAtK) -> Lines:
    curves = {arm: sorted((int(k), rate) for k, rate in result[arm]["pass_at_k"].items()) for arm in arms_in(result)}
    caption = f"{result['n']:,} problems, {result['draws']} draws each at temperature {result['temperature']:g}."
    if data := result["options"].get("data"):
        caption = f"{data}: {caption}"
    if "tuned" in result:
        caption += " Curves that meet suggest sharpening, not new ability."
    x = round_axis((k for k, _ in curves["base"]), "{:,.0f}".format, least_step=1)
    y = round_axis((rate for curve in curves.values() for _, rate in curve), RATE.format)
    return Lines("pass@k", caption, "k", x, y, [Series(arm, arm, curve) for arm, curve in curves.items()])


def _series(run: RunReport, key: str, name: str = "", colour: str = "tuned") -> Series:
    points: list[tuple[int, Any]] = [(row["step"], row.get(key)) for row in run.history]
    finite = [(step, value) for step, value in points if value is not None and math.isfinite(value)]
    return Series(name or key, colour, finite)


def _by_step(title: str, caption: str, *series: Series, label: str = NUMBER, least_step: float = 0.01) -> list[Lines]:
    drawn = [one for one in series if one.points]
    if not drawn:
        return []
    steps, values = zip(*(point for one in drawn for point in one.points), strict=True)
    ticks = [tick for tick in round_axis(steps, str, 1).ticks if tick <= max(steps)]  # no room after the last step
    x = Axis(0, max(*steps, 1), ticks, "{:,.0f}".format)
    return [Lines(title, caption, "step", x, round_axis(values, label.format, least_step), drawn)]
