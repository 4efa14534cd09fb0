"""Tiny real models, made on the spot, and the command line as a user meets it."""

import gc
import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests import tiny

os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["OMP_NUM_THREADS"] = "1"  # quicker for tiny models, and every process then sums in the same order
ROOT = Path(__file__).parent.parent
TIDY = "from rlvr.rewards import format_reward\ndef tidy(text):\n    return 0.2 * format_reward(text)\n"


def pytest_collection_finish():
    """Each unloaded model triggers a garbage collection, which would otherwise walk all that the tests imported."""
    gc.collect()
    gc.freeze()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def fails_with(self, *words):
        """One message that holds these words, exit status 2, and no result."""
        assert (self.code, self.out, ("\n" + self.err).count("\nerror: ")) == (2, "", 1), self.err
        assert "Traceback" not in self.err
        assert all(word in self.err.partition("error: ")[2] for word in words), self.err


@pytest.fixture(autouse=True)
def no_hub_for_the_audit(monkeypatch):
    """Its default text and questions are on the hub, which no test may call."""
    for name in "TEXT", "CHOICES":
        monkeypatch.setattr(f"rlvr.commands.audit.other_data.{name}", "absent")


@pytest.fixture(autouse=True)
def short_pauses_between_tries(monkeypatch):
    monkeypatch.setattr("rlvr.rewards.verifiers.custom.PAUSES", (0.01, 0.01, 0.01))


@pytest.fixture
def rlvr(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    from rlvr.cli import main

    monkeypatch.chdir(tmp_path)

    def call(*words):
        capfd.readouterr()
        try:
            main([str(word) for word in words])
            code = 0
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capfd.readouterr())

    return call


@pytest.fixture
def python(tmp_path):
    """Runs Python in a new process, in an empty folder."""

    def call(*words, **options):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, **{"cwd": tmp_path} | options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return call


@pytest.fixture
def script(capfd, tmp_path):
    """Runs a file in the test's folder as `python FILE` would. A fork saves the seconds that imports take."""

    def main(words):
        os.chdir(tmp_path)
        sys.argv, sys.path[0:0] = list(map(str, words)), [str(tmp_path)]
        for name in ("model", "data", "rewards", "train", "eval"):
            sys.modules.pop(name, None)
        runpy.run_path(sys.argv[0], run_name="__main__")

    def call(*words):
        capfd.readouterr()
        child = multiprocessing.get_context("fork").Process(target=main, args=[words])
        child.start()
        child.join(timeout=300)
        return Outcome(child.exitcode, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """A folder that lasts for the session. Each xdist worker has its own."""
    return tmp_path_factory.mktemp("workshop")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, build)` returns a folder that all xdist workers share. The first to ask calls `build(folder)`."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "once"
    shared.mkdir(exist_ok=True)

    def call(name, build):
        folder, built = shared / name, shared / f"{name}.built"
        with FileLock(shared / f"{name}.lock"):
            if not built.exists():
                shutil.rmtree(folder, ignore_errors=True)  # left by a worker whose build failed
                folder.mkdir()
                build(folder)
                built.touch()
        return folder

    return call


@pytest.fixture(scope="session")
def random_model(once):
    """An untrained Llama with a chat template."""
    return once("random", tiny.save_model)


@pytest.fixture(scope="session")
def random_adapter(once, random_model):
    return once("random-adapter", lambda folder: tiny.save_adapter(folder, random_model))


@pytest.fixture(scope="session")
def colours(once):
    """A folder of splits for a task that a tiny model learns in seconds."""
    return once("colours", tiny.save_colours)


@pytest.fixture(scope="session")
def guesser(once):
    """A Llama that writes the answer format and mostly guesses the answer."""
    return once("guesser", tiny.save_guesser)


@pytest.fixture(scope="session")
def recipe(guesser, colours):
    """Flags under which the guesser learns the colours. The batch, the layers and the sampling are the defaults."""
    return [
        *("--model", guesser, "--data", colours, "--instruction", "", "--shots", "0"),
        *("--max-tokens", "12", "--lr", "5e-3", "--rank", "8"),
    ]


@pytest.fixture
def plan_for(guesser, colours):
    """Builds the plan of a short run of the guesser."""
    from rlvr.jobs.options import TrainOptions
    from rlvr.jobs.plans import prepare
    from rlvr.jobs.resolve import resolve

    def build(**changes):
        chosen = {"model": str(guesser), "data": str(colours), "instruction": "", "shots": 0, "max_tokens": 12}
        job = resolve(TrainOptions(preset="demo", **chosen | {"steps": 1, "rank": 8} | changes))
        return prepare(job.settings, job.options, "transformers")

    return build


@pytest.fixture(scope="session")
def trained(once, recipe):
    """A finished run of 50 steps. Tests that write to it take `run` instead."""
    from rlvr.cli import main
    from rlvr.runs.folder import Run

    def train(folder):
        tidy = folder / "tidy.py"  # the bare prompt earns no format reward, and nothing else makes the guesser stop
        tidy.write_text(TIDY)
        flags = "--steps", 50, "--seed", 2, "--reward", f"{tidy}:tidy", "--run", folder / "run"
        main([str(word) for word in ("train", *recipe, *flags)])
        last = [row["validation"] for row in Run(folder / "run").history() if "validation" in row][-1]
        assert last > 0.9, "The tests need a run that learnt all three colours, and not every seed does. Try another."

    return once("trained", train) / "run"


@pytest.fixture
def run(trained, tmp_path):
    """A copy of the finished run, as the default run of this test's folder."""
    return Path(shutil.copytree(trained, tmp_path / "grpo-reasoner"))


@pytest.fixture
def decoded(monkeypatch):
    """How many requests each call to the evaluation's engine held."""
    from rlvr.model.transformers.engine import TransformersEngine

    counts, generate = [], TransformersEngine.generate

    def counting(self, requests, decoding):
        counts.append(len(requests))
        return generate(self, requests, decoding)

    monkeypatch.setattr(TransformersEngine, "generate", counting)
    return counts
