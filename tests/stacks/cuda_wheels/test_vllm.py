"""The parts of vLLM's CUDA build that work without a GPU."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM
from trl import GRPOConfig
from vllm import EngineArgs, SamplingParams
from vllm.config.lora import LoRAConfig
from vllm.lora import lora_model
from vllm.lora.peft_helper import PEFTHelper

from rlvr.model import Decoding, Query, Request, open_adapter, open_model, vllm
from rlvr.model.vllm import GpuLimits, start_with_retries
from rlvr.settings.fields import ModelSettings
from rlvr.training.backends import transformers
from rlvr.training.stages.grpo import trl_arguments


def test_vllms_loader_binds_our_adapter_to_every_linear_layer(trained, guesser, monkeypatch):
    monkeypatch.setattr(lora_model, "PIN_MEMORY", False)
    helper = PEFTHelper.from_local_dir(str(trained / "lora"), 2048)
    helper.validate_legal(LoRAConfig(max_lora_rank=vllm.lora_rank(helper.r)))
    modules = AutoModelForCausalLM.from_pretrained(guesser).named_modules()
    layers = {name for name, module in modules if isinstance(module, torch.nn.Linear)} - {"lm_head"}
    loaded = lora_model.LoRAModel.from_local_checkpoint(
        str(trained / "lora"),
        {name.rpartition(".")[2] for name in layers},
        helper,
        lora_model_id=1,
        device="cpu",
        dtype=torch.float32,
    )
    assert set(loaded.loras) == layers


@pytest.mark.parametrize("rank", [1, 6, 32, 33, 300, 512])
def test_vllm_accepts_the_rank_that_we_round_up_to(rank):
    assert LoRAConfig(max_lora_rank=vllm.lora_rank(rank)).max_lora_rank >= rank


def test_our_engine_arguments_make_a_valid_model_config(trained, guesser):
    settings = ModelSettings(model=str(guesser), dtype="bfloat16")
    model = open_model(settings)
    arguments = vllm.VllmEngine(model, open_adapter(trained / "lora", model)).arguments()
    config = EngineArgs(**arguments).create_model_config()
    assert (config.dtype, config.max_model_len, config.generation_config) == (torch.bfloat16, 2048, "vllm")


def test_our_sampling_fields_are_valid_and_kept():
    fields = vllm.sampling_fields(Decoding(99, (2, 3), ("</answer>",), 0.8), Request((1,)))
    assert {name: getattr(SamplingParams(**fields), name) for name in fields} == fields
    assert SamplingParams(**vllm._score_job(Query((1,), (5, 6)))[1]).logprob_token_ids == [6]


def test_the_four_bit_plugin_registers_its_method():
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    assert "bitsandbytes" in QUANTIZATION_METHODS


def test_every_trainer_argument_is_a_field_of_trls_config(plan_for, tmp_path):
    plan = plan_for()
    names = set(trl_arguments(plan, transformers.load_policy(plan), tmp_path))
    assert names <= {field.name for field in dataclasses.fields(GRPOConfig)}


def test_a_share_that_another_program_holds_is_lowered_to_what_is_free():
    from vllm.v1.worker.utils import request_memory

    def load(limits):
        gpu = SimpleNamespace(total_memory=24 * 2**30, free_memory=12 * 2**30, device_="cuda:0")
        request_memory(gpu, SimpleNamespace(gpu_memory_utilization=limits.share))
        return limits

    assert start_with_retries("vLLM", load, GpuLimits(0.8, 256)) == GpuLimits(pytest.approx(0.475), 256)


def test_a_share_with_no_room_for_the_cache_is_kept_and_the_rest_lowered():
    from vllm.v1.core.kv_cache_utils import _check_enough_kv_cache_memory

    def load(limits):
        _check_enough_kv_cache_memory(0 if limits.graphs else 2, lambda: 1, 4096, lambda _: 0)
        return limits

    assert start_with_retries("vLLM", load, GpuLimits(0.8, 256)) == GpuLimits(0.8, 128, graphs=False)
