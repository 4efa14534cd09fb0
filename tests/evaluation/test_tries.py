"""Sampling that stops at a first success, on simulated problems whose true pass@k is known."""

import random
from statistics import fmean

import pytest

from rlvr.commands.audit.sharpening import Tries, sharpening_verdict
from rlvr.evaluation.arms import OutOfTime
from rlvr.evaluation.stats import from_counts

HEADLINE = from_counts(300, 90, 10)
RIGHT, WRONG = ({"correct": correct, "error": None} for correct in (True, False))


def simulated(base, tuned, seed=0, wrong=WRONG):
    """Of problems with these chances of a right sample."""
    rng, chances = random.Random(seed), {"base": base, "tuned": tuned}

    def draw(arm, unsolved, draws):
        miss = wrong if arm == "base" else WRONG
        return [[RIGHT if rng.random() < chances[arm][at] else miss for _ in draws] for at in unsolved]

    return Tries(draw, len(base), {})


def test_the_share_solved_is_pass_at_k_though_sampling_stops():
    base, tuned = [0.5, 0.05, 0.01, 0.0] * 500, [0.9, 0.3, 0.0, 0.02] * 500
    tries = simulated(base, tuned)
    tries.deepen(48)
    for arm, chances in {"base": base, "tuned": tuned}.items():
        for k in 1, 3, 8, 48:
            assert tries.share(arm, k) == pytest.approx(fmean(1 - (1 - p) ** k for p in chances), abs=0.025)
    assert tries.spent < 0.55 * 2 * 2000 * 48


@pytest.mark.parametrize(
    ("base", "most", "status", "words"),
    [
        ([0.05] * 200, 8, "inconclusive", "may still catch up"),
        ([0.05] * 200, 256, "fails", "likelier"),
        ([0.004] * 200, 8, "inconclusive", "may still catch up"),
        ([0.004] * 200, 256, "inconclusive", "may still catch up"),
        ([0.5, 0.0] * 100, 256, "holds", "256 tries"),
        ([0.5] * 198 + [0.0] * 2, 256, "fails", "about as many"),
    ],
)
def test_the_verdict_waits_for_the_curves_to_settle(base, most, status, words):
    tries = simulated(base, [0.6] * 200)
    tries.deepen(most)
    found = sharpening_verdict(HEADLINE, tries, None)
    assert found.status == status
    assert words in found.sentence
    assert found.figure.startswith(f"pass@{tries.k} ")


def test_a_gap_that_the_verifiers_errors_could_explain_does_not_hold():
    tries = simulated([0.0] * 50, [0.6] * 50, wrong={"correct": False, "error": "it raised"})
    tries.deepen(64)
    assert sharpening_verdict(HEADLINE, tries, None).status == "inconclusive"


def test_k_stops_where_the_samples_or_the_time_run_out():
    tries = simulated([0.0] * 10, [0.0] * 10)
    tries.deepen(256, completions=400)
    assert (tries.k, tries.spent) == (16, 320)

    def draw(arm, unsolved, draws):
        if draws.start == 4 and arm == "tuned":
            raise OutOfTime
        return [[RIGHT if at >= 4 else WRONG for at in draws] for _ in unsolved]

    tries = Tries(draw, 10, {})
    with pytest.raises(OutOfTime):
        tries.deepen(256)
    assert (tries.k, tries.share("base", 8)) == (4, 0)
