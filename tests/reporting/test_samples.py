"""`rlvr samples`: which problems it picks, from which evaluation, and how they reach the terminal."""

import pytest

from rlvr.reporting.samples import around_answer
from rlvr.reporting.terminal import stdout
from tests.reporting.folders import HOSTILE, SPELLED_OUT, row, rows, save_evaluation, save_measures, save_run


@pytest.fixture
def folder(tmp_path):
    return save_run(tmp_path / "grpo-reasoner", rows("fbrwcfw"))


@pytest.mark.parametrize(
    ("flags", "picked"),
    [
        ("", [0, 1, 2, 3, 4, 5, 6]),
        ("--fixed", [0, 4, 5]),
        ("--broken", [1]),
        ("--both-wrong", [3, 6]),
        ("--cut-off", [4]),
        ("--broken --both-wrong", [1, 3, 6]),
        ("--broken --cut-off", []),
        ("--search pONDER", [4]),
        ("--fixed --search 5?", [5]),
    ],
)
def test_filters_pick_problems(rlvr, folder, flags, picked):
    assert [found["index"] for found in rlvr("samples", *flags.split(), "--json").json["rows"]] == picked


def test_it_shows_ten_and_says_how_many_more(rlvr, tmp_path):
    save_run(tmp_path / "grpo-reasoner", rows("f" * 13))
    out = rlvr("samples").out
    assert out.count("What follows") == 10 and "3 more" in out
    assert "more" not in rlvr("samples", "--limit", 13).out


@pytest.mark.parametrize(("width", "together"), [(100, True), (50, False)])
def test_arms_stand_side_by_side_unless_narrow(rlvr, folder, monkeypatch, width, together):
    monkeypatch.setattr(stdout, "_width", width)
    out = rlvr("samples", "--broken").out
    assert "base: right" in out and "tuned: wrong" in out
    assert any("base:" in line and "tuned:" in line for line in out.splitlines()) == together


def test_text_stays_text(rlvr, tmp_path, monkeypatch):
    sample = row(HOSTILE, "1", HOSTILE, "<answer>1</answer>")
    sample["tuned"]["error"] = HOSTILE
    save_run(tmp_path / "grpo-reasoner", [sample])
    monkeypatch.setattr(stdout, "_width", 400)
    out = rlvr("samples").out
    assert out.count(SPELLED_OUT) == 3 and "<answer>1</answer>" in out and "\x1b" not in out


def test_spelling_out_a_control_does_not_move_the_mark():
    attempt = row("q", "42", "\x1b\r\n<answer>42</answer>")["base"]
    assert around_answer(attempt) == ("\\x1b\n<answer>", "42", "</answer>")


def test_the_headline_leads_until_a_newer_adapter_is_evaluated(rlvr, folder):
    save_evaluation(folder.evals, rows("ff"), name="eval-two", options={"limit": 2})
    save_evaluation(folder.evals, rows("f"), name="eval-early", adapter="early", options={"adapter": "c-8"})
    assert rlvr("samples", "--json").json["n"] == 7
    save_evaluation(folder.evals, rows("fff"), name="eval-three", adapter="digest-2", options={"limit": 3})
    assert rlvr("samples", "--json").json["n"] == 3
    old = rlvr("samples", "--eval", "eval", "--json")
    assert old.json["n"] == 7 and "another adapter" in old.err


def test_an_evaluation_is_found_by_name_or_folder(rlvr, folder, tmp_path):
    save_evaluation(folder.evals, rows("ff"), name="eval-two", options={"limit": 2})
    save_evaluation(tmp_path / "elsewhere", rows("fff"))
    assert rlvr("samples", "--eval", "eval-two", "--json").json["n"] == 2
    assert rlvr("samples", "--eval", "elsewhere/eval", "--json").json["n"] == 3
    rlvr("samples", "--eval", "nope").fails_with("nope", "eval, eval-two")
    save_measures(folder.evals)
    rlvr("samples", "--eval", "choice").fails_with("rlvr choice", "rlvr eval")


def test_with_no_run_it_reads_the_newest_model_alone(rlvr, tmp_path):
    save_evaluation(tmp_path / "evals", rows("fff"), name="eval-a")
    alone = [row("One?", "1", "1"), row("Two?", "2", "3")]
    save_evaluation(tmp_path / "evals", alone, name="eval-b", adapter=None)
    out = rlvr("samples", "--both-wrong").out
    assert "Two?" in out and "One?" not in out and "tuned" not in out
    rlvr("samples", "--fixed").fails_with("model alone", "--adapter")
    rlvr("samples", "--run", "absent").fails_with("no run in absent")


def test_nothing_yet_and_damage_each_name_the_fix(rlvr, tmp_path):
    rlvr("samples").fails_with("no run", "rlvr train")
    run = save_run(tmp_path / "grpo-reasoner")
    rlvr("samples").fails_with("rlvr eval")
    save_evaluation(run.evals, rows("ff"))
    path = run.evals / "eval" / "samples.jsonl"
    path.write_text(path.read_text().partition("\n")[0])
    rlvr("samples").fails_with("2 problems", "rlvr eval")
    path.unlink()
    rlvr("samples").fails_with("missing", "rlvr eval")
