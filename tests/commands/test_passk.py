import shutil
from pathlib import Path
from statistics import fmean

import pytest

from rlvr.evaluation.passk import pass_at_k
from tests import tiny

CODE = {"entry_point": "one", "test": "def check(f):\n    assert f() == 1\n"}


def test_the_curve_follows_from_the_counts(rlvr, run):
    result = rlvr("passk", "--samples", 5, "--limit", 20, "--json").json
    base = result["base"]
    assert (result["n"], len(base["correct_counts"]), len(set(base["correct_counts"])) > 2) == (20, 20, True)
    assert base["pass_at_k"] == {str(k): fmean(pass_at_k(5, c, k) for c in base["correct_counts"]) for k in range(1, 6)}
    assert result["lift_at_k"]["1"]["lift_ci"][0] > 0
    more = rlvr("passk", "--samples", 6, "--limit", 20)
    assert ("200 saved completions; 40 to decode" in more.err, "textbook" in more.out) == (True, True)


def test_impossible_values_of_k_are_refused(rlvr, run):
    rlvr("passk", "--samples", 4, "--k", 5).fails_with("pass@5", "--samples 5")
    rlvr("passk", "--temperature", 0, "--k", 2).fails_with("Greedy")
    Path("greedy.toml").write_text("temperature = 0")
    rlvr("passk", "--config", "greedy.toml", "--samples", 4).fails_with("Greedy")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_code_is_run_only_with_consent_and_serves_as_a_reward(rlvr):
    bodies = ["return 1", "return 2"]
    coder = tiny.save_guesser(
        Path("coder"),
        lambda row, rng: f"def one(): {rng.choice(bodies)}",
        steps=100,
        ask=lambda row, rng: f"<|user|>def one():  # {row['question']}\n",
    )
    tasks = [CODE | {"prompt": f"def one():  # {row['question']}\n"} for row in tiny.colour_problems()[:40]]
    flags = [
        "--model",
        coder,
        "--data",
        tiny.write_rows(Path("tasks.jsonl"), tasks),
        "--instruction",
        "",
        "--max-tokens",
        24,
    ]
    for command in ("passk", "eval", "train"):
        rlvr(command, *flags).fails_with("--allow-code")
    result = rlvr("passk", *flags, "--allow-code", "--limit", 4, "--json").json
    assert 0 < result["base"]["pass_at_k"]["1"] < 1
    trained = rlvr("train", *flags, "--allow-code", "--steps", 1, "--prompts-per-step", 3)
    assert (trained.code, "signal 0%" in trained.err) == (0, False)
    assert rlvr("eval", "--allow-code", "--json").json["verifier"] == "code"
