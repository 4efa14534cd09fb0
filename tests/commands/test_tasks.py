"""A user's own task, from its rows to its lift."""

from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

import rlvr as library
from rlvr.files import read_json, read_rows, write_json
from tests import tiny

ROWS = tiny.colour_problems()
TASK = """
def near(completion, gold):
    return 1 if f">{gold}<" in completion else 0.25 * ("</answer>" in completion)
def shout(row):
    return row["question"].upper()
def two(completion):
    return 2
"""


def test_part_credit_weights_and_mixed_sets(rlvr, recipe, colours):
    Path("task.py").write_text(TASK)
    tiny.write_rows(Path("more.jsonl"), [row | {"question": row["question"] + " A"} for row in ROWS[:100]])
    rewards = [word for weight in (0.5, 3) for word in ("--reward", "task.py:two", "--reward-weight", weight)]
    task = [*recipe, "--data", "more.jsonl", "--verifier", "task.py:near", *rewards, "--steps", 4]
    result = rlvr("run", *task, "--json").json

    step = read_rows(Path("grpo-reasoner/metrics.jsonl"))[1]
    assert (step["reward/two"], step["reward/two-2"], step["reward/near"]) == (2, 2, step["score"])
    assert step["correct"] < step["score"] == pytest.approx(step["reward"] - 7, abs=1e-5)

    rows = read_rows(Path(result["samples"]))
    base, tuned = ([row[arm]["value"] for row in rows] for arm in ("base", "tuned"))
    assert (result["base"]["mean_score"], result["tuned"]["mean_score"]) == (fmean(base), fmean(tuned))
    padded = stats.ttest_rel([*tuned, 1, 0], [*base, 0, 1]).confidence_interval()
    assert result["score_lift"]["lift_ci"] == pytest.approx(list(padded))

    alone = rlvr("eval", "--trust-run", "--data", colours, "--json").json
    assert list(result["sets"]) == ["colours", "more.jsonl"]
    assert result["sets"]["colours"].items() <= alone.items()
    assert rlvr("eval", "--trust-run", "--json").json["sets"] == result["sets"]
    assert rlvr("eval", "--trust-run", "--data", "more.jsonl", "--json").json["n"] == result["sets"]["more.jsonl"]["n"]
    assert "tuned on colours + more.jsonl\n" in Path(rlvr("export", "--json").json["output"], "README.md").read_text()
    assert "already finished" in rlvr("train", *task).err
    rlvr("train", *task, "--pass-mark", 0.2).fails_with("--pass-mark was 1.0")


def test_a_runs_to_problem_needs_trust_and_carries_over_to_other_data(rlvr, recipe):
    Path("task.py").write_text(TASK)
    assert rlvr("train", *recipe, "--to-problem", "task.py:shout", "--steps", 1).code == 0
    other = tiny.write_rows(Path("other.jsonl"), ROWS[:2])
    rlvr("eval", "--data", other).fails_with("task.py:shout", "--trust-run")
    result = rlvr("eval", "--data", other, "--trust-run", "--json").json
    assert read_rows(Path(result["samples"]))[0]["question"] == ROWS[0]["question"].upper()


def test_a_worked_example_is_one_that_the_verifier_accepts(plan_for):
    def examples(rows, verifier):
        plan = plan_for(data={"train": rows, "test": ROWS[:5]}, shots=2, verifier=verifier, validation_size=0)
        shown = [turn["content"] for turn in plan.task.prompter.prompt["preamble"]]
        assert len(plan.problems) == len(rows) - len(shown) // 2
        assert not {each.question for each in plan.problems} & {*shown}
        return shown[1::2]

    rows = [{"question": f"Make {n}.", "target": n} for n in range(2, 12)]
    assert examples(rows, lambda completion, row: f"<answer>1 + {row['target'] - 1}<" in completion) == []
    solved = [row | {"solution": f"1 + {row['target'] - 1}"} for row in rows]
    found = examples(solved, lambda completion, row: row["target"] > 4 and "<answer>1 + " in completion)
    assert [text.partition("<answer>")[2] for text in found] == ["1 + 4</answer>", "1 + 5</answer>"]


def test_a_rows_turns_reach_the_prompt_beside_the_instruction(plan_for):
    turns = [("system", "Schema."), ("user", "Hi."), ("assistant", "Yes?")]
    earlier = [{"role": role, "content": content} for role, content in turns]
    rows = [{"messages": [*earlier, {"role": "user", "content": row["question"]}], "answer": 1} for row in ROWS]
    plan = plan_for(data=rows, instruction="Be brief.", shots=1)
    assert plan.model.tokenizer.decode(list(plan.prompts[0])) == (
        "<s><|system|>Schema.\n\nBe brief.<|end|><|user|>Hi.<|end|><|assistant|>Yes?<|end|>"
        f"<|user|>{plan.problems[0].question}<|end|><|assistant|>"
    )


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"verifier": lambda completion, gold, nums, limit: 1}, "takes `nums`"),
        ({"verifier": lambda completion, row: row["nums"]}, "KeyError: 'nums'.*question, answer"),
        ({"reward": [lambda completions, **kwargs: 1.0]}, "not a list of one score"),
        ({"reward": [len, len], "reward_weight": [1]}, "2 --reward and 1 --reward-weight"),
        ({"template": "{colour}"}, 'no column "colour"'),
        ({"tools": [lambda x: x]}, "Define it with def"),
        ({"tools": [tiny.tagged]}, "with a type, as in `answer: str`"),
        ({"env": tiny.tagged}, "not an environment"),
        ({"env": type("Deaf", (), {"reset": lambda self: "", "step": lambda self: ""})}, r"step\(self, reply\)"),
        ({"env": type("Gym", (), {"reset": lambda self: "", "step": lambda self, move: (0, 0, 0, 0)})}, "the pair"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_opened(mistake, words, colours, tmp_path):
    with pytest.raises(library.UserError, match=words):
        library.train(model=tmp_path / "absent", data=colours, run=tmp_path / "run", **mistake)


def test_a_run_on_chat_rows_of_the_first_release_keeps_to_their_last_turn(rlvr, recipe):
    def chat(row):
        return [{"role": "system", "content": "Hi."}, {"role": "user", "content": row["question"]}]

    tiny.write_rows(Path("chat.jsonl"), [{"messages": chat(row), "answer": row["answer"]} for row in ROWS])
    flags = [*recipe[:2], *recipe[4:], "--data", "chat.jsonl"]
    assert rlvr("train", *flags, "--chat-turns", "last", "--steps", 1).code == 0
    record = read_json(Path("grpo-reasoner/run.json"))
    del record["settings"]["chat_turns"]
    write_json(Path("grpo-reasoner/run.json"), record | {"format": 1})
    assert "Resuming from step 1" in rlvr("train", *flags, "--steps", 2).err
    assert "Hi." not in read_rows(Path(rlvr("eval", "--limit", 1, "--json").json["samples"]))[0]["prompt"]
