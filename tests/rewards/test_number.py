"""The number verifier as a whole. `verifier_cases.jsonl` is model-written and model-labelled."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlvr.rewards import canonical, extract_answer, format_reward, is_correct, load_verifier

ROOT = Path(__file__).parents[2]
GSM8K = ROOT.parent / "shared" / "data" / "gsm8k"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


CASES = rows(Path(__file__).with_name("verifier_cases.jsonl"))
POSITIONS = ["<answer>{}</answer>", "\\boxed{{{}}}", "#### {}", "The answer is {}.", "That leaves {} in all."]
PIECES = [
    "<answer>", "</answer>", "<think>", "</think>", "<reasoning>", "</reasoning>", "\\boxed{", "{", "}",
    "####", "answer is ", "\\frac", "(", ")", " or ", "=", "-", "/", ",", ".", " ", "\n", "$", "^", "e",
    "0", "7", "000", "½", "²", "٣", "one", " million", " mıllıon", "İ",
]  # fmt: skip
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=25).map("".join)
values = st.fractions(min_value=-(10**20), max_value=10**20, max_denominator=10**6)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_labelled_case(case):
    assert is_correct(case["completion"], case["gold"]) is case["correct"]


@pytest.mark.skipif(not GSM8K.exists(), reason="needs a local copy of GSM8K")
def test_every_gsm8k_solution_passes_its_own_gold_and_no_other():
    solutions = [row["answer"] for split in ("train", "test") for row in rows(GSM8K / f"{split}.jsonl")]
    golds = [int(solution.rpartition("####")[2].replace(",", "")) for solution in solutions]
    pairs = list(zip(solutions, golds, strict=True))
    assert sum(is_correct(solution, str(gold)) for solution, gold in pairs) == 8792
    assert not any(is_correct(solution, str(gold + 1)) for solution, gold in pairs)


@pytest.mark.parametrize(
    ("completion", "tagged", "marked"),
    [
        ("<think>9</think><answer>\n$72 </answer>", True, "$72"),
        ("İ so \\boxed{72}.", False, "72"),
        ("9\n#### 72\n", False, "72"),
        ("The answer is 72. Done", False, "72"),
        ("From 9 it fell to -1,072.5 today", False, "-1,072.5"),
    ],
)
def test_the_verdict_says_where_the_answer_stood(completion, tagged, marked):
    verdict = load_verifier("number").check(completion, "72", False)
    assert (verdict.tagged, completion[slice(*verdict.span)]) == (tagged, marked)


@pytest.mark.parametrize(
    ("gold", "value"),
    [(" $1,250.50 ", "1250.5"), ("007", "7"), ("2/6", "1/3"), ("5 m", "5"), ("48 + 24\n#### 72", "72")]
    + [(gold, None) for gold in ["", "Paris", "2x", "(3, 4)", "3\\sqrt{2}", "B12", "x + 1", "2024-01-05", "3 + 4i"]],
)
def test_a_gold_must_be_one_number(gold, value):
    assert canonical(gold) == value


def test_no_answer_does_not_match_an_unreadable_gold():
    assert not is_correct("I give up.", "Paris")


def test_threads_agree_with_the_labels():
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda case: is_correct(case["completion"], case["gold"]), CASES * 5))
    assert verdicts == [case["correct"] for case in CASES * 5]


def test_importing_loads_no_heavy_library():
    probe = "import sys, rlvr.rewards; print(*{'torch', 'sympy', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], cwd=ROOT, text=True) == "\n"


@seeded
@given(values, st.integers(1, 50), st.sampled_from(POSITIONS))
def test_equal_values_have_one_spelling(value, factor, position):
    answer = extract_answer(position.format(f"{value.numerator * factor}/{value.denominator * factor}"))
    assert Fraction(answer) == value
    assert answer == canonical(str(value)) == canonical(answer)


@seeded
@given(st.integers(-(10**18), 10**18), st.sampled_from(["{}", "{:,}", "${:,}.00"]), st.sampled_from(POSITIONS))
def test_neighbouring_integers_are_told_apart(value, style, position):
    completion = position.format(style.format(value))
    assert [is_correct(completion, str(value + step)) for step in (-1, 0, 1)] == [False, True, False]


@seeded
@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=4, unique=True), st.sampled_from(POSITIONS))
def test_offering_several_values_never_pays(options, position):
    assert extract_answer(position.format(" or ".join(map(str, options)))) is None
    assert extract_answer("".join(f"<answer>{option}</answer>" for option in options)) is None


@seeded
@given(noise, st.booleans())
@example("7 or \\boxed{7", False)
def test_any_text_gets_a_well_formed_verdict(text, cut_off):
    verdict = load_verifier("number").check(text, "7", cut_off)
    assert verdict.correct == (verdict.answer == "7")
    if verdict.answer is not None:
        assert 0 <= verdict.span[0] < verdict.span[1] <= len(text)
        assert canonical(verdict.answer) == verdict.answer
    assert format_reward(text) in (0, 1)
