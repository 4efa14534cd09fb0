"""Each run is a process of its own, since importing Unsloth patches everything."""

from pathlib import Path

import pytest

from rlvr.run import Run

ON_UNSLOTH = Path(__file__).with_name("unsloth_on_cpu.py")


def test_the_patched_trainer_keeps_our_settings_learns_as_trl_does_and_resumes(rlvr, python, recipe):
    command = ["train", *recipe, "--generations", 3, "--micro-batch", 6, "--json"]
    assert python(ON_UNSLOTH, *command, "--steps", 2).json["steps"] == 2
    resumed = python(ON_UNSLOTH, *command, "--steps", 4)
    assert (resumed.json["steps"], "Resuming from step 2" in resumed.err) == (4, True)
    assert rlvr(*command, "--steps", 4, "--run", "reference").code == 0
    ours, reference = (Run(Path(name)).history()[1:] for name in ("grpo-reasoner", "reference"))
    assert any(row["signal"] < 1 for row in ours)
    for name in ("reward", "grad_norm"):
        assert [row[name] for row in ours] == pytest.approx([row[name] for row in reference], rel=0.03)
    assert "tuned" in rlvr("eval", "--json").json
