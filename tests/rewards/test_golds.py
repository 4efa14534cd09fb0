"""Under the number verifier, a gold is a value, and not a text that holds one."""

from pathlib import Path

import pytest

from rlvr.errors import UserError
from rlvr.rewards import canonical, check_golds, is_correct, load_verifier
from tests import tiny

VALUES = [
    "$5", "5$", "€5", "5 €", "USD 5", "Rs. 5", "US$5", "₽5", "+5", "5.", "5%", "5 °C", "5^\\circ", "5 clips", "5kg",
    "5V", "5 km/h", "5 m/s^2", "5 cm²", "5 sq. ft.", "5 miles per hour", "$5/hour", "5 (apples)", "5 T-shirts",
    "5 marbles", "5个", "5th", "five", "x = 5", "$5$", "**5**", "5\\text{ cm}", "\\boxed{5}", "The answer is 5.",
]  # fmt: skip
REFUSED = {
    "minus before": ["(1234)", "($1,234.50)", "$(12)", "(5%)", "1234-", "12.5 -", "1234 CR"],
    "spreadsheet": ["4-Mar", "Mar-04", "4 March", "March 4", "4th of July", "1/Feb"],
    "kelvins": ["300K"],
    "label or a sentence": [
        "Room 101", "#5", "No. 5", "221B", "5M", "10 Downing Street", "5th Avenue", "4 pm", "44 BC", "about 5", "5?",
        "5!", "COVID-19", "7-Eleven", "She sold 72 clips.", "72 clips were sold", "The answer is Route 66.",
    ],
}  # fmt: skip


def test_a_value_may_have_a_unit_or_a_currency():
    assert {gold: canonical(gold) for gold in VALUES} == dict.fromkeys(VALUES, "5")


@pytest.mark.parametrize(("gold", "cause"), [(gold, cause) for cause, golds in REFUSED.items() for gold in golds])
def test_a_gold_that_only_holds_a_number_is_refused_with_the_cause(gold, cause):
    with pytest.raises(UserError, match=rf"1 of 2.*{cause}.*--verifier text"):
        check_golds(load_verifier("number"), ["72", gold])
    assert not is_correct(gold, gold)


def test_an_extractor_compares_a_label_as_text():
    def extract_answer(text):
        return text

    check = load_verifier(extract_answer).check
    assert check("room 101", "Room 101", False).correct
    assert not check("Suite 101", "Room 101", False).correct
    assert check("about 101", "101", False).correct


def test_a_first_release_verifier_that_builds_on_ours_draws_a_warning(capsys):
    own = load_verifier(lambda text, gold: is_correct(text, gold))
    check_golds(own, ["72", "Room 101"], reader=1)
    assert "may fail" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"1 of 2.*'Paris'"):
        check_golds(own, ["Paris", "Room 101"], reader=1)


def test_the_first_releases_reader_keeps_its_reading_with_a_warning(rlvr, run):
    rows = tiny.colour_problems()[:6]
    tiny.write_rows(Path("plain.jsonl"), rows)
    tiny.write_rows(Path("rooms.jsonl"), [row | {"answer": f"Room {row['answer']}"} for row in rows])
    rlvr("eval", "--data", "rooms.jsonl").fails_with("'Room ", "label")
    old = rlvr("eval", "--data", "rooms.jsonl", "--reader", 1, "--json")
    assert "6 of 6 gold answers only hold a number" in old.err
    assert (
        old.json["tuned"]["pass_at_1"] == rlvr("eval", "--data", "plain.jsonl", "--json").json["tuned"]["pass_at_1"] > 0
    )
