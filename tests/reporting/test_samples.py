"""`rlvr samples`: which problems it picks, from which evaluation, and how they reach the terminal."""

import shutil

import pytest

from rlvr.reporting.terminal import stdout
from rlvr.reporting.wording import shown_attempt
from tests.reporting.folders import SPELLED_OUT, change_adapter, edit, hostile_row, replace_rows, rows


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
    replace_rows(folder, rows("fbrwcfw"))
    assert [found["index"] for found in rlvr("samples", *flags.split(), "--json").json["rows"]] == picked


def test_it_shows_ten_and_says_how_many_more(rlvr, folder):
    replace_rows(folder, rows("f" * 13))
    out = rlvr("samples").out
    assert out.count("What follows") == 10
    assert "3 more: raise --show" in out
    assert " more" not in rlvr("samples", "--show", 13).out


def test_arms_stand_side_by_side(rlvr, folder):
    assert any("base: " in line and "tuned: " in line for line in rlvr("samples").out.splitlines())


def test_text_stays_text(rlvr, folder, monkeypatch):
    row = hostile_row()
    replace_rows(folder, [row])
    monkeypatch.setattr(stdout, "_width", 400)
    out = rlvr("samples").out
    assert out.count(SPELLED_OUT) == 3
    assert row["tuned"]["completion"] in out
    assert "\x1b" not in out


def test_spelling_out_a_control_does_not_move_the_mark():
    attempt = rows("f")[0]["base"] | {"completion": "\x1b\r\n<answer>42</answer>", "span": (11, 13)}
    assert shown_attempt("base", attempt, with_score=False)["parts"] == ["\\x1b\n<answer>", "42", "</answer>"]


def test_the_headline_leads_until_a_newer_adapter_is_evaluated(rlvr, folder, tmp_path):
    headline = rlvr("samples", "--json").json["n"]
    edit(shutil.copytree(folder / "lora", tmp_path / "early") / "adapter_config.json", lora_alpha=8)
    assert rlvr("eval", "--trust-run", "--limit", 2).code == 0
    assert rlvr("eval", "--trust-run", "--limit", 1, "--run", folder, "--adapter", "early").code == 0
    assert rlvr("samples", "--json").json["n"] == headline
    change_adapter(folder)
    assert rlvr("eval", "--trust-run", "--limit", 3).code == 0
    assert rlvr("samples", "--json").json["n"] == 3
    old = rlvr("samples", "--eval", "eval", "--json")
    assert old.json["n"] == headline
    assert "another adapter" in old.err


def test_an_evaluation_is_found_by_name_or_folder(rlvr, folder, tmp_path):
    shutil.copytree(folder / "evals" / "eval-28ab6a", tmp_path / "elsewhere" / "eval")
    assert rlvr("samples", "--eval", "eval-10c4e7", "--json").json["n"] == 3
    assert rlvr("samples", "--eval", "elsewhere/eval", "--json").json["n"] == 4
    rlvr("samples", "--eval", "nope").fails_with("nope", "eval, eval-10c4e7")
    rlvr("samples", "--eval", "choice-quiz-7ed63f").fails_with("rlvr choice", "rlvr eval")


def test_with_no_run_it_reads_the_newest_model_alone(rlvr, alone):
    evaluation = rlvr("report", "--json").json["evaluation"]
    wrong = rlvr("samples", "--both-wrong", "--json").json
    assert wrong["n"] == evaluation["test_size"]
    assert wrong["matched"] == round(wrong["n"] * (1 - evaluation["base"]["pass_at_1"]))
    out = rlvr("samples", "--both-wrong").out
    assert wrong["rows"][0]["question"] in out
    assert "tuned" not in out
    rlvr("samples", "--fixed").fails_with("model alone", "--adapter")
    rlvr("samples", "--run", "absent").fails_with("no run in absent")


def test_damage_and_nothing_yet_each_name_the_fix(rlvr, folder):
    n, path = rlvr("samples", "--json").json["n"], folder / "evals" / "eval" / "samples.jsonl"
    path.write_text(path.read_text().partition("\n")[0])
    rlvr("samples").fails_with(f"{n} problems", "rlvr eval")
    path.unlink()
    rlvr("samples").fails_with("missing", "rlvr eval")
    shutil.rmtree(folder / "evals")
    rlvr("samples").fails_with("rlvr eval")
    shutil.rmtree(folder)
    rlvr("samples").fails_with("no run", "rlvr train")
