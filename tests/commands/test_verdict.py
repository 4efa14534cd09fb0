"""What keeps a verdict honest: repeated problems, related ones, and a verifier that fails."""

import shutil
from pathlib import Path

import pytest
from openpyxl import Workbook

import rlvr as library
from rlvr.evaluation.lift import paired
from rlvr.files import read_json, read_rows, write_json, write_rows
from rlvr.reporting.wording import verdict
from tests import tiny
from tests.reporting.folders import words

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


def test_errors_and_another_verifier_are_named_wherever_lifts_are_shown(rlvr, run):
    def brittle(completion, gold):
        return f">{gold}<" in completion or 1 / 0

    assert library.passk(verifier=brittle, samples=2, limit=30)["lift_at_k"]["1"]["rests_on_errors"]
    shutil.copytree(run, "copy")
    library.evaluate(), library.evaluate(run="copy", verifier=brittle)
    shown = words(rlvr("report", "--compare", "copy", "--json"))
    assert "copy was graded by another verifier" in shown
    assert "errors could account for the figures of copy" in shown


def test_an_evaluation_of_the_first_release_says_what_has_been_corrected_since(rlvr, run):
    saved = Path(library.evaluate()["samples"])
    assert "corrected" not in rlvr("report").out
    result, rows = read_json(saved.with_name("results.json")), read_rows(saved)
    write_json(saved.with_name("results.json"), {key: result[key] for key in result.keys() - {"basis", "repeats"}})
    assert "number verifier was corrected" in rlvr("report").out
    assert "was corrected" in Path(library.export()["output"], "README.md").read_text()
    write_rows(saved, [rows[1], *rows[1:]])
    assert library.report()["why_stale"] == {"eval": ["it counted repeated problems more than once"]}


@pytest.mark.parametrize("verifier", ["number", "math"])
def test_a_word_after_a_number_may_change_it_and_a_mangled_gold_is_refused(verifier):
    said = ["72 at least", "72 max", "72 minimum", "72 below zero", "72 thirds", "72 min", "72 quarters"]
    rows = [
        {"completion": f"<answer>{each}</answer>", "answer": 72} for each in said[: 7 if verifier == "number" else 6]
    ]
    scores = library.grade(data=rows, verifier=verifier)["scores"]
    assert [each["correct"] for each in scores] == [False] * 5 + [True] * (len(rows) - 5)
    for gold in "(1234)", "1234-", "4-Mar":
        with pytest.raises(library.UserError, match=r"account|date"):
            library.grade(data=[{"completion": "", "answer": gold}], verifier=verifier)


def test_a_verifier_gets_no_formula_in_place_of_its_value(tmp_path):
    book = Workbook()
    book.active.append(["completion", "total"]), book.active.append(["3", "=1+2"])
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(library.UserError, match=r'"total".*formula'):
        library.grade(data=tmp_path / "book.xlsx", verifier=lambda completion, total: completion == str(total))
