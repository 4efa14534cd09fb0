"""pass@k and majority vote, from n samples of each problem."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from rlvr.evaluation.lift import ARMS
from rlvr.evaluation.stats import paired_rates
from rlvr.files import Json


def pass_at_k(n: int, c: int, k: int) -> float:
    """The chance that k of the n samples, drawn without replacement, include one of the c right ones.

    Unbiased (Chen et al. 2021, "Evaluating Large Language Models Trained on Code", section 2.1).
    """
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def textbook_pass_at_k(n: int, c: int, k: int) -> float:
    """The same with replacement, which underestimates."""
    return 1 - (1 - c / n) ** k


def majority(attempts: Sequence[Json]) -> float:
    """Whether the commonest answer is right. A tie earns the chance of picking a right one among the tied."""
    votes = Counter(attempt["answer"] for attempt in attempts if attempt["answer"] is not None)
    most = max(votes.values(), default=0)
    return fmean([attempt["correct"] for attempt in attempts if votes[attempt["answer"]] == most])


def summarise(rows: Sequence[Json], ks: Sequence[int], votes: bool) -> Json:
    n = len(rows[0]["base"])
    counts = {arm: [sum(attempt["correct"] for attempt in row[arm]) for row in rows] for arm in ARMS if arm in rows[0]}
    chances = {arm: {str(k): [pass_at_k(n, c, k) for c in counts[arm]] for k in ks} for arm in counts}
    voted = {arm: [majority(row[arm]) for row in rows] for arm in counts}
    result: Json = {"n": len(rows), "draws": n}
    for arm in counts:
        result[arm] = {
            "pass_at_k": {k: fmean(each) for k, each in chances[arm].items()},
            "textbook_pass_at_k": {str(k): fmean(textbook_pass_at_k(n, c, k) for c in counts[arm]) for k in ks},
            "majority": fmean(voted[arm]) if votes else None,
            "cut_off": fmean(attempt["finish"] == "length" for row in rows for attempt in row[arm]),
            "verifier_errors": sum(attempt["error"] is not None for row in rows for attempt in row[arm]),
            "correct_counts": counts[arm],
        }
    if "tuned" in counts:
        result["lift_at_k"] = {k: paired_rates(chances["base"][k], chances["tuned"][k]) for k in chances["base"]}
        result["majority_lift"] = paired_rates(voted["base"], voted["tuned"]) if votes else None
    return result
