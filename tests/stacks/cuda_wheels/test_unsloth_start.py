"""Training from an adapter through Unsloth's real loader, trainer and loss, beside the Transformers back end."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

from rlvr.model.adapter import WEIGHTS
from rlvr.runs.folder import Run
from tests import tiny
from tests.conftest import ROOT

SCENE = """
import multiprocessing, sys
from tests.stacks.cuda_wheels.start_scenes import train

for steps, run in [(3, "whole"), (2, "parts"), (3, "parts")]:
    words = [*sys.argv[1:], "--steps", steps, "--run", run]
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(train(words).code))
    process.start()
    process.join()
    assert process.exitcode == 0
"""


def test_unsloth_trains_from_the_start_and_holds_the_policy_to_it(rlvr, python, recipe, guesser, monkeypatch):
    options = {"target_modules": ["q_proj", "v_proj", "up_proj"], "layers_to_transform": [1], "use_rslora": True}
    start = tiny.save_adapter(Path("sft"), guesser, r=8, lora_dropout=0.1, **options)
    flags = [*recipe, "--adapter", start, "--beta", 5, "--control", "random", "--validate-every", 0]
    flags += ["--prompts-per-step", 4]
    flags[flags.index("--lr") + 1] = 3e-4  # with a higher rate, rounding soon flips a sampled token
    assert rlvr("train", *flags, "--steps", 3, "--backend", "transformers", "--run", "plain").code == 0
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = python("-c", SCENE, *flags)
    assert done.code == 0, done.err

    plain, whole, parts = (Run(Path(name)) for name in ("plain", "whole", "parts"))
    norms = [[row["grad_norm"] for row in run.history()] for run in (whole, plain)]
    assert norms[0] == pytest.approx(norms[1], rel=0.02)
    assert max(row["sampler_gap"] for row in whole.history()) < 0.002
    assert load_file(whole.lora / WEIGHTS).keys() == load_file(start / WEIGHTS).keys()
    assert (parts.lora / WEIGHTS).read_bytes() == (whole.lora / WEIGHTS).read_bytes()
