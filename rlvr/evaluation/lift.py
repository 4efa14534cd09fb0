"""Greedy pass@1 of both arms as one row for each problem, and the figures that are computed from those rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from operator import eq, itemgetter
from statistics import fmean
from typing import Any, cast

from rlvr.data.selection import clusters_of
from rlvr.environments.tools import tool_use
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.stats import compare, detectable, rate_interval
from rlvr.model import Adapter, Decoding
from rlvr.rollout import rollout
from rlvr.runs import figures
from rlvr.runs.figures import ARMS, ArmName, Attempt, EvalRow, has_part_credit, lift_record
from rlvr.runs.problems import as_json
from rlvr.task import Task
from rlvr.types import Estimate, Json, Problem

PairedRows = Sequence[Mapping[str, Any]]
"""For each problem, each arm's attempt or list of attempts, and the problem's `cluster` if it has one."""


def attempt(
    weights: Weights,
    adapter: Adapter | None,
    task: Task,
    problems: Sequence[Problem],
    decoding: Decoding,
    seeds: Sequence[int] | None = None,
) -> list[Attempt]:
    """One arm's rollouts, scored by the task's verifier."""
    rollouts = rollout(weights.cached, task.arm(adapter), problems, decoding, seeds)
    return list(map(figures.attempt_record, rollouts, task.verifier(rollouts)))


def solve_greedily(
    weights: Weights, adapter: Adapter | None, task: Task, problems: Sequence[Problem], max_tokens: int
) -> dict[int, bool]:
    """Whether one arm solves each problem, by its index."""
    attempts = attempt(weights, adapter, task, problems, task.prompter.decoding(max_tokens))
    return {index: each["correct"] for index, each in enumerate(attempts)}


def evaluate_rows(weights: Weights, task: Task, problems: Sequence[Problem], max_tokens: int) -> list[EvalRow]:
    decoding = task.prompter.decoding(max_tokens)
    attempts = weights.by_arm(lambda adapter: attempt(weights, adapter, task, problems, decoding))
    return pair_attempts(task, problems, attempts["base"], attempts.get("tuned", []))


def pair_attempts(task: Task, problems: Sequence[Problem], base: list[Attempt], tuned: list[Attempt]) -> list[EvalRow]:
    clusters = clusters_of(problems, task.cluster_column)
    rows = []
    for index, problem in enumerate(problems):
        row: EvalRow = {
            **figures.asked_record(problem, clusters.get(index)),
            "row": as_json(problem.row),
            "prompt": task.prompter.text(problem),
            "flagged": None if task.seen is None else False,
            "base": base[index],
        }
        if tuned:
            row["tuned"] = tuned[index]
        rows.append(row)
    return rows


def summarise(rows: Sequence[EvalRow], knows_answers: bool = True, has_tools: bool = False) -> figures.Evaluation:
    """Every figure of an evaluation. `knows_answers` says whether the verifier reports the answer that it read."""
    found: figures.Evaluation = {**_set_figures(rows)}
    for arm in figures.arms_in(found) if has_tools else ():
        found[arm].update(tool_use([row[arm]["turns"] for row in rows]))  # type: ignore[typeddict-item]
    if sources := dict.fromkeys(row["source"] for row in rows if "source" in row):
        found["sets"] = {name: _set_figures([row for row in rows if row["source"] == name]) for name in sources}
    if "tuned" in rows[0]:
        lift = paired(rows)
        found["detectable"] = detectable(lift)
        found["identical"] = _identical(rows)
        found["split"] = split(rows, knows_answers)
        found["unflagged"] = lift_record(lift)
    return found


def by_value(rows: Sequence[EvalRow], values: Sequence[str]) -> dict[str, figures.SetLift]:
    """The figures of the rows that share each value, worst first. All their intervals hold together."""
    groups = defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        groups[value].append(row)
    found = {value: _set_figures(group, family=len(groups)) for value, group in groups.items()}
    return dict(sorted(found.items(), key=lambda item: (item[1].get("lift", 0), item[1]["base"]["pass_at_1"])))


def arm_figures(attempts: Sequence[Attempt], clusters: Mapping[int, str], family: int = 1) -> figures.EvalArm:
    right = {at: each["correct"] for at, each in enumerate(attempts)}
    return {
        "pass_at_1": fmean(right.values()),
        "pass_at_1_ci": list(rate_interval(right, clusters, family)),
        "mean_score": fmean(each["value"] for each in attempts),
        "tags_only": fmean(each["correct"] and each["tagged"] for each in attempts),
        "cut_off": fmean(each["finish"] == "length" for each in attempts),
        "no_answer": fmean(each["answer"] is None for each in attempts),
        "mean_tokens": fmean(each["tokens"] for each in attempts),
        "verifier_errors": sum(each["error"] is not None for each in attempts),
    }


def split(rows: Sequence[EvalRow], knows_answers: bool = True) -> dict[str, float]:
    """The lift, in parts that add up to it. Only a verifier that gives its answers can tell the last two apart."""
    gains = {"cut_off": 0, "no_answer": 0, "value": 0}
    for row in rows:
        gains[_part(row)] += row["tuned"]["correct"] - row["base"]["correct"]
    if not knows_answers:
        gains["finished"] = gains.pop("no_answer") + gains.pop("value")
    return {part: gain / len(rows) for part, gain in gains.items()}


def solved(rows: PairedRows, arm: ArmName) -> dict[int, bool]:
    return {index: row[arm]["correct"] for index, row in enumerate(rows)}


def clusters_in(rows: PairedRows) -> dict[int, str]:
    return {index: row["cluster"] for index, row in enumerate(rows) if "cluster" in row}


def rows_by_problem(by_arm: Mapping[ArmName, Sequence[Any]], clusters: Mapping[int, str]) -> list[Json]:
    """Turn each arm's list, which has one item for each problem, into rows for `paired`."""
    rows: list[Json] = [dict(zip(by_arm, items, strict=True)) for items in zip(*by_arm.values(), strict=True)]
    for index, cluster in clusters.items():
        rows[index]["cluster"] = cluster
    return rows


def paired(rows: PairedRows, score: Callable[[Any], float] = itemgetter("correct"), family: int = 1) -> Estimate:
    """What the tuned arm gains over the base in `score`, as one of a `family` of comparisons."""

    def estimate(rows: PairedRows) -> Estimate:
        base, tuned = ({index: score(row[arm]) for index, row in enumerate(rows)} for arm in ARMS)
        return compare(base, tuned, clusters_in(rows), family)

    return allow_for_errors(estimate, rows)


def every_pair(compared: Sequence[Json], bar: float | None = None, knows_answers: bool = True) -> list[Json]:
    """Compare each arm with each one before it, corrected for the number of pairs.

    With a `bar`, the pairs of the first arm also pass or fail.
    """
    names, pairs = list(compared[0]["arms"]), []
    cut_off = {name: arm_figures([row["arms"][name] for row in compared], {})["cut_off"] for name in names}
    family = len(names) * (len(names) - 1) // 2
    for a, b in combinations(names, 2):
        rows = [cast(EvalRow, {**row, "base": row["arms"][a], "tuned": row["arms"][b]}) for row in compared]
        lift = paired(rows, family=family)
        pair: Json = {
            "a": a,
            "b": b,
            **lift_record(lift),
            "significant": lift.significant,
            "p_uncorrected": lift_record(paired(rows))["p_value"],
            "identical": _identical(rows),
            "cut_off_change": cut_off[b] - cut_off[a],
            "split": split(rows, knows_answers),
        }
        if has_part_credit(row[arm] for row in rows for arm in ARMS):
            pair["score_lift"] = lift_record(paired(rows, itemgetter("value"), family))
        if bar is not None and a == names[0]:  # errors on `a` count as right, and so cannot make --fail-under pass
            worst = paired(_with_errors_passed(rows, "base"), family=family)
            pair["passed"] = min(lift.ci[0], worst.ci[0]) > bar
        pairs.append(pair)
    return pairs


def allow_for_errors(estimate: Callable[[PairedRows], Estimate], rows: PairedRows) -> Estimate:
    """Estimate a change, and mark it `rests_on_errors` unless it stands with the losing arm's errors passed."""
    lift = estimate(rows)
    if not lift.significant:
        return lift
    worst = estimate(_with_errors_passed(rows, "base" if lift.value > 0 else "tuned"))
    return replace(lift, rests_on_errors=not worst.significant or worst.value * lift.value < 0)


def _with_errors_passed(rows: PairedRows, arm: ArmName) -> PairedRows:
    """The rows as they would be if each of this arm's attempts on which the verifier failed had got full marks."""
    cells = [row[name] for row in rows for name in ARMS]
    values = [each.get("value", 0.0) for cell in cells for each in (cell if isinstance(cell, list) else [cell])]
    full_marks = {"correct": True, "value": max([1.0, *values]), "answer": "?"}

    def passed(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(passed, cell))
        return cell | full_marks if cell.get("error") else cell

    return [{**row, arm: passed(row[arm])} for row in rows]


def lift_within(rows: Sequence[EvalRow], parts: Collection[str]) -> Estimate:
    """The lift over all rows, counting only the changes in these parts of its `split`."""
    counted = {at: row["tuned" if _part(row) in parts else "base"]["correct"] for at, row in enumerate(rows)}
    return compare(solved(rows, "base"), counted, clusters_in(rows))


def _set_figures(rows: Sequence[EvalRow], family: int = 1) -> figures.SetLift:
    base = arm_figures([row["base"] for row in rows], clusters_in(rows), family)
    if "tuned" not in rows[0]:
        return {"n": len(rows), "base": base}
    tuned = arm_figures([row["tuned"] for row in rows], clusters_in(rows), family)
    found: figures.SetLift = {"base": base, "tuned": tuned, **lift_record(paired(rows, family=family))}
    if has_part_credit(row[arm] for row in rows for arm in ARMS):
        found["score_lift"] = lift_record(paired(rows, itemgetter("value"), family))
    return found


def _identical(rows: Sequence[EvalRow]) -> float:
    """The share of problems on which both arms wrote the same."""
    base, tuned = ([row[arm].get("turns", row[arm]["completion"]) for row in rows] for arm in ARMS)
    return fmean(map(eq, base, tuned))


def _part(row: EvalRow) -> str:
    """Which part of the lift a row belongs to. An answer in tags counts, even if the reply then ran to the limit."""
    if any(row[arm]["finish"] == "length" and not row[arm]["tagged"] for arm in ARMS):
        return "cut_off"
    return "no_answer" if any(row[arm]["answer"] is None for arm in ARMS) else "value"
