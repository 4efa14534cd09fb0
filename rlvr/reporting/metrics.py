"""How numbers are written, and the metrics of each kind of result as rows that any view can lay out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlvr.runs.figures import ChoiceResult, Evaluation, Lift, PassAtK, Perplexity, Recipe, SetLift, arms_in, estimate_of
from rlvr.types import Estimate


def percent(rate: float) -> str:
    return f"{rate:.1%}"


def points(change: float) -> str:
    return f"{change * 100:+z.1f} pts"


def interval(bounds: Sequence[float]) -> str:
    return f"{bounds[0] * 100:+z.1f} to {points(bounds[1])}"


def with_interval(lift: Lift) -> str:
    return f"{points(lift['lift'])} ({interval(lift['lift_ci'])})"


def lift_text(lift: Estimate) -> str:
    return f"{points(lift.value)} ({interval(lift.ci).removesuffix(' pts')})"


def between(rates: Sequence[float]) -> str:
    return f"{percent(rates[0])} to {percent(rates[1])}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def tone(gain: Estimate) -> str:
    """The colour of a change: `good` or `bad` only if it is too large to be chance."""
    if not gain.significant:
        return ""
    return "good" if gain.value > 0 else "bad"


def reading(gain: Estimate) -> str:
    if gain.rests_on_errors:
        return "may come from the verifier's errors"
    return "too large to be chance" if gain.significant else "may be noise"


@dataclass(frozen=True)
class Metric:
    name: str
    values: list[str]
    """The base's, and then the tuned model's if there is one. The other fields describe the change between them."""
    change: str = ""
    interval: str = ""
    tone: str = ""
    reading: str = ""

    @property
    def row(self) -> list[str]:
        return [self.name, *self.values]


def rate(name: str, result: Mapping[str, Any], *keys: str, lift: Lift | None = None) -> Metric:
    """The rate that each arm of the `result` holds under these nested `keys`."""
    rates = [result[arm] for arm in arms_in(result)]
    for key in keys:
        rates = [each[key] for each in rates]
    values = list(map(percent, rates))
    if not lift or "lift" not in lift:
        return Metric(name, values)
    gain = estimate_of(lift)
    return Metric(name, values, points(gain.value), interval(gain.ci), tone(gain), reading(gain))


def pass_at_1(result: Lift, name: str = "pass@1") -> Metric:
    return rate(name, result, "pass_at_1", lift=result)


def of_reply_forms(result: Evaluation) -> list[Metric]:
    """How often the replies were in tags, cut off or without an answer, and how they used any tools."""
    found = [rate("right, in tags", result, "tags_only")] if result["format"] == "tags" else []
    found.append(rate("cut off", result, "cut_off"))
    if "finished" not in result.get("split", ()):  # with that part, the verifier does not say what an answer was
        found.append(rate("no usable answer", result, "no_answer"))
    if "called_tool" in result["base"]:
        found += [rate("called a tool", result, "called_tool"), rate("calls that failed", result, "failed_calls")]
    return found


def of_score(result: SetLift, name: str = "mean score") -> list[Metric]:
    """Empty without part credit, where it would repeat pass@1. A score has any scale, so it is no percentage."""
    arms = [result[arm] for arm in arms_in(result)]
    values = [f"{arm['mean_score']:z.3f}" for arm in arms]
    if "score_lift" in result:
        return [of_gain(name, values, result["score_lift"])]
    return [Metric(name, values)] if any(arm["mean_score"] != arm["pass_at_1"] for arm in arms) else []


def of_gain(name: str, values: list[str], score_lift: Lift) -> Metric:
    gain = estimate_of(score_lift)
    bounds = "{:+z.3f} to {:+z.3f}".format(*gain.ci)
    return Metric(name, values, f"{gain.value:+z.3f}", bounds, tone(gain), reading(gain))


def of_parts(result: Evaluation) -> dict[str, list[Metric]]:
    """The tables that divide the problems, by title: into the sets of a mix, and by the values of a column."""
    tables: dict[str, list[Metric]] = {}
    for title, parts in ("set", result.get("sets", {})), (result.get("by_column", ""), result.get("by", {})):
        for name, part in parts.items():
            rows = tables.setdefault(f"{title} (problems)", [])
            rows += [pass_at_1(part, f"{name or 'empty'} ({part['n']:,})"), *of_score(part, f"{name}, mean score")]
    return tables


def of_stages(result: Evaluation) -> list[Metric]:
    """Each stage's pass@1 before and after it."""
    found, before = [], result["base"]["pass_at_1"]
    for stage in result.get("stages", []):
        arms = {"base": {"pass_at_1": before}, "tuned": stage}
        found.append(rate(stage["name"], arms, "pass_at_1", lift=stage))
        before = stage["pass_at_1"]
    return found


def of_seeds(recipe: Recipe) -> list[Metric]:
    return [pass_at_1(each, f"seed {each['seed']}") for each in recipe["seeds"]]


def of_passk(result: PassAtK, k: str) -> Metric:
    return rate(f"pass@{k}", result, "pass_at_k", k, lift=result.get("lift_at_k", {}).get(k))


def of_majority(result: PassAtK, name: str) -> list[Metric]:
    """Empty if answers cannot be counted as votes."""
    if any(result[arm]["majority"] is None for arm in arms_in(result)):
        return []
    return [rate(name, result, "majority", lift=result.get("majority_lift"))]


def of_choice(result: ChoiceResult) -> Metric:
    return rate(f"accuracy, {result['shots']}-shot", result, "accuracy", lift=result)


def of_perplexity(result: Perplexity) -> list[Metric]:
    arms = [result[arm] for arm in arms_in(result)]
    metric = Metric("perplexity", [f"{arm['perplexity']:,.2f}" for arm in arms])
    if "ratio" in result:
        metric = replace(metric, change=f"×{result['ratio']:.3f}")
    if bounds := result.get("ratio_ci"):
        low, high = bounds
        fall = Estimate(result["tokens"], 1 - result["ratio"], (1 - high, 1 - low))
        metric = replace(metric, interval=f"×{low:.3f} to ×{high:.3f}", tone=tone(fall))
    return [metric, Metric("bits per byte", [f"{arm['bits_per_byte']:.3f}" for arm in arms])]
