"""A mix whose sets have their own verifiers, formats and token budgets."""

import json
import shlex
from pathlib import Path

import pytest

import rewards
from rlvr.files import read_rows
from rlvr.reporting.wording import cautions
from rlvr.rewards import load_reward, load_verifier
from rlvr.rewards.verifier import in_use, verifier_of_sets
from rlvr.runs.folder import Run
from rlvr.settings.fields import Settings
from rlvr.task import Consent, open_verifier
from rlvr.types import Problem, Rollout, Splits
from tests import tiny

CONFIG = """
data = ["{colours}", "word-list.jsonl", "code.jsonl"]
[sets.word-list]
verifier = "check.py:says_it"
format = "boxed"
instruction = "Box it."
max-tokens = 5
"""


@pytest.fixture
def mix(rlvr, guesser, colours):
    words = [{"question": f"Spell word {n} of list {n * n}", "answer": f"w{'abcdefg'[n % 7]}"} for n in range(40)]
    tiny.write_rows(Path("word-list.jsonl"), words)
    tasks = [
        {
            "prompt": f"def f{n}():\n",
            "test": f"def check(f):\n    assert f() == {n + 1}\n",
            "entry_point": f"f{n}",
            "canonical_solution": f"    return {n + 1}\n",
        }
        for n in range(12)
    ]
    tiny.write_rows(Path("code.jsonl"), tasks)
    Path("check.py").write_text("def says_it(completion, gold):\n    return gold in completion\n")
    Path("mix.toml").write_text(CONFIG.format(colours=colours))
    return ["--config", "mix.toml", "--model", guesser, "--allow-code", "--unsafe-no-sandbox", "--max-tokens", 12]


def test_each_set_is_trained_and_measured_in_its_own_way(rlvr, mix, colours):
    short = "--steps", 2, "--prompts-per-step", 16, "--validate-every", 0, "--shots", 0, "--control", "random"
    outcome = rlvr("run", *mix, *short, "--limit", 3, "--json")
    result, run = outcome.json, Run(Path("grpo-reasoner"))
    assert result["verifier"] == "number for colours, says_it for word-list.jsonl, code for code.jsonl"
    assert list(result["sets"]) == ["colours", "word-list.jsonl", "code.jsonl"]
    assert {"colours", "word-list.jsonl"} <= run.history()[-1]["correct_by_set"].keys()
    assert "(colours " in outcome.err
    assert (run.code / "check.py").exists()

    rows = {row["source"]: row for row in read_rows(Path(result["samples"]))}
    assert "<reasoning>" in rows["colours"]["prompt"]
    assert "Box it." in rows["word-list.jsonl"]["prompt"]
    assert "code block" in rows["code.jsonl"]["prompt"]
    assert rows["word-list.jsonl"]["base"]["tokens"] <= 5 < rows["colours"]["base"]["tokens"]
    assert "budget of each set. Try a larger --sets NAME.max-tokens." in " ".join(cautions(result))
    sampled = [row for step in sorted(run.rollouts.iterdir()) for row in read_rows(step)]
    assert max(row["tokens"] for row in sampled if row["source"] == "word-list.jsonl") == 5

    rlvr("eval", "--allow-code").fails_with("check.py:says_it", "--trust-run")
    assert "already finished" in rlvr(*shlex.split(run.read()["command"])[1:]).err
    alone = rlvr("eval", "--data", "word-list.jsonl", "--trust-run", "--limit", 1, "--json").json
    assert read_rows(Path(alone["samples"]))[-1]["prompt"] == rows["word-list.jsonl"]["prompt"]
    assert (Path(alone["verifier"]).name, alone["decoding"]["max_tokens"]) == ("check.py:says_it", 5)

    flags = "eval", "--trust-run", "--allow-code", "--unsafe-no-sandbox", "--limit", 2, "--json"
    longer = read_rows(Path(rlvr(*flags, "--sets", "word-list.max-tokens=7").json["samples"]))[1]
    assert (longer["prompt"], longer["base"]["tokens"]) == (rows["word-list.jsonl"]["prompt"], 7)
    changed = rlvr(*flags, "--data", "word-list.jsonl", "--verifier", "text", "--max-tokens", 9).json
    assert (changed["verifier"], changed["decoding"]["max_tokens"]) == ("text", 9)

    rlvr("export", "--to", "adapter").fails_with("--set", "colours, word-list.jsonl, code.jsonl")
    exported = Path(rlvr("export", "--to", "adapter", "--set", "word-list", "--json").json["output"])
    assert json.loads((exported / "prompt.json").read_text())["preamble"][0]["content"] == "Box it."


def test_a_run_on_one_set_keeps_its_prompt_beside_a_new_set(rlvr, run, mix, colours):
    own = read_rows(Path(rlvr("eval", "--limit", 1, "--json").json["samples"]))[0]
    flags = "--data", colours, "--data", "word-list.jsonl", "--sets", "word-list.verifier=text"
    result = rlvr("eval", *flags, "--sets", "word-list.instruction=Spell.", "--limit", 2, "--json").json
    first, second = read_rows(Path(result["samples"]))
    assert (first["prompt"], first["tuned"]) == (own["prompt"], own["tuned"])
    assert "Spell." in second["prompt"]
    assert result["verifier"] == "number for colours, text for word-list.jsonl"


def test_a_mistake_in_a_sets_table_is_refused(rlvr, mix):
    rlvr("train", *mix, "--sets", "words.verifier=text").fails_with("the set words", "word-list.jsonl")
    rlvr("train", *mix, "--sets", "code.lr=1").fails_with("cannot have its own `lr`")
    rlvr("train", *mix, "--sets", "code.max-tokens=0").fails_with("--max-tokens cannot be 0 for the set code")
    rlvr("train", *mix, "--sets", "verifier=text").fails_with("the set's name, a dot")


def test_math500_gets_the_math_verifier_beside_gsm8k():
    problems = [Problem("?", "1", origin=Problem("").origin._replace(source=name)) for name in ("gsm8k", "math500")]
    verifier = open_verifier(Settings(data=["gsm8k", "math500"]), Splits((), (), tuple(problems)), Consent())
    assert verifier.name == "number for gsm8k, math for math500"


def test_is_correct_in_a_reward_answers_with_each_sets_verifier():
    origin = Problem("").origin
    rollouts = [Rollout(Problem("?", "7", origin=origin._replace(source=name)), "7.0") for name in "aba"]
    reward = load_reward(lambda completion, gold: rewards.is_correct(completion, gold))
    with in_use(verifier_of_sets({"a": load_verifier("number"), "b": load_verifier("text")})):
        assert [score.value for score in reward(rollouts)] == [1, 0, 1]
