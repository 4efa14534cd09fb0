"""Lettered options. These cases are model-written and model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlvr.notices import UserError
from rlvr.rewards import check_golds, load_verifier

CHOICE = load_verifier("choice")
PHRASES = {
    "B": [
        "B", "b", "(B)", "(b)", "B)", "[B]", "**B**", "*B*", "'B'", "$B$", "\\text{(B)}", "\\textbf{(B) } 42", "Ｂ",
        "B: Paris", "B. Paris", "B) Paris", "(B) Paris", "B - Paris", "B (Paris)", "Option B", "choice (b)",
        "Paris (B)", "B because A is too small", "B, not A", "B, I think", "B, a mammal", "I think B", "B or B",
        "B. John F. Kennedy", "B. Gould and E. O. Wilson",
        "B: Vitamin C", "B. A dog", "B. I and II only", "B) x or y is even",
    ],
    "A": ["A", "a", "A. A dog", "A because it barks", "A is correct", "(A) I only"],
    "I": ["I", "(I)", "I: none of these"],
    "D": ["D. Both A and B", "D: either A or B", "D) Hepatitis B or C", "D. Neither A nor B"],
    "E": ["E: text", "E:text"],
    None: [
        "A or B", "a or b", "(A) or (B)", "A, B", "A and B", "A/B", "A, B, C, D", "(A) (B)", "AB", "B (or C)",
        "B, maybe C", "B. Or maybe C", "A. Paris or B. Lyon", "A) Paris B) Lyon", "either A or B", "option A or C",
        "not B", "not (B)", "anything except (B)", "B is wrong", "A dog", "a dog", "I do not know", "I'm unsure",
        "B cells", "C++", "Vitamin C", "Paris", "2", "B, but it could be C",
    ],
}  # fmt: skip


def picked(completion, cut_off=False):
    return CHOICE.check(completion, "B", cut_off).answer


@pytest.mark.parametrize("position", ["<answer>{}</answer>", "So \\boxed{{{}}}", "The answer is {}.\nDone.", "{}"])
def test_a_phrase_picks_the_same_letter_in_every_position(position):
    expected = {phrase: letter for letter, phrases in PHRASES.items() for phrase in phrases}
    assert {phrase: picked(position.format(phrase)) for phrase in expected} == expected


@pytest.mark.parametrize(
    ("completion", "letter"),
    [
        ("<answer>A</answer><answer>B</answer>", None),
        ("<answer>A. Paris\nB. Lyon</answer>", None),
        ("<answer>B</answer><answer>(B) Paris</answer>", "B"),
        ("<answer>A is too small, so the answer is B.</answer>", "B"),
        ("<think>The answer is A.</think>B", "B"),
        ("<reasoning>A. No.\nC. No.</reasoning> B", "B"),
        ("\\boxed{A} or \\boxed{B}", None),
        ("\\boxed{A} or B", None),
        ("A or \\boxed{B}", None),
        ("The answer is A.\nOr maybe B.", None),
        ("The answer is B. I hope this answer is useful.", "B"),
        ("The answer is B. A is too small.", "B"),
        ("It is \\boxed{42}, so the answer is (C).", "C"),
        ("**Answer: B**", "B"),
        ("B. Paris\n\nIt lies on the Seine.", "B"),
        ("A. Lyon\nB. Paris\nC. Nice", None),
        ("A. Lyon\nB. Paris\nC. Nice\nB", "B"),
        ("A. Lyon\nB. Paris\nSo I choose B.", "B"),
        ("A cat is a mammal.\nThe correct option is C.", "C"),
        ("Thus B is the best answer.", "B"),
        ("A\nOn reflection, I choose B.", None),
        ("", None),
    ],
)
def test_finds_the_letter_in_a_completion(completion, letter):
    assert picked(completion) == letter


def test_a_cut_off_completion_needs_a_finished_answer():
    assert picked("The answer is A", cut_off=True) is None
    assert picked("B", cut_off=True) is None
    assert picked("The answer is B. It", cut_off=True) == "B"


@pytest.mark.parametrize("gold", ["B", "b", "(B)", "B)", "B. Paris", "B: A or C", "\\boxed{B}", "The answer is B."])
def test_a_gold_is_its_letter(gold):
    check_golds(CHOICE, [gold])
    assert [letter for letter in "ABC" if CHOICE.check(letter, gold, False).correct] == ["B"]


@pytest.mark.parametrize("gold", ["Paris", "2", "AB", "A, C", "A dog", "Vitamin (C)"])
def test_a_gold_that_is_not_one_letter_is_refused(gold):
    with pytest.raises(UserError, match=r"1 of 2.*option's letter"):
        check_golds(CHOICE, ["A", gold])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"ABIa()\n.:*{} İ", " or ", "<answer>", "</answer>", "\\boxed{", "answer is "])))
def test_any_text_gets_a_well_formed_verdict(pieces):
    text = "".join(pieces)
    score = CHOICE.check(text, "B", False)
    assert score.correct == (score.answer == "B")
    assert score.answer is None or score.answer in text[slice(*score.span)].upper()
