"""Each family trains on real vLLM, which then serves its adapter as plain PEFT does.

Each takes some seconds, so only a few run unless RLVR_ALL_FAMILIES is set.
"""

import os
from dataclasses import replace
from importlib.util import find_spec

import pytest
from vllm.config.model import _FLOAT16_NOT_SUPPORTED_MODELS
from vllm.model_executor.layers.fused_moe import layer
from vllm.model_executor.models import registry

from rlvr.model import close_engine
from rlvr.model.source import OVERFLOW_FLOAT16
from rlvr.model.vllm import VllmEngine
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from tests import families

USUAL = ["glm4.5", "gpt-oss", "gemma3"]
NEED_BFLOAT16 = ["qwen3.5"]
"""The CPU build has no float32 kernel for its convolution."""


@pytest.fixture(autouse=True)
def quick_and_without_triton(monkeypatch):
    """With LoRA on, vLLM picks a Triton kernel even for experts that have none, and the CPU build lacks Triton."""
    config = layer.FusedMoEConfig
    monkeypatch.setattr(layer, "FusedMoEConfig", lambda **fields: config(**fields | {"is_lora_enabled": False}))
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda inspect: inspect())  # which imports vLLM again
    yield
    close_engine()


@pytest.mark.parametrize("name", families.FAMILIES if os.environ.get("RLVR_ALL_FAMILIES") else USUAL)
def test_a_family_trains_evaluates_and_exports(name, tmp_path):
    if name == "lfm2":
        pytest.skip("the CPU build has no kernel for its convolution")
    if families.FAMILIES[name].vision and not find_spec("torchvision"):
        pytest.skip("vLLM imports torchvision for a vision-language model")
    families.check_family(tmp_path, name, "vllm", dtype="bfloat16" if name in NEED_BFLOAT16 else "float32")


def test_an_engine_that_skips_one_kind_of_layer_is_refused_before_step_1(random_model, tmp_path, monkeypatch):
    started = VllmEngine.started

    def skipping(engine, length, adapter):
        return started(engine, length, replace(adapter, layers=adapter.layers - {"o_proj"}))

    monkeypatch.setattr(VllmEngine, "started", skipping)
    with pytest.raises(UserError, match=r"ignores LoRA on the self_attn\.o_proj layers.*--backend transformers"):
        families.train(tmp_path, random_model, "vllm")
    assert Run(tmp_path / "run").history() == []


def test_the_types_that_get_float32_are_those_that_vllm_refuses_in_float16():
    assert set(OVERFLOW_FLOAT16) == set(_FLOAT16_NOT_SUPPORTED_MODELS)
