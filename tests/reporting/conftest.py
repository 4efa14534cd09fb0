"""Real results: the tiny run in tests/formats/1, and what the command line measures with its model."""

import io
import shutil
from contextlib import chdir, redirect_stderr
from pathlib import Path

import pytest

from rlvr import train
from rlvr.cli import main
from tests import tiny
from tests.reporting.folders import FORMAT_1

GAME = """
class Game:
    def reset(self, number):
        self.number, self.replies = number, []

    def step(self, reply):
        self.replies.append(reply)
        return "Once more?" if len(self.replies) == 1 else None

    def reward(self):
        return 0.25 + 0.75 * sum(f">{self.number}<" in reply for reply in self.replies) / 2
"""


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """The run beside its model and data, with its paths pointing at them."""
    root = Path(shutil.copytree(FORMAT_1, tmp_path_factory.mktemp("reporting") / "checkout"))
    for path in (*root.glob("*/run.json"), *root.glob("*/evals/*/*")):
        path.write_text(path.read_text().replace("/tmp/format1", str(root)))
    (root / "long.txt").write_text((root / "text.txt").read_text() * 12)
    return root


@pytest.fixture
def folder(checkout, tmp_path):
    """A copy of the run, which holds every kind of result, as the default run of this test's folder."""
    return Path(shutil.copytree(checkout / "grpo-reasoner", tmp_path / "grpo-reasoner"))


@pytest.fixture(scope="session")
def measured_alone(checkout, tmp_path_factory):
    task = [
        *("--data", checkout / "colours.csv", "--question-column", "Sentence", "--answer-column", "Number"),
        *("--instruction", "", "--shots", 0, "--max-tokens", 12),
    ]
    commands = [
        ["passk", *task, "--samples", 2, "--limit", 2],
        ["choice", "--data", checkout / "quiz.jsonl", "--answer-is", "index-from-0"],
        ["perplexity", "--data", checkout / "text.txt"],
        ["eval", *task, "--limit", 3],
        ["eval", *task],
    ]
    root = tmp_path_factory.mktemp("alone")
    with chdir(root):
        for command in commands:
            main([str(word) for word in (*command, "--model", checkout / "model")])
    return root / "evals"


@pytest.fixture
def alone(measured_alone, tmp_path):
    """The results of a model with no run, in this test's ./evals. The newest is an evaluation of every problem."""
    return Path(shutil.copytree(measured_alone, tmp_path / "evals"))


@pytest.fixture(scope="session")
def played(tmp_path_factory, guesser):
    """An evaluated run of a game of two turns on two sets, and the progress that it printed."""
    root = tmp_path_factory.mktemp("game")
    (root / "game.py").write_text(GAME)
    system = {"role": "system", "content": "Play fair."}
    for thing in ("hat", "cup"):
        rows = [
            {"messages": [system, {"role": "user", "content": row["question"]}], "number": int(row["answer"])}
            for row in tiny.colour_problems()
            if row["question"].endswith(thing)
        ]
        tiny.write_rows(root / f"{thing}s.jsonl", rows)
    task = {"data": ["hats.jsonl", "cups.jsonl"], "env": "game.py:Game", "max_tokens": 48}
    with chdir(root), redirect_stderr(io.StringIO()) as progress:
        train(model=guesser, **task, steps=2, prompts_per_step=2, validate_every=0, lr=5e-3)
        main(["eval", "--trust-run"])
    return root / "grpo-reasoner", progress.getvalue()


@pytest.fixture
def game(played, tmp_path):
    return Path(shutil.copytree(played[0], tmp_path / "grpo-reasoner"))
