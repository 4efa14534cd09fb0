"""Training from an adapter, on real vLLM."""

from pathlib import Path

from rlvr.files import read_rows
from rlvr.runs.folder import Run
from tests import tiny


def test_vllm_samples_from_the_start_and_serves_it_as_the_base_arm(rlvr, recipe, guesser):
    """The adapter covers only part of vLLM's fused layers, and has a scale of its own."""
    options = {"r": 8, "use_rslora": True, "target_modules": ["q_proj", "v_proj", "up_proj"]}
    start = tiny.save_adapter(Path("sft"), guesser, strength=1, **options)
    flags = ["--adapter", start, "--backend", "vllm", "--steps", 2, "--beta", 0.1, "--validate-every", 0]
    flags += ["--control", "random"]  # the start is noise, and only coin flips give it a gradient
    served = read_rows(Path(rlvr("run", *recipe, *flags, "--limit", 20, "--json").json["samples"]))
    assert not any(row["base"]["completion"] in map(tiny.tagged, "123") for row in served)  # as the bare model's are
    assert max(row["sampler_gap"] for row in Run(Path("grpo-reasoner")).history()) < 1e-4
    assert served == read_rows(Path(rlvr("eval", "--backend", "transformers", "--limit", 20, "--json").json["samples"]))
