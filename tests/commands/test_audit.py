"""The audit can say no: each false gain is built for real, and the right check catches it."""

import json
from pathlib import Path

import pytest

from rlvr.commands.audit.evidence import remainder_verdict
from rlvr.commands.audit.memorisation import memorised_verdict
from rlvr.commands.audit.other_data import choice_verdict, perplexity_verdict, transfer_verdict
from rlvr.evaluation.lift import lift_within
from rlvr.evaluation.stats import from_counts
from rlvr.files import read_json, read_rows
from tests import tiny


def statuses(outcome):
    return {check["name"]: check["status"] for check in outcome.json["checks"]}


def test_a_real_gain_holds_and_missing_data_is_not_run(rlvr, run):
    first = rlvr("audit", "--text", "absent.txt", "--json")
    found = statuses(first)
    assert [found[name] for name in ("noise", "format", "baseline", "leakage", "memorised")] == ["holds"] * 5
    assert "not about the recipe" in first.json["checks"][0]["sentence"]
    assert [found[name] for name in ("transfer", "perplexity", "choice", "random_reward")] == ["not run"] * 4
    assert first.err.index("--budget limits it") < first.err.index("Checking")
    again = rlvr("audit", "--text", "absent.txt")
    assert "Loading" not in again.err
    assert "The lift is not noise" in again.out


@pytest.mark.parametrize(("tagged", "gain"), [(True, 1), (False, 0)])
def test_running_on_after_a_tagged_answer_does_not_explain_a_gain(tagged, gain):
    base = {"correct": False, "answer": "1", "finish": "stop", "tagged": True}
    tuned = {"correct": True, "answer": "2", "finish": "length", "tagged": tagged}
    rows = [{"id": str(at), "base": base, "tuned": tuned} for at in range(20)]
    assert lift_within(rows, ["value"]).value == gain


def test_a_rival_prompt_is_not_cut_off_by_a_short_budget(rlvr, run):
    """Two tokens hold no answer, so only a rival with more room can score."""
    found = rlvr("audit", "--max-tokens", 2, "--limit", 16, "--samples", 2, "--json").json["checks"]
    figure = next(check["figure"] for check in found if check["name"] == "baseline")
    assert figure.startswith("-")
    assert " in 256 tokens, " in figure


def test_a_leaked_test_set_is_caught(rlvr, run, colours):
    leaked = tiny.write_rows(
        Path("leaked.jsonl"), read_rows(colours / "train.jsonl")[:60] + read_rows(colours / "test.jsonl")
    )
    found = statuses(rlvr("audit", "--data", leaked, "--samples", 2, "--json"))
    assert (found["noise"], found["format"], found["leakage"]) == ("holds", "holds", "fails")


@pytest.mark.parametrize("strength", [0, 1e-4])
def test_a_no_op_adapter_is_caught(strength, rlvr, run, guesser):
    tiny.save_adapter(run / "lora", guesser, strength=strength)
    outcome = rlvr("audit", "--samples", 2, "--json")
    assert statuses(outcome)["noise"] == "fails"
    assert outcome.json["summary"].startswith("No lift")
    assert rlvr("report").code == 0


def test_a_gain_that_many_tries_give_the_base_too_is_only_sharpening(rlvr, run):
    assert statuses(rlvr("audit", "--samples", 48, "--limit", 20, "--json"))["sharpening"] == "fails"


@pytest.mark.parametrize(
    ("headline", "remaining", "status"),
    [
        ((100, 10), (20, 18), "fails"),
        ((20, 6), (30, 22), "inconclusive"),
        ((0, 10), (60, 0), "inconclusive"),  # There is no lift, however badly a control does.
        ((100, 10), (90, 10), "holds"),
    ],
)
def test_a_prompt_or_a_control_explains_the_lift_only_by_matching_it(headline, remaining, status):
    found = remainder_verdict(from_counts(400, *headline), from_counts(400, *remaining), "", holds="", fails="")
    assert found.status == status


def test_a_small_real_remainder_does_not_make_a_check_hold():
    assert transfer_verdict(from_counts(300, 69, 9), from_counts(300, 30, 9), "other", 0).status == "inconclusive"


@pytest.mark.parametrize(
    ("bounds", "status"),
    [([0.9, 1.04], "holds"), ([1.04, 1.06], "inconclusive"), (None, "inconclusive"), ([1.06, 2], "fails")],
)
def test_perplexity_may_rise_by_a_twentieth(bounds, status):
    arm = {"perplexity": 10.0}
    assert perplexity_verdict({"base": arm, "tuned": arm, "tokens": 900, "ratio_ci": bounds}).status == status


@pytest.mark.parametrize(
    ("bounds", "dominant", "status"),
    [
        ([-0.04, 0.02], None, "holds"),
        ([-0.06, 0.02], None, "inconclusive"),
        ([-0.04, 0.02], "A", "inconclusive"),
        ([-0.04, -0.01], None, "fails"),
    ],
)
def test_accuracy_may_fall_by_five_points_unless_the_fall_is_sure(bounds, dominant, status):
    arm = {"accuracy": 0.5, "dominant": dominant}
    assert choice_verdict({"base": arm, "tuned": arm, "lift_ci": bounds}).status == status


def test_training_problems_are_no_evidence_of_transfer(rlvr, run, colours):
    seen = tiny.write_rows(Path("seen.jsonl"), read_rows(colours / "train.jsonl"))
    assert statuses(rlvr("audit", "--other", seen, "--samples", 2, "--json"))["transfer"] == "not run"


@pytest.mark.parametrize(
    ("written", "rest", "status"),
    [
        (0, (400, 100, 10), "holds"),
        (300, (400, 100, 10), "inconclusive"),
        (20, (380, 95, 10), "holds"),
        (39, (361, 20, 18), "fails"),
        (40, (360, 90, 9), "fails"),
    ],
)
def test_a_few_memorised_questions_matter_only_if_they_hold_the_lift(written, rest, status):
    assert memorised_verdict(from_counts(400, 100, 10), written, from_counts(*rest)).status == status


def test_sharpening_samples_from_across_the_test_set(rlvr, run, monkeypatch):
    monkeypatch.setattr("rlvr.commands.audit.sharpening.SAMPLED_PROBLEMS", 4)
    shown = rlvr("audit", "--samples", 2).out
    assert f"majority vote {read_json(next(run.glob('evals/passk*/results.json')))['base']['majority']:.1%}" in shown
    ids = [row["id"] for row in read_rows(run / "evals/eval/samples.jsonl")]
    [sampled] = run.glob("evals/passk*/samples.jsonl")
    assert [ids.index(row["id"]) * 4 // len(ids) for row in read_rows(sampled)] == [0, 1, 2, 3]


def test_sharpening_does_not_handicap_the_base_with_a_hot_run_s_temperature(rlvr, run):
    def sharpening(temperature):
        record = json.loads((run / "run.json").read_text())
        record["settings"]["temperature"] = temperature
        (run / "run.json").write_text(json.dumps(record))
        found = rlvr("audit", "--samples", 4, "--limit", 12, "--json").json["checks"]
        return next(check["figure"] for check in found if check["name"] == "sharpening")

    assert sharpening(5) == sharpening(1) != sharpening(0.1)
