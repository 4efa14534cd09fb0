"""Under the number verifier, a gold is a value, and not a text that holds one."""

import pytest

from rlvr.notices import UserError
from rlvr.rewards import canonical, check_golds, is_correct, load_verifier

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
