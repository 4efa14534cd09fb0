import pytest

from rlvr.rewards import load_verifier

check = load_verifier("text").check


@pytest.mark.parametrize(
    ("completion", "gold"),
    [
        ("<answer>\n new \u00a0YORK </answer>", "New York"),
        ("<answer>Cafe\u0301</answer>", "café"),
        ("<answer>**“it’s”**.</answer>", "it's"),
        ("<answer>...</answer><answer>yes</answer><answer>Yes.</answer>", "yes"),
        ("<answer>\\boxed{\\text{east}}</answer>", "east"),
        ("<answer>?</answer>", "?"),
        ("<answer>answer</answer>", "answer"),
        ("The answer is Paris. It lies on the Seine.", "Paris"),
        ("#### Working\nIt lies on the Seine.\n#### Paris", "Paris"),
        ("It lies on the Seine.\nParis\n", "Paris"),
        ("<reasoning>It lies on the Seine.</reasoning> Paris", "Paris"),
        ("The answer is St. Louis.", "St. Louis"),
        ("The answer is **J. K. Rowling**. She wrote it.", "J. K. Rowling"),
        ("<answer>The answer is E. coli.</answer>", "E. coli"),
        ("The answer is Panic! at the Disco.", "Panic! at the Disco"),
        ("The answer is Main St. It is near.", "Main St."),
        ("The answer is B. It is near.", "B"),
        ("Dr. No", "The answer is Dr. No."),
        ("<answer>(B)</answer>", "B"),
        ("<answer>B)</answer>", "(b)"),
        ("<answer>*Paris*</answer>", "Paris"),
        ("<answer>***Paris***</answer>", "Paris"),
        ("<answer>_Paris_</answer>", "Paris"),
        ("The answer is *Paris.* Yes.", "Paris"),
        ("**Answer: Paris**", "Paris"),
        ("<answer>H₂O</answer>", "H2O"),
        ("<answer>10²</answer>", "10^2"),
    ],
)
def test_the_same_text_is_right(completion, gold):
    assert check(completion, gold, False).correct


@pytest.mark.parametrize(
    ("completion", "gold"),
    [
        ("<answer>Paris or Lyon</answer>", "Paris"),
        ("<answer>Lyon</answer><answer>Paris</answer>", "Paris"),
        ("<answer>cafe</answer>", "café"),
        ("<answer>7.0</answer>", "7"),
        ("<answer>C</answer>", "C++"),
        ("<answer></answer>", ""),
        ("The answer is St. Louis.", "St"),
        ("The answer is St. Paul.", "The answer is St. Louis."),
        ("<answer>10²</answer>", "102"),
        ("<answer>10₂</answer>", "102"),
        ("<answer>A*</answer>", "A"),
        ("<answer>init</answer>", "__init__"),
        ("<answer>(1, 2)</answer>", "[1, 2]"),
        ("<think>\nParis", "Paris"),
    ],
)
def test_other_text_is_wrong(completion, gold):
    assert not check(completion, gold, False).correct


def test_a_cut_off_completion_needs_a_finished_answer():
    assert not check("Paris", "Paris", True).correct
    assert not check("<answer>Paris", "Paris", True).correct
    assert not check("The answer is Paris", "Paris", True).correct
    assert not check("The answer is St. Louis", "St. Louis", True).correct
    assert check("<answer>Paris</answer> and", "Paris", True).correct
