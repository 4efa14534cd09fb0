"""What keeps a verdict honest: repeated problems, related ones, and a verifier that fails."""

import shutil
from pathlib import Path

import pytest

import rlvr as library
from rlvr.evaluation.lift import paired
from rlvr.reporting.lift import verdict
from tests import tiny

ROWS = tiny.colour_problems()[:20]


def test_a_repeated_problem_counts_once(rlvr, run):
    copies = [row | {"question": row["question"] + " " * (copy % 2), "id": copy} for row in ROWS for copy in range(32)]
    tiny.write_rows(Path("copies.jsonl"), copies)
    once, repeated = library.evaluate(data=ROWS), library.evaluate(data="copies.jsonl")
    assert (repeated["n"], repeated["repeats"], repeated["lift_ci"]) == (20, 620, once["lift_ci"])
    assert "620 test row(s) repeat" in rlvr("eval", "--data", "copies.jsonl").out
    assert "620 test row(s) repeat" in rlvr("passk", "--data", "copies.jsonl", "--samples", 2, "--limit", 2).out
    # This verifier might tell the rows apart, so none is dropped, and they count as clusters.
    kept = library.evaluate(data="copies.jsonl", verifier=lambda completion, row: f">{row['answer']}<" in completion)
    assert (kept["n"], kept["clusters"], kept["lift_ci"]) == (640, 20, pytest.approx(once["lift_ci"]))


def test_related_problems_widen_the_interval(rlvr, run, colours, recipe):
    alone, by_colour = library.evaluate(), library.evaluate(cluster_column="Answer")
    assert (by_colour["lift"], by_colour["clusters"]) == (alone["lift"], 3)
    assert by_colour["lift_ci"][0] <= 0 < alone["lift_ci"][0]
    sampled = library.passk(cluster_column="answer", samples=2, limit=12)
    assert sampled["lift_at_k"]["1"]["clusters"] == 3
    rlvr("train", *recipe, "--run", "other", "--cluster-column", "topic").fails_with('"topic"', "--cluster-column")


def test_a_lift_that_the_verifiers_errors_could_explain_is_not_believed(rlvr, run):
    def brittle(completion, gold, question):
        return f">{gold}<" in completion or (len(question) > 99 if "green" in question else 1 / 0)

    result = library.evaluate(verifier=brittle)
    assert result["lift"] == library.evaluate()["lift"]
    assert result["rests_on_errors"]
    assert verdict(result).startswith("This cannot be believed: the verifier failed on")


@pytest.mark.parametrize(("failures", "rests"), [(0, False), (4, False), (5, True)])
@pytest.mark.parametrize(("loser", "winner"), [("base", "tuned"), ("tuned", "base")])
def test_errors_count_against_a_change_in_either_direction(failures, rests, loser, winner):
    """Six disagreements on one side are the fewest that are significant."""
    rows = [{loser: {"correct": False, "error": at < failures}, winner: {"correct": True}} for at in range(10)]
    assert (paired(rows).rests_on_errors, paired(rows).significant) == (rests, not rests)


def test_the_judge_counts_a_repeated_pair_once(rlvr, random_model):
    pairs = [{"question": "Why?", "answer_a": "So.", "answer_b": "So."}] * 5
    assert library.judge(data=pairs, judge=random_model)["n"] == 1


def test_a_comparison_of_runs_keeps_their_clusters(rlvr, run):
    alone = library.evaluate(cluster_column="answer")
    compared = library.report(compare=[shutil.copytree(run, "copy")])["comparison"]["runs"][1]
    assert (compared["clusters"], compared["lift_ci"]) == (3, alone["lift_ci"])
