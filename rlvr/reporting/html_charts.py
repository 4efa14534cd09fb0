"""Which charts the page shows. One whose data is missing is left out."""

import math
from collections.abc import Sequence

from rlvr.files import Json
from rlvr.reporting.charts import Axis, Bar, Bars, Lines, Series, doubling_axis, round_axis, step_axis
from rlvr.reporting.html_findings import Findings
from rlvr.reporting.lift import PARTS

RUN_COLOURS = ("tuned", "amber", "teal", "pink", "olive", "base")


def training_charts(history: Sequence[Json]) -> list[Lines]:
    reward = _series(history, "reward", "reward", "tuned")
    correct = _series(history, "correct", "training rollouts", "base")
    validation = _series(history, "validation", "validation", "tuned")
    length = _series(history, "length", "tokens", "tuned")
    charts = (
        _by_step("Reward", "The mean over each step's rollouts.", [reward], _numbers([reward], 0.01)),
        _by_step(
            "Accuracy",
            "Rollouts are sampled; validation is greedy.",
            [correct, validation],
            _rates([correct, validation]),
        ),
        _by_step("Completion length", "Mean tokens in a rollout.", [length], _numbers([length], 1)),
    )
    return [chart for chart in charts if chart]


def lift_chart(result: Json) -> Bars:
    return Bars("The lift and its 95% interval", "", [Bar("", result["lift"], result["lift_ci"])])


def split_chart(result: Json) -> Bars:
    return Bars(
        "Where the lift comes from",
        "The parts add up to the lift. Only the first is a change from one answer to another.",
        [Bar(label.capitalize(), result["split"][part]) for part, label in PARTS.items()],
    )


def pass_at_k_chart(result: Json) -> Lines:
    series = [
        Series(arm, arm, sorted((int(k), rate) for k, rate in result[arm]["pass_at_k"].items()))
        for arm in ("base", "tuned")
        if arm in result
    ]
    caption = f"{result['n']:,} problems, {result['draws']} draws each at temperature {result['temperature']:g}."
    if data := result["options"].get("data"):
        caption = f"{data}: {caption}"
    if len(series) > 1:
        caption += " Curves that meet suggest sharpening, not new ability."
    return Lines("pass@k", caption, "k", doubling_axis([k for k, _ in series[0].points]), _rates(series), series)


def comparison_chart(comparison: Json) -> Bars:
    bars = [Bar(run["name"], run["lift"], run["lift_ci"]) for run in comparison["runs"]]
    return Bars("Lift of each run", "Over its own base, with the paired 95% interval.", bars)


def validation_chart(runs: Sequence[Findings]) -> Lines | None:
    series = [
        _series(run.history, "validation", run.name, RUN_COLOURS[index % len(RUN_COLOURS)])
        for index, run in enumerate(runs)
    ]
    return _by_step("Validation accuracy", "Each run on its own validation split.", series, _rates(series))


def _series(history: Sequence[Json], key: str, name: str, colour: str) -> Series:
    points = [(row["step"], row[key]) for row in history if row.get(key) is not None]
    return Series(name, colour, [point for point in points if math.isfinite(point[1])])


def _by_step(title: str, caption: str, series: Sequence[Series], y: Axis) -> Lines | None:
    drawn = [one for one in series if one.points]
    if not drawn:
        return None
    last = max(step for one in drawn for step, _ in one.points)
    return Lines(title, caption, "step", step_axis(int(last)), y, drawn)


def _rates(series: Sequence[Series]) -> Axis:
    return round_axis((y for one in series for _, y in one.points), "{:.0%}".format, 0.01)


def _numbers(series: Sequence[Series], least_step: float) -> Axis:
    return round_axis((y for one in series for _, y in one.points), "{:,g}".format, least_step)
