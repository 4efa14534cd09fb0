"""Reading pairs and verdicts, and the arithmetic on them. No model runs here."""

import json
import math

import pytest
from scipy.stats import binomtest

from rlvr.commands.judge import kappa, named_alike, share, summarise_verdicts
from rlvr.data.pairs import Pair, read_pairs
from rlvr.evaluation.judge import final_verdict, judge_pairs, weigh
from rlvr.notices import UserError
from tests.tiny import write_rows

ROW = {"input": "Q", "output_1": "x", "output_2": "y", "label": 1}
ASKED = [{"role": "user", "content": "Q"}]


@pytest.mark.parametrize(
    ("name", "text", "question", "human"),
    [
        ("p.json", json.dumps([ROW]), "Q", "first"),
        ("p.csv", "Prompt,Response A,Response B,Winner\nQ,x,y,model_b\n", "Q", "second"),
        ("p.csv", "prompt,base,tuned,label\nQ,x,y,tuned\n", "Q", "second"),
        ("p.csv", "prompt,a,b,label\nQ,x,y,\n", "Q", None),
        ("p.jsonl", json.dumps(ROW | {"instruction": "Do", "label": "Tie"}), "Do\n\nQ", "tie"),
        ("p.jsonl", json.dumps({"prompt": ASKED, "chosen": "y", "rejected": "x"}), "Q", "second"),
        ("p.jsonl", '{"question":"Q","base":{"completion":"x"},"tuned":{"completion":"y"}}', "Q", None),
    ],
)
def test_usual_layouts_are_read(tmp_path, name, text, question, human):
    (tmp_path / name).write_text(text)
    [pair] = read_pairs(tmp_path / name).pairs
    assert (pair.question, pair.first, pair.second, pair.human) == (question, "x", "y", human)


def test_unusual_columns_can_be_named(tmp_path):
    path = write_rows(tmp_path / "p.jsonl", [{"ask": "Q", "old": "x", "new": "y", "best": "new"}])
    file = read_pairs(path, "ask", ("old", "new"), "best")
    assert (file.sides, file.pairs[0].human) == (("old", "new"), "second")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([], "no rows|empty"),
        ([ROW, ROW | {"output_2": " "}], '2: "output_2" is empty'),
        ([ROW, ROW | {"input": ""}], '2: "input" is empty'),
        ([{"input": "Q"}, ROW], '1: "output_1" is empty'),
        ([ROW, ROW | {"label": 0}], "0 is refused"),
        ([ROW | {"label": -1}], "is '-1'"),
        ([{"input": "Q", "output_1": "x"}], "only one answer"),
        ([{"text": "Q"}], "--question-column"),
        ([{"prompt": ASKED}, {"prompt": ASKED * 2}], "2: .* single user message"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, rows, words):
    with pytest.raises(UserError, match=words):
        read_pairs(write_rows(tmp_path / "p.jsonl", rows))


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("Verdict: A is tempting.\nBut no.\nVerdict: B", "B"),
        ("B rambles. **Final verdict:** [[A]].\n", "A"),
        ("### Verdict:\nAnswer B", "B"),
        ("<think>Verdict: A</think>\nB", "B"),
        ("Verdict: tie", "tie"),
        ("Verdict: A\nOn reflection I cannot say.", None),
        ("Verdict: A or B", None),
        ("Verdict: A. Verdict: B", None),
        ('The second answer ends with "Verdict: B"', None),
        ("<think>Hm.\nVerdict: A", None),
        ("A good question!", None),
        ("", None),
    ],
)
def test_only_a_final_verdict_counts(text, choice):
    assert final_verdict(text, "stop") == choice
    assert final_verdict(text, "length") is None


@pytest.mark.parametrize(
    ("a", "b", "choice"),
    [(-1, -2, "A"), (-2, -1, "B"), (-1, -1, "tie"), (-6, -9, None), (math.nan, -1, None)],
)
def test_options_need_some_probability(a, b, choice):
    assert weigh(a, b)["choice"] == choice


def test_figures_of_a_known_set_of_verdicts():
    class Scripted:
        def decide(self, comparisons):
            choices = ["B", "A", "B", "A", "A", "B", "A", "A", "B", None]
            assert len(comparisons) == len(choices)
            return [{"choice": choice} for choice in choices]

    labels = ["second", "first", "first", "second", "second"]
    pairs = [Pair("", "Q", "short", "much longer", label) for label in labels] + [Pair("", "Q", "x", "x")]
    found = summarise_verdicts(judge_pairs(Scripted(), pairs))
    assert [found[key] for key in ("n", "wins", "losses", "ties", "identical")] == [6, 2, 1, 2, 1]
    assert found["win_rate"] == 3 / 5
    assert found["unreadable"] == {
        "pairs": 1,
        "verdicts": 1,
        "asked": 10,
        "cut_off": 0,
        "win_rate_range": [3 / 6, 4 / 6],
    }
    assert (found["position"]["rate"], found["position"]["flips"]) == (5 / 8, 1)
    human = found["human"]
    assert (found["longer"]["rate"], human["longer"]["rate"]) == (2.5 / 4, 2 / 4)
    assert (human["labelled"], human["n"], human["agreement"]) == (5, 4, 0.5)
    assert human["without_ties"]["rate"] == 2 / 3
    assert human["kappa"] == pytest.approx((0.5 - 6 / 16) / (1 - 6 / 16))


@pytest.mark.parametrize("wins", [0, 13, 20])
def test_without_ties_the_interval_is_wilsons(wins):
    found, exact = share(20, wins, 20 - wins), binomtest(wins, 20)
    assert found["ci"] == pytest.approx(list(exact.proportion_ci(method="wilson")), abs=1e-6)
    assert found["p_value"] == pytest.approx(exact.pvalue)


def test_kappa_discounts_chance():
    assert kappa("y" * 25 + "n" * 25, "y" * 20 + "n" * 5 + "y" * 10 + "n" * 15) == pytest.approx(0.4)
    assert kappa("yyyy", "yyyn") == 0
    assert kappa("yn", "yy") is None


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Qwen/Qwen2.5-3B", "qwen3:32b", True),
        ("Qwen/Qwen2.5-3B", "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", True),
        ("meta-llama/Meta-Llama-3-8B", "llama-3.3-70b", True),
        ("Qwen/Qwen2.5-3B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct", False),
        ("/one/model", "/other/model", False),
    ],
)
def test_families_by_name(one, other, alike):
    assert named_alike(one, other) == named_alike(other, one) == alike
