"""Ways that models write an answer. These cases are model-written and model-labelled."""

import pytest

from rlvr.rewards import extract_answer, is_correct

PHRASES = {
    "72": [
        "072", "７２", "٧٢", "\u00a072\u202f", "7\u200b2", "(72)", "[72]", "`72`", "*72*", "_72_",
        "<b>72</b>", "72!", "72°", "72^\\circ", "72^{\\circ}C", "72\\,\\text{km}", "72\\ \\mathrm{m}^{2}",
        "72 m2", "72 km/h", "\\(72\\)", "$$72$$", "≈ 72", "~72", "about 72", "USD 72", "Rs. 72", "72$",
        "72nd", "7.2e1", "7.2E+1", "7.2 \\times 10^{1}", "720 × 10⁻¹", "seventy-two", "Seventy two clips",
        "seventy-two dozen", "144/2", "72 (48 + 24)", "72 clips (48 in April, 24 in May)",
        "72 clips in 2 months", "72 out of 100", "After 2 months she has 72",
        "She sold 72 clips in 2 months", "72, not 96", "72 because 48 + 24 = 72", "72 = 48 + 24",
        "(48 + 24) = 72", "x_1 = 72", "72 or 72.0", "Total: 72", "Total - 72", "72 (seventy-two)",
        "72 minutes (1.2 hours)", "72 H2O molecules", "72:00", "72 CO2 tanks", "72 T-shirts",
        "72 apples or pears", "$\\displaystyle 72$", "72 more", "\\text{Total} = 72", "72 \\text{ cm}^3",
    ],
    "0.5": [
        ".5", "$.50", "\\frac12", "\\dfrac{1}{2}", "\\tfrac 1 2", "1 / 2", "1⁄2", "one half", "one-half",
        "half", "5e-1", "zero point five", "\\frac{-1}{-2}", "\\left(\\frac{1}{2}\\right)", "1/2 or 0.5",
        "{1 \\over 2}",
    ],
    "2.5": ["2½", "2\\frac{1}{2}", "2 \\frac12", "2 and 1/2", "two and a half", "2 and a half hours"],
    "-2.5": ["-2 1/2", "-\\frac{5}{2}", "\\frac{-5}{2}", "-2½"],
    "-0.5": ["-½", "-.5", "x = - \\frac{1}{2}"],
    "1/3": ["2/6", "⅓", "one third", "\\frac{1}{3}", "0.\\overline{3}"],
    "-40": [
        "$-40", "–40", "−$40", "-\\$40", "negative 40", "minus forty", "x = -40", "x=-40",
        "10 - 50 = -40",
    ],
    "0": ["-0", "0.00", "zero"],
    "1250": [
        "1\\,250", "1,\\!250", "1\u202f250", "1'250", "1.25k", "1.25 thousand", "\\$1,250.00",
        "one thousand two hundred and fifty", "twelve hundred fifty",
    ],
    "1200000": [
        "1.2 million", "$1.2M", "12,00,000", "1.2 \\text{ million}", "1.2 \\cdot 10^6",
        "12 hundred thousand",
    ],
    None: [
        "72 or 96", "72, or 96", "72 (or 96)", "72 and 96", "60-72", "60–72", "60 – 72", "60 to 72",
        "$60-$72", "60 ~ 72", "between 60 and 72", "72 clips or 96 clips", "72 or ninety-six",
        "seventy or eighty", "72. Or maybe 96", "72 ± 2", "72 or more", "at least 72", "more than 72",
        "> 72", "x \\le 72", "not 72", "48 + 24", "96 - 24", "8 x 9", "8 \\times 9", "8*9", "2^3", "2³",
        "10^{999}", "1e999", "\\sqrt{72}", "72\\pi", "\\frac{72}{x}", "\\frac{48 + 24}{2}", "3:45",
        "1.2.3", "1,25", "1/2/3", "x = 72 or x = 96", "2(36)", "72 (48 + 24) or 96", "(48 + 24) / 2",
        "48 + 24 = 70 + 2", "9" * 500, "72/0", "72+",
        "over 72", "just under $72", "up to 72", "above 72", "below 72", "almost 72", "larger than 72",
        "less than or equal to 72", "72 and up", "72 or over", "x = over 72", "It is over 72 days",
        "half of 72", "two thirds of 72", "twice 72", "double 72", "three times 72", "72 times two", "72 halved",
        "the square of 72", "the cube root of 72", "a multiple of 72", "72 to the power of two", "log(72)",
        "ln 72", "log_2(72)", "sin(72°)", "\\exp(72)", "f(72)", "\\lfloor 72 \\rfloor", "anything but 72",
        "other than 72", "not equal to 72", "It cannot be 72", "She sold over 72 clips",
    ],
}  # fmt: skip
POSITIONS = ["<answer>{}</answer>", "So \\boxed{{{}}} after 9 steps", "The answer is {}.\nThat took 9 steps."]


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize("value", PHRASES)
def test_a_phrase_reads_the_same_in_every_position(value, position):
    read = {phrase: extract_answer(position.format(phrase)) for phrase in PHRASES[value]}
    assert {phrase: answer for phrase, answer in read.items() if answer != value} == {}


@pytest.mark.parametrize("position", ["#### {}", "She sold {} clips.", "So we get {}", *POSITIONS])
@pytest.mark.parametrize(
    "hedge",
    ["72 or 96", "$72 or $96", "60-72", "60–72", "60 to 72", "between 60 and 72", "72 (or 96)", "48 + 24"],
)
def test_a_hedge_is_no_answer_in_any_position(hedge, position):
    assert extract_answer(position.format(hedge)) is None


@pytest.mark.parametrize("position", ["{}.", *POSITIONS])
def test_ordinary_prose_is_no_bound_and_no_sum(position):
    prose = [
        "He has 72 left over", "It adds up to 72", "That rounds up to 72", "The hall holds up to 72 people",
        "Left over: 72", "He has left over 72 pens", "It is spread over 72 days", "They log 72 km", "Half of it is 72",
        "The other half is 72", "She goes 72 times a year", "It costs $72 plus tax", "A total of 72",
        "Over 3 days she sold 72", "It is 72 more than before", "He had few but 72 is enough", "Double that is 72",
    ]  # fmt: skip
    assert {phrase: extract_answer(position.format(phrase)) for phrase in prose} == dict.fromkeys(prose, "72")


@pytest.mark.parametrize(
    ("completion", "answer"),
    [
        ("<ANSWER>72</Answer> 9", "72"),
        ('<answer unit="clips" n="2">72</answer> 9', "72"),
        ("<reasoning>9</reasoning><answer>72", "72"),
        ("<answer>72<answer>", "72"),
        ("<answer>96<answer>72</answer>", None),
        ("<answer>72 or 96</answer><answer>72</answer>", None),
        ("<answer>...</answer> is the format. <answer>72</answer>", "72"),
        ("<answer>one number</answer> is the format. <answer>72</answer>", "72"),
        ("<answer>your final number here</answer> So \\boxed{72}", "72"),
        ("I use <answer> tags. 48 + 24 gives \\boxed{72} in 2 steps", "72"),
        ("Between <answer> and </answer> goes 9 more than 63. <answer>72</answer>", "72"),
        ("<reasoning>48 + 24 = 72</reasoning><answer></answer>", None),
        ("<reasoning>48 + 24 = 72</reasoning><answer>unknown</answer>", None),
        ("<answer>72, 96</answer>", None),
        ("<answer>72\n96</answer>", None),
        ("<answer>72 96</answer>", None),
        ("<answer>x = 72, x = 96</answer>", None),
        ("<answer>3 hours and 20 minutes</answer>", None),
        ("<answer>72 or \\boxed{96}</answer>", None),
        ("<answer>- 72</answer>", "-72"),
        ("<answer>48 / 2 = 24 in May.\n48 + 24 = 72 in all.</answer>", "72"),
        ("<answer>She sold 48 in April and 24 in May, 72 in all.</answer>", "72"),
        ("<answer>Each holds 8 or 9 pens.\nSo she has 72.</answer>", "72"),
        ("<answer>May is 24, which is half of 48. So the total is 72.</answer>", "72"),
        ("<answer>1. April is 48.\n2. May is 24.\n3. The total is 72.</answer>", "72"),
        ("<think><answer>96</answer></think><answer>72</answer>", "72"),
        ("so \\boxed{96}?</think>She has 72.", "72"),
        ("<think>The answer is 72.</think>", None),
        ("<think>The answer is 72. <answer>72</answer>", None),
        ("\\boxed{72} or \\boxed{96}", None),
        ("$\\boxed{72}$ or $\\boxed{96}$", None),
        ("\\boxed{72} or 96", None),
        ("\\boxed{72} or \\boxed{72}", "72"),
        ("\\boxed{72}. Put it in \\boxed{}.", "72"),
        ("$\\boxed 72$ in 2 steps", "72"),
        ("\\fbox{72} in 2 steps", "72"),
        ("\\boxed{\\boxed{72}}", "72"),
        ("#### Step 1\nApril is 48.\n#### Step 2\nThe total is 72.", "72"),
        ("#### 1. Find May\nIt is 24.\n#### 2. Add\nThe total is 72.", "72"),
        ("#### Final Answer\n72\n\nChecked 2 ways.", "72"),
        ("#### Answer: 72\nChecked 2 ways.", "72"),
        ("####72", "72"),
        ("Final answer: 72. Checked 2 ways.", "72"),
        ("**Answer**: 72\nChecked 2 ways.", "72"),
        ("The final answer is:\n\\[\n72\n\\]\nChecked 2 ways.", "72"),
        ("The answer to the question is 72. Checked 2 ways.", "72"),
        ("The answer is 96. No, wait. The answer is 72.", "72"),
        ("The answer is 72. I hope the answer is right, after 2 checks.", "72"),
        ("The answer is as follows:\n48 + 24 = 72", "72"),
        ("The answer is found in 2 steps.\nMay is 24.\nThe total is 72.", "72"),
        ("Answer: She sold 48 in April.\nWith May that is 72.", "72"),
        ("48 + 24 = <<48+24=72>>72", "72"),
        ("96-24=72", "72"),
        ("It rose from 60 to 72.", "72"),
        ("It ranges from 60 to 72.", None),
        ("She buys a dozen.", "12"),
        ("<answer>72\nShe sold 48 and then 24 more.</answer>", "72"),
        ("<answer>It is 72. It might be 96.</answer>", None),
        ("<answer>The 3 children had 72 shells.</answer>", "72"),
        ("<answer>He gets 8 shares, which is 8 * 9 = 72</answer>", "72"),
        ("<answer>3 hours 20 minutes</answer>", None),
        ("<answer>7e-199</answer>", None),
        ("It falls to -5.", "-5"),
        ("It is \\frac{3}{4}.", "0.75"),
        ("It costs 1,250.50.", "1250.5"),
        ("It covers 48 cm^2.", "48"),
        ("She has 72 clips (48 + 24).", "72"),
        ("Totals:\n- 72 clips", "72"),
        ("She has seventy-two clips.", "72"),
        ("I cannot do this one.", None),
        ("", None),
    ],
)
def test_finds_the_answer_in_a_completion(completion, answer):
    assert extract_answer(completion) == answer


@pytest.mark.parametrize(
    "completion",
    [
        "She has 72", "She has 72 clips and", "The answer is 72", "The answer is 72,",
        "The answer is 72 or", "#### 72", "<answer>72", "\\boxed{72", "\\boxed 72",
        "<think>The answer is 72. But",
    ],
)  # fmt: skip
def test_a_cut_off_completion_must_have_finished_its_answer(completion):
    assert not is_correct(completion, "72", cut_off=True)


@pytest.mark.parametrize(
    "completion",
    [
        "<answer>72</answer> Next, 9", "<answer>72</answer><answer>9", "<answer>72</ans",
        "\\boxed{72} Next, 9", "#### 72\nNext, 9", "The answer is 72. Next, 9",
    ],
)  # fmt: skip
def test_a_finished_answer_survives_a_later_cut(completion):
    assert is_correct(completion, "72", cut_off=True)
