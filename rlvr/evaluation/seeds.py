"""The lift of a recipe, from several training seeds that were all tested on the same problems.

It is computed from the seeds' saved evaluations each time and saved nowhere, so it cannot go stale.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from statistics import fmean
from typing import Any, cast

from rlvr.evaluation.lift import PairedRows, allow_for_errors, clusters_in
from rlvr.evaluation.stats import compare, mean_interval
from rlvr.notices import UserError
from rlvr.runs.figures import ARMS, EvalRow, Evaluation, Recipe, SeedResult, lift_record
from rlvr.runs.folder import Run
from rlvr.runs.provenance import PARTS, changed_parts, differences, was_corrected
from rlvr.runs.records import RunRecord, has_finished
from rlvr.runs.results import CORRECTED, REGRADED, ResultFolder, main_evaluation, results_in
from rlvr.types import Estimate

Scores = Sequence[Sequence[float]]
"""One arm's scores: for each seed, a score for each problem."""


def pool(seeds: Mapping[int, Run], name: str | None) -> Recipe:
    """Pool each seed's evaluation of this `name`, or else its main one.

    Every seed counts or none does: those that fail tend to be the worst, so the rest would flatter the recipe.
    """
    first = next(iter(seeds.values())).read()
    found: dict[int, ResultFolder] = {}
    faults = []
    for seed, run in seeds.items():
        try:
            _check_training(run, seed, first)
            if saved := _evaluation(run, name):
                _check_evaluated_alike(saved, next(iter(found.values()), saved))
                found[seed] = saved
        except UserError as error:
            faults.append(f"Seed {seed}: {error}")
    if faults or not found:
        raise UserError(" ".join(faults) or "Training moved no seed's adapter, since no step had a gradient.")

    # A dead adapter changes nothing, so both of its arms get the base's rows and figures from another seed.
    lead = next(iter(found.values()))
    unchanged: list[EvalRow] = [{**row, "tuned": row["base"]} for row in lead.rows()]
    base = cast(Evaluation, lead.result)["base"]
    dead = {"n": len(unchanged), "base": base, "tuned": base, "lift": 0.0, "lift_ci": [0.0, 0.0], "dead": True}
    table, results = [], []
    for seed, run in seeds.items():
        saved = found.get(seed)
        table.append(saved.rows() if saved else unchanged)
        figures = {**saved.result, "samples": str((saved.path / "samples.jsonl").resolve())} if saved else dead
        results.append(cast(SeedResult, {**figures, "seed": seed, "run": str(run.path)}))
    recipe: Recipe = {
        "base": {"pass_at_1": fmean(each["base"]["pass_at_1"] for each in results)},
        "tuned": {"pass_at_1": fmean(each["tuned"]["pass_at_1"] for each in results)},
        **lift_record(pooled(table)),
        "seeds": results,
    }
    if any("score_lift" in each for each in results):
        recipe["score_lift"] = lift_record(pooled(table, itemgetter("value")))
    return recipe


def seeds_of(first: Run, count: int | None = None) -> dict[int, Run]:
    """Each seed's run: `count` of them, or all that were asked for, even one since deleted from between others."""
    start = first.read()["settings"]["seed"]
    asked = [int(path.name) for path in first.other_seeds.glob("*") if path.name.isdecimal()]
    end = start + count if count else max([start, *asked]) + 1
    return {start: first} | {seed: Run(first.other_seeds / str(seed)) for seed in range(start + 1, end)}


def never_moved(run: Run) -> bool:
    """Whether the run's adapter comes from steps that all had a gradient of zero."""
    finished = run.read()["finished"] if run.exists else None
    if not finished or "warm_start" in run.read():
        return False
    norms = [row.get("grad_norm") for row in run.history() if 0 < row["step"] <= finished["adapter_step"]]
    return norms == [0] * finished["adapter_step"]


def pooled(seeds: Sequence[Sequence[EvalRow]], score: Callable[[Any], float] = itemgetter("correct")) -> Estimate:
    """The recipe's lift from each seed's rows. It allows for the verifier's errors as one seed's lift does."""
    size = len(seeds[0])

    def estimate(rows: PairedRows) -> Estimate:
        by_seed = [rows[start : start + size] for start in range(0, len(rows), size)]
        base, tuned = ([[score(row[arm]) for row in each] for each in by_seed] for arm in ARMS)
        return over_seeds(base, tuned, clusters_in(seeds[0]))

    return allow_for_errors(estimate, list(chain(*seeds)))


def over_seeds(base: Scores, tuned: Scores, clusters: Mapping[int, str]) -> Estimate:
    """The lift, with two margins added as squares: the mean seed's over problems, and Student's over the seeds.

    Each keeps its own degrees of freedom. Satterthwaite's joint figure covers too seldom with two or three seeds,
    since it is too large when the seeds agree by chance. How seed and problem interact counts in both margins.
    """
    mean_base, mean_tuned = (dict(enumerate(map(fmean, zip(*arm, strict=True)))) for arm in (base, tuned))
    by_problem = compare(mean_base, mean_tuned, clusters)
    by_seed = mean_interval([fmean(after) - fmean(before) for before, after in zip(base, tuned, strict=True)])
    assert by_seed is not None, "one seed has no spread"
    lift, (low, high), margin = by_problem.value, by_problem.ci, (by_seed[1] - by_seed[0]) / 2
    most = max(1.0, *chain(*base, *tuned)) - min(0.0, *chain(*base, *tuned))
    low, high = lift - math.hypot(lift - low, margin), lift + math.hypot(high - lift, margin)
    return replace(by_problem, ci=(max(-most, low), min(most, high)))


def _check_training(run: Run, seed: int, first: RunRecord) -> None:
    record = run.read() if run.exists else None
    if not (record and has_finished(record)):
        raise UserError("its training has not finished.")
    if record["settings"]["seed"] != seed:
        raise UserError(f"{run.path} was trained with --seed {record['settings']['seed']}.")
    changes = [phrase for name, phrase in differences(first, record).items() if name != "seed"]
    if record["settings"]["steps"] != first["settings"]["steps"]:
        changes.append(f"it has {record['settings']['steps']} steps, not {first['settings']['steps']}")
    if record["prompt"] != first["prompt"]:
        changes.append("it has another prompt")
    if changes:
        raise UserError(f"it was not trained as the first was ({'; '.join(changes)}).")


def _evaluation(run: Run, name: str | None) -> ResultFolder | None:
    """The seed's current evaluation, or None if its adapter is dead."""
    saved = main_evaluation([each for each in results_in(run.evals) if name in (None, each.name)], run)
    if saved and not saved.stale:
        return saved
    if never_moved(run):
        return None
    raise UserError(f"its evaluation is stale ({'; '.join(saved.stale)})." if saved else "it has no such evaluation.")


def _check_evaluated_alike(saved: ResultFolder, first: ResultFolder) -> None:
    parts = set(changed_parts(first.result, saved.result)) - {"adapter"}
    changes = sorted({f"{PARTS[part].name} differs" for part in parts})
    if any(saved.result.get(key) != first.result.get(key) for key in ("options", "n", "clusters")):
        changes.append("the problems, their clusters or the options differ")
    if was_corrected(saved.result, first.result) or was_corrected(first.result, saved.result):
        changes.append(CORRECTED)
    if saved.was_regraded(first):
        changes.append(REGRADED)
    if changes:
        raise UserError(f"it was not evaluated as the first was ({'; '.join(changes)}).")
