"""Each recipe under examples/ runs as its first lines say, and its verifier can tell right from wrong."""

import itertools
import json
import runpy
import shutil
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import rlvr as library
from tests.conftest import ROOT

RECIPES = sorted(path.parent.name for path in ROOT.glob("examples/*/settings.toml"))
SQL = {"answer": "SELECT a FROM t WHERE a > 1", "setup": "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2);"}


@pytest.fixture
def examples(rlvr):
    shutil.copytree(ROOT / "examples", "examples")


class Judge(BaseHTTPRequestHandler):
    """Refuses its first request, and then gives a point for each "so" in the reply."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        points = min(3, body["messages"][0]["content"].partition("Reply: ")[2].count("so "))
        self.send_response(200 if next(self.server.requests) else 429)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": f"Points: {points}"}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def judge(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        server.requests = itertools.count()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("RUBRIC_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("RUBRIC_MODEL", "judge")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield
        server.shutdown()


def test_the_rubric_scores_each_reply_and_outlasts_a_rate_limit(examples, judge):
    rows = [{"question": "Why?", "answer": 1, "completion": "so " * count} for count in range(4)]
    result = library.grade(data=rows, reward="examples/rubric/rubric.py:rubric")
    assert [each["rewards"]["rubric"] for each in result["scores"]] == [0, 1 / 3, 2 / 3, 1]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_short_and_runs(name, examples, rlvr, guesser, monkeypatch, request):
    folder = Path("examples", name)
    assert sum(path.read_text().count("\n") for path in folder.iterdir() if path.suffix in (".py", ".toml")) < 40
    if name == "rubric":
        request.getfixturevalue("judge")
    if name == "from_sft":
        monkeypatch.setattr(sys, "argv", ["sft.py", str(guesser)])
        runpy.run_path(str(folder / "sft.py"))
    small = [
        "--steps=1",
        "--prompts-per-step=2",
        "--generations=2",
        "--validate-every=0",
        "--max-tokens=16",
        "--limit=2",
    ]
    # A model this small earns no reward that varies, and an adapter that never moved is refused.
    flags = ["--config", folder / "settings.toml", "--model", guesser, *small, "--reward-weight", 1]
    Path("coin.py").write_text("def coin(completions): return [at % 2 for at in range(len(completions))]")
    result = rlvr("run", *flags, "--reward", "coin.py:coin", "--json").json
    assert (result["n"], result["base"]["verifier_errors"], result["tuned"]["verifier_errors"]) == (2, 0, 0)


@pytest.mark.parametrize(
    ("name", "row", "scores"),
    [
        ("countdown", {"nums": [2, 3, 4], "target": 10}, {"2 * 3 + 4": 1, "2+3+4": 0.1, "5 + 5": 0, "10": 0}),
        ("extraction", {"text": "?", "answer": {"a": 1, "b": "x"}}, {json.dumps({"a": 1}): 0.5, "{": 0}),
        ("sql", SQL, {"```sql\nselect max(a) from t\n```": 1, "SELECT a FROM t;": 0, "SELECT b": 0}),
        ("trl_rewards", {"answer": "7"}, {"<answer>7</answer>": 2, "<answer>8</answer>": 0}),
        ("weekdays", {"answer": "Monday"}, {"Sunday, so monday": 1, "<answer>Monday or Friday</answer>": 0}),
        ("verl", {"reward_model": {"ground_truth": "7"}}, {"#### 7": 1, "#### 8": 0.1, "7": 0}),
    ],
)
def test_a_recipes_verifier_tells_right_from_wrong(name, row, scores, examples):
    config = Path("examples", name, "settings.toml")
    result = library.grade(config=config, data=[row | {"completion": text} for text in scores])
    assert [each["value"] for each in result["scores"]] == list(scores.values())
    assert (result["verifier_errors"], Path(result["verifier"]).name) == (
        0,
        Path(tomllib.loads(config.read_text())["verifier"]).name,
    )
