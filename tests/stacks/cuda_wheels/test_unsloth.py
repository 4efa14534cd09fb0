"""Each run is a process of its own, since importing Unsloth patches everything."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from rlvr.run import Run

ON_UNSLOTH = Path(__file__).with_name("unsloth_on_cpu.py")


def test_the_patched_trainer_keeps_our_settings_learns_as_trl_does_and_resumes(rlvr, python, recipe):
    slowly = [word if word != "5e-3" else "3e-4" for word in recipe]  # or rounding soon flips a sampled token
    command = ["train", *slowly, "--generations", 3, "--micro-batch", 6, "--json"]
    first, resumed = (python(ON_UNSLOTH, *command, "--steps", steps) for steps in (2, 4))
    assert (first.code, resumed.code, "Resuming from step 2" in resumed.err) == (0, 0, True), first.err + resumed.err
    assert rlvr(*command, "--steps", 4, "--run", "reference").code == 0
    ours, reference = (Run(Path(name)).history()[1:] for name in ("grpo-reasoner", "reference"))
    assert any(row["signal"] < 1 for row in ours)
    for name in ("reward", "grad_norm"):
        assert [row[name] for row in ours] == pytest.approx([row[name] for row in reference], rel=0.03)
    assert "tuned" in rlvr("eval", "--json").json


@pytest.mark.parametrize(
    ("package", "name"),
    [
        ("unsloth_zoo", "UNSLOTH_VLLM_MERGED_ROLLOUT"),
        ("unsloth_zoo", "UNSLOTH_VLLM_NO_FLASHINFER"),
        ("unsloth_zoo", "UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE"),
        ("vllm", "VLLM_USE_FLASHINFER_SAMPLER"),
    ],
)
def test_the_libraries_still_read_the_switches_that_we_set(package, name):
    folder = Path(find_spec(package).origin).parent
    assert any(f'"{name}"' in path.read_text() for path in folder.glob("*.py"))
