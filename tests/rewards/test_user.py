"""A user's own verifiers and rewards, and the check of gold answers before training."""

import sys

import pytest

from rlvr.files import file_digest
from rlvr.notices import UserError
from rlvr.rewards import check_golds, load_reward, load_verifier
from rlvr.types import Problem, Rollout, Score

ABC = Rollout(Problem("?", "a"), "abc")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source, function="f"):
        (tmp_path / "mine.py").write_text(source)
        return f"mine.py:{function}"

    return write


def test_a_verifier_records_its_source(write, tmp_path):
    verifier = load_verifier(write("def f(completion, gold): return gold in completion"))
    path = (tmp_path / "mine.py").resolve()
    assert (verifier.name, verifier.digest) == (f"{path}:f", file_digest(path))
    assert verifier.check("<answer>A b</answer>", "b", False) == Score.of("A b", True, True, (8, 11))


def test_an_edit_takes_effect_at_once(write):
    before = load_verifier(write("def f(c, g): return 1 < 2"))
    after = load_verifier(write("def f(c, g): return 1 > 2"))
    assert [verifier.check("", "", False).correct for verifier in (before, after)] == [True, False]
    assert before.digest != after.digest


@pytest.mark.parametrize("parameters", ["cut_off", "cut_off=False", "*, cut_off", "other=1, cut_off=False"])
def test_cut_off_reaches_a_function_that_asks(write, parameters):
    verifier = load_verifier(write(f"def f(completion, gold, {parameters}): return cut_off"))
    assert [verifier.check("", "", cut_off).correct for cut_off in (False, True)] == [False, True]


def test_an_unrelated_default_is_left_alone(write):
    assert load_verifier(write("def f(c, g, limit=5): return limit == 5")).check("", "", True).correct


@pytest.mark.parametrize(
    ("body", "error"),
    [("return None", "None"), ("return 'no'", "'no'"), ("return {'acc': 1}", "a score"), ("1 / 0", "zero (line 1)")],
)
def test_a_failure_is_an_error_and_never_right(write, body, error):
    verdict = load_verifier(write(f"def f(c, g): {body}")).check("a", "a", False)
    assert not verdict.correct
    assert error in verdict.error


def test_the_file_may_use_siblings_dataclasses_and_its_own_extractor(write, tmp_path):
    (tmp_path / "sibling_of_mine.py").write_text("MARK = '=>'")
    source = """
from __future__ import annotations
from dataclasses import dataclass
from sibling_of_mine import MARK
@dataclass
class Guess:
    text: str
def extract_answer(text): return text.partition(MARK)[2]
def f(completion, gold): return Guess(extract_answer(completion)) == Guess(gold)
"""
    verdict = load_verifier(write(source)).check("so =>b", "b", False)
    assert (verdict.answer, verdict.correct) == ("b", True)


def test_an_extractor_alone_is_a_verifier(write):
    check = load_verifier(write("def extract_answer(text): return text.split()[0]", "extract_answer")).check
    assert check("0.50 it is", "1/2", False).correct
    assert check("Paris it is", "paris", False).correct
    assert not check("0.51 it is", "1/2", False).correct
    assert not check("72 it is", "72", True).correct
    assert check("72 so \\boxed{72} and", "72", True).correct


def test_the_re_exported_extractor_scores_as_the_number_verifier(write):
    check = load_verifier(write("from rlvr.rewards import extract_answer", "extract_answer")).check
    arguments = "<answer>72</answer><answer>9", "72", True
    assert check(*arguments) == load_verifier("number").check(*arguments)


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "numbers", "number, text, choice, math, code"),
        ("", "mine.py", "file.py:function"),
        ("", "absent.py:f", "Cannot read"),
        ("def g(c, gold): pass", "mine.py:f", "no function 'f'. Name one that it defines: g"),
        ("\ndef f(:", "mine.py:f", "SyntaxError.*line 2"),
        ("import absent_package", "mine.py:f", "absent_package"),
        ("raise SystemExit(0)", "mine.py:f", "failed to load"),
        ("def f(): pass", "mine.py:f", r"takes no completion. Define it as f\(completion, gold\)"),
    ],
)
def test_a_mistake_names_its_cause(write, source, spec, message):
    write(source)
    with pytest.raises(UserError, match=message):
        load_verifier(spec)


@pytest.mark.parametrize(
    ("source", "score"),
    [
        ("def f(text): return len(text)", 3),
        ("def f(text, answer): return len(answer)", 1),
        ("def f(text, gold=None): return text.startswith(gold)", 1),
        ("def f(text, scale=0.5): return scale", 0.5),
    ],
)
def test_a_reward_gets_the_gold_only_if_it_asks(write, source, score):
    assert load_reward(write(source))([ABC])[0].value == score


@pytest.mark.parametrize("result", ["None", "'1'", "[1.0]", "float('nan')", "float('inf')", "10**400", "1 / 0"])
def test_a_bad_reward_stops_the_run(write, result):
    reward = load_reward(write(f"def brevity(text): return {result}", "brevity"))
    with pytest.raises(UserError, match=r"mine\.py:brevity"):
        reward([ABC])


def test_unreadable_golds_are_counted_and_shown():
    with pytest.raises(UserError, match=r"3 of 4 gold.*'Paris', '2x'.*--verifier text"):
        check_golds(load_verifier("number"), ["72", "Paris", "2x", "Paris"])


def test_a_gold_that_breaks_the_verifier_shows_the_error(write):
    with pytest.raises(UserError, match=r"1 of 2.*'x' \(f: ValueError"):
        check_golds(load_verifier(write("def f(c, g): return str(int(g)) in c")), ["1", "x"])


@pytest.mark.parametrize(
    "source",
    [
        "def f(c, g): return c == g",
        "def f(c, g): return c == g[::-1]\ndef reference(gold): return gold[::-1]",
        "def f(c, g): return c == g[::-1]\ndef reference(gold): return None",
    ],
)
def test_a_sound_verifier_with_its_own_format_passes_in_silence(write, capsys, source):
    check_golds(load_verifier(write(source)), ["ab", "cd"])
    assert capsys.readouterr().err == ""


def test_a_word_answer_is_still_an_answer_beside_the_imported_numeric_extractor(tmp_path):
    path = tmp_path / "words.py"
    path.write_text("from rlvr.rewards import extract_answer\ndef check(text, gold):\n    return gold in text\n")
    assert load_verifier(f"{path}:check").check("<answer>Paris</answer>", "Paris", False).answer == "Paris"
