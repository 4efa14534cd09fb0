"""`rlvr report`: what goes into the page, what stays out, and the comparison of runs."""

import os
import shutil
from pathlib import Path

import pytest

from rlvr.files import read_json, read_rows, write_rows
from rlvr.reporting.metrics import interval, percent, points
from tests.reporting.folders import change_adapter, copy, edit, edit_settings, markup, replace_rows, rows, words


def saved(evals, kind):
    [path] = evals.glob(f"{kind}*/results.json")
    return read_json(path)


def test_the_verdict_comes_first_and_every_measure_follows(rlvr, folder):
    outcome = rlvr("report", "--json")
    result, text = outcome.json["evaluation"], words(outcome)
    audit, passk, choice, perplexity = (saved(folder / "evals", kind) for kind in ("audit", "passk", "choice", "perp"))
    check, at_2, arms = audit["checks"][0], passk["lift_at_k"]["2"], ("base", "tuned")
    expected = [
        "too large to be chance",
        f"Base pass@1 {percent(result['base']['pass_at_1'])} Tuned pass@1 {percent(result['tuned']['pass_at_1'])}",
        f"Lift {points(result['lift'])} 95% interval: {interval(result['lift_ci'])}",
        f"fixed {result['fixed']} and broke {result['broken']} of {result['n']}",
        " ".join(check[key] for key in ("status", "doubt", "sentence", "figure")),
        "Completion length",
        f"Both answered {points(result['split']['value'])}",
        f"An arm was cut off {points(result['split']['cut_off'])}",
        "pass@2 " + " ".join(percent(passk[arm]["pass_at_k"]["2"]) for arm in arms),
        f"{points(at_2['lift'])} {interval(at_2['lift_ci'])} majority of 2",
        "accuracy, 0-shot " + " ".join(percent(choice[arm]["accuracy"]) for arm in arms),
        "perplexity " + " ".join(f"{perplexity[arm]['perplexity']:.2f}" for arm in arms),
        f"×{perplexity['ratio']:.3f}",
        "rlvr train",
        "rlvr contamination",
        "lr 0.008 warmup_steps",
    ]
    assert [part for part in expected if part not in text] == []
    assert sorted(expected, key=text.index) == expected


def test_commands_are_listed_as_they_ran_and_without_their_run(rlvr, folder, checkout):
    assert rlvr("choice", "--run", folder, "--data", checkout / "quiz.jsonl", "--answer-is", "index-from-0").code == 0
    assert rlvr("contamination", "--run", folder).code == 0
    commands = markup(rlvr("report", "--json")).partition("<pre>")[2].partition("</pre>")[0].splitlines()
    assert commands[0].startswith("rlvr train")
    assert commands[-2].startswith("rlvr choice")
    assert commands[-1] == "rlvr contamination"


def test_a_clear_lift_is_green(rlvr, folder):
    assert '<dt>Lift</dt><dd class="good">' in markup(rlvr("report", "--json"))


def test_a_small_lift_is_called_noise_and_has_no_colour(rlvr, folder):
    shutil.rmtree(folder / "evals" / "eval")
    outcome = rlvr("report", "--json")
    assert "may be noise" in words(outcome)
    assert '<dt>Lift</dt><dd class="">' in markup(outcome)


def test_five_fixed_and_none_broken_is_noise_by_the_interval_too(rlvr, folder):
    replace_rows(folder, rows("fffff"))
    copy(folder, "same")
    outcome = rlvr("report", "--compare", "same", "--json")
    run = outcome.json["comparison"]["runs"][0]
    assert run["lift_ci"][0] == 0
    assert f'<b class="">{points(run["lift"])}</b>' in markup(outcome)


def test_a_clear_fall_in_perplexity_is_green(rlvr, folder, checkout):
    result = rlvr("perplexity", "--data", checkout / "long.txt", "--window", 64, "--json").json
    low, high = result["ratio_ci"]
    cell = f'<b class="good">×{result["ratio"]:.3f}</b><small>×{low:.3f} to ×{high:.3f}</small>'
    assert cell in markup(rlvr("report", "--json"))


def test_a_perplexity_with_no_interval_has_no_colour(rlvr, folder):
    ratio = saved(folder / "evals", "perplexity")["ratio"]
    assert f'<b class="">×{ratio:.3f}</b><small></small>' in markup(rlvr("report", "--json"))


def test_results_of_another_adapter_are_named_and_left_out(rlvr, folder):
    perplexity, audit = saved(folder / "evals", "perplexity"), saved(folder / "evals", "audit")
    others = {path.name for path in (folder / "evals").iterdir()} - {"eval", "contamination"}
    change_adapter(folder)
    assert rlvr("eval", "--trust-run").code == 0
    outcome = rlvr("report", "--json")
    shown, _, stale = words(outcome).partition("Stale")
    assert set(outcome.json["stale"]) == others
    assert f"{perplexity['tuned']['perplexity']:.2f}" not in shown
    assert audit["summary"] not in shown
    assert "rlvr perplexity" in stale
    assert "Left out" in rlvr("report").out


def test_the_audit_of_a_dead_adapter_stands_until_a_later_evaluation(rlvr, folder):
    from safetensors.torch import load, save

    weights = folder / "lora" / "adapter_model.safetensors"
    alive = weights.read_bytes()
    weights.write_bytes(save({name: tensor * 0 for name, tensor in load(alive).items()}))
    summary = rlvr("audit", "--trust-run", "--json").json["summary"]
    assert summary in words(rlvr("report", "--json")).replace("&#39;", "'")
    weights.write_bytes(alive)
    assert rlvr("eval", "--trust-run").code == 0
    assert rlvr("report", "--json").json["stale"] == ["audit"]
    assert summary not in words(rlvr("report", "--json")).replace("&#39;", "'")


def test_a_model_alone_needs_no_run_and_no_tuned_arm(rlvr, alone):
    outcome = rlvr("report", "--json")
    text = words(outcome)
    assert f"Base pass@1 {percent(outcome.json['evaluation']['base']['pass_at_1'])}" in text
    assert f"{saved(alone, 'perplexity')['base']['perplexity']:.2f}" in text
    assert "Lift" not in text
    assert Path(outcome.json["report"]) == alone / "report.html"


def test_a_model_alone_is_reported_before_any_evaluation(rlvr, alone):
    for path in list(alone.glob("eval*")):
        shutil.rmtree(path)
    text = words(rlvr("report", "--json"))
    assert "no evaluation yet" in text
    assert "Multiple choice" in text


@pytest.mark.parametrize("steps", [slice(None), slice(1, 2)])
def test_a_run_reports_its_training_before_any_evaluation(rlvr, folder, steps):
    shutil.rmtree(folder / "evals")
    write_rows(folder / "metrics.jsonl", read_rows(folder / "metrics.jsonl")[steps])
    text = words(rlvr("report", "--json"))
    assert "no evaluation yet" in text
    assert "Completion length" in text


def test_a_folder_with_nothing_to_report_is_refused(rlvr, folder):
    shutil.rmtree(folder / "evals")
    (folder / "metrics.jsonl").unlink()
    shutil.rmtree(folder / "checkpoints")
    rlvr("report").fails_with("nothing to report")
    shutil.rmtree(folder)
    rlvr("report").fails_with("no run")


def test_steps_need_no_format_rate(rlvr, folder):
    before = markup(rlvr("report", "--json"))
    steps = read_rows(folder / "metrics.jsonl")
    write_rows(folder / "metrics.jsonl", [{key: step[key] for key in step if key != "format"} for step in steps])
    assert markup(rlvr("report", "--json")) == before


def test_a_label_in_place_of_a_path_is_shown_as_text(rlvr, folder):
    edit_settings(folder, data="<120 rows 3fa2c1>")
    edit(folder / "evals" / "eval" / "results.json", verifier="<lambda>")
    text = words(rlvr("report", "--json"))
    assert "GRPO on &lt;120 rows 3fa2c1&gt;" in text
    assert "verifier &lt;lambda&gt;" in text


def test_output_chooses_the_file(rlvr, folder, tmp_path):
    assert str(tmp_path / "out" / "a.html") in rlvr("report", "--output", "out/a.html").out
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.html"]
    assert not (folder / "report.html").exists()
    assert rlvr("report", "--run", folder, "--json").json["report"] == str(folder / "report.html")


@pytest.mark.parametrize("results", ["folder", "alone"])
def test_copying_or_touching_the_files_changes_no_report(rlvr, request, tmp_path, monkeypatch, results):
    source = request.getfixturevalue(results)
    before = markup(rlvr("report", "--json"))
    copied = shutil.copytree(source, tmp_path / "copy" / source.name, copy_function=shutil.copyfile)
    monkeypatch.chdir(copied.parent)
    assert markup(rlvr("report", "--json")) == before
    for backwards in (False, True):
        for time, path in enumerate(sorted(copied.rglob("*"), reverse=backwards), 1_700_000_000):
            os.utime(path, (time, time))
        assert markup(rlvr("report", "--json")) == before


@pytest.mark.parametrize("flags", ["--run a --compare b c", "--run a --run b --run c"])
def test_runs_are_compared_by_id_on_the_problems_they_share(rlvr, folder, tmp_path, flags):
    replace_rows(copy(folder, "a"), rows("ffffww"))
    replace_rows(copy(folder, "b"), rows("wwffff", start=2)[::-1])
    replace_rows(copy(folder, "c"), rows("rrrrb"))
    edit_settings(tmp_path / "b", lr=0.5)
    outcome = rlvr("report", *flags.split(), "--json")
    comparison = outcome.json["comparison"]
    assert comparison["n"] == 3
    assert [run["lift"] for run in comparison["runs"]] == pytest.approx([2 / 3, 1 / 3, -1 / 3])
    versus = comparison["runs"][1]["against_first"]
    assert versus["fixed"] == 1
    assert versus["broken"] == 2
    assert f"{points(versus['lift'])} {interval(versus['lift_ci'])}, p = 1: may be noise" in words(outcome)
    assert "What differs a b c lr 0.008 0.5 0.008" in words(outcome)


def test_runs_that_cannot_be_compared_are_refused(rlvr, folder):
    replace_rows(copy(folder, "apart"), rows("ff"))
    shutil.rmtree(copy(folder, "early") / "evals")
    rlvr("report", "--compare", "apart").fails_with("no problem in common")
    rlvr("report", "--compare", "early").fails_with("early", "rlvr eval")
    rlvr("report", "--compare", "absent").fails_with("no run in absent")
    rlvr("report", "--compare", folder).fails_with("twice")


def test_the_views_import_no_torch_and_run_no_verifier(python, folder, trained, tmp_path):
    (tmp_path / "mine.py").write_text("open('ran', 'w')")
    edit_settings(folder, verifier=f"{tmp_path / 'mine.py'}:check")
    copy(folder, "b")
    shutil.copytree(trained / "rollouts", folder / "rollouts")
    calls = "main(['samples']); main(['samples', '--rollouts']); main(['report', '--compare', 'b'])"
    done = python("-c", f"import sys; from rlvr.cli import main; {calls}; assert 'torch' not in sys.modules")
    assert done.code == 0, done.err
    assert not (tmp_path / "ran").exists()


def test_a_run_trained_just_now_is_reported(rlvr, run):
    evaluation = rlvr("eval", "--json").json
    text = words(rlvr("report", "--json"))
    assert f"Tuned pass@1 {percent(evaluation['tuned']['pass_at_1'])}" in text
    assert "are stale" not in text
    assert rlvr("samples", "--fixed", "--json").json["matched"] == evaluation["fixed"]


def test_a_changed_adapter_is_noticed(rlvr, folder):
    change_adapter(folder)
    assert "another adapter" in words(rlvr("report", "--json"))
