"""`rlvr report`: what goes into the page, what stays out, and the comparison of runs."""

import re
from pathlib import Path

import pytest

from rlvr.commands.report import Options, report
from rlvr.evaluation.stats import Lift
from rlvr.files import read_json, write_json
from rlvr.reporting.charts import doubling_axis, round_axis
from tests.reporting.folders import HISTORY, MEASURES, row, rows, save, save_evaluation, save_measures, save_run


def words(outcome):
    """The text of the page that a call wrote, without its data, script and style."""
    page = Path(outcome.json["report"]).read_text()
    return " ".join(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page).split())


@pytest.fixture
def folder(tmp_path):
    return save_run(tmp_path / "grpo-reasoner", rows("f" * 10 + "brrrrrwwwc"), HISTORY)


def test_the_verdict_comes_first_and_every_measure_follows(rlvr, folder):
    save_measures(folder.evals)
    text = words(rlvr("report", "--json"))
    expected = [
        "Base pass@1 30.0% Tuned pass@1 80.0% Lift +50.0 pts",
        "too large to be chance",
        "fixed 11 and broke 1 of 20",
        "fails Leakage It leaked. 9 items",
        "Completion length",
        "Both answered +45.0 pts",
        "An arm was cut off +5.0 pts",
        "pass@16 77.0% 79.0% +2.0 pts -10.0 to +14.0 pts",
        "accuracy, 5-shot 26.5% 25.5% -1.0 pts",
        "perplexity 17.25 18.63 ×1.080 ×1.050 to ×1.110",
        "rlvr train --steps 4 rlvr eval rlvr passk",
        "rlvr contamination",
        "lr 3e-05",
    ]
    places = [text.index(part) for part in expected]
    assert places == sorted(places)


def test_a_small_lift_is_called_noise(rlvr, tmp_path):
    save_run(tmp_path / "grpo-reasoner", rows("ffbrw"))
    assert "may be noise" in words(rlvr("report", "--json"))


def test_results_of_another_adapter_are_named_and_left_out(rlvr, folder):
    save_measures(folder.evals, adapter="digest-0")
    outcome = rlvr("report", "--json")
    assert sorted(outcome.json["stale"]) == ["audit", "choice", "passk", "perplexity"]
    shown, _, stale = words(outcome).partition("Stale")
    assert "17.25" not in shown and "It leaked" not in shown and "rlvr perplexity" in stale
    assert "Left out" in rlvr("report").out


def test_the_audit_of_a_dead_adapter_stands_until_a_later_evaluation(rlvr, folder):
    save(folder.evals, "audit", MEASURES["audit"], models=False)
    assert "One check fails" in words(rlvr("report", "--json"))
    save_evaluation(folder.evals, rows("ff"))
    assert "One check fails" not in words(rlvr("report", "--json"))


def test_a_model_alone_needs_no_run_and_no_tuned_arm(rlvr, tmp_path):
    for kind in ("passk", "choice", "perplexity"):
        paired = ("tuned", "lift", "ratio", "p_value")
        alone = {key: value for key, value in MEASURES[kind].items() if not key.startswith(paired)}
        save(tmp_path / "evals", kind, alone, adapter=None)
    assert "no evaluation yet" in words(rlvr("report", "--json"))
    save_evaluation(tmp_path / "evals", [row("One?", "1", "1"), row("Two?", "2", "3")], adapter=None)
    text = words(rlvr("report", "--json"))
    assert "Base pass@1 50.0%" in text and "17.25" in text and "Lift" not in text
    assert (tmp_path / "evals" / "report.html").exists()


def test_a_run_reports_its_training_before_any_evaluation(rlvr, tmp_path):
    rlvr("report").fails_with("no run")
    save_run(tmp_path / "grpo-reasoner")
    rlvr("report").fails_with("nothing to report")
    save_run(tmp_path / "grpo-reasoner", history=HISTORY[1:2])
    text = words(rlvr("report", "--json"))
    assert "no evaluation yet" in text and "Completion length" in text


def test_output_chooses_the_file(rlvr, folder, tmp_path):
    assert str(tmp_path / "out" / "a.html") in rlvr("report", "--output", "out/a.html").out
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.html"] and not folder.report.exists()
    assert report(Options(run=folder.path))["report"] == str(folder.report)


@pytest.mark.parametrize("flags", ["--run a --compare b c", "--run a --run b --run c"])
def test_runs_are_compared_by_id_on_the_problems_they_share(rlvr, tmp_path, flags):
    save_run(tmp_path / "a", rows("ffffww"), HISTORY)
    save_run(tmp_path / "b", rows("wwffff", start=2)[::-1], lr=0.5)
    save_run(tmp_path / "c", rows("rrrrb"))
    outcome = rlvr("report", *flags.split(), "--json")
    comparison = outcome.json["comparison"]
    assert comparison["n"] == 3
    assert [run["lift"] for run in comparison["runs"]] == pytest.approx([2 / 3, 1 / 3, -1 / 3])
    assert comparison["runs"][1]["against_first"] == Lift(3, fixed=1, broken=2).record
    assert "What differs a b c lr 3e-05 0.5 3e-05" in words(outcome)
    assert "on 3 shared problems" in rlvr("report", *flags.split()).out


def test_runs_that_cannot_be_compared_are_refused(rlvr, folder, tmp_path):
    save_run(tmp_path / "apart", rows("ff", start=100))
    save_run(tmp_path / "early", history=HISTORY)
    rlvr("report", "--compare", "apart").fails_with("no problem in common")
    rlvr("report", "--compare", "early").fails_with("early", "rlvr eval")
    rlvr("report", "--compare", "absent").fails_with("no run in absent")
    rlvr("report", "--compare", folder.path).fails_with("twice")


def test_the_views_import_no_torch_and_run_no_verifier(python, tmp_path):
    (tmp_path / "mine.py").write_text("open('ran', 'w')")
    save_run(tmp_path / "grpo-reasoner", rows("fb"), verifier=f"{tmp_path / 'mine.py'}:check")
    save_run(tmp_path / "b", rows("ff"))
    calls = "main(['samples']); main(['report', '--compare', 'b'])"
    done = python("-c", f"import sys; from rlvr.cli import main; {calls}; assert 'torch' not in sys.modules")
    assert done.code == 0, done.err
    assert not (tmp_path / "ran").exists()


def test_a_real_run_is_reported_and_a_changed_adapter_noticed(rlvr, run):
    evaluation = rlvr("eval", "--json").json
    text = words(rlvr("report", "--json"))
    assert f"Tuned pass@1 {evaluation['tuned']['pass_at_1']:.1%}" in text and "another adapter" not in text
    assert rlvr("samples", "--fixed", "--json").json["matched"] == evaluation["fixed"]
    config = run / "lora" / "adapter_config.json"
    write_json(config, read_json(config) | {"lora_alpha": 1})
    assert "another adapter" in words(rlvr("report", "--json"))


@pytest.mark.parametrize("values", [[], [0], [0.3], [1.0], [-0.07, 0.002], [-3, -1], [0.1 + 0.2, 1024]])
def test_an_axis_holds_zero_and_every_value(values):
    axis = round_axis(values, str, 0.01)
    assert all(0 <= axis.at(value) <= 100 for value in [0, *values])
    assert 2 <= len(axis.ticks) <= 8


def test_ticks_for_k_do_not_crowd():
    assert doubling_axis([1, 2, 4, 8, 16, 17]).ticks == [1, 2, 4, 8, 16]
    assert doubling_axis([1]).at(1) == 50
