"""Training on several GPUs: PEFT, and on each rank a vLLM engine that TRL keeps in step with the adapter."""

from functools import partial

from trl.generation import vllm_generation

from rlvr import hardware
from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.model.rollout_engine import RolloutEngine
from rlvr.model.transformers_engine import load_network
from rlvr.train.on_transformers import CPU_TOKENS, with_adapter
from rlvr.train.packed import PacksRows
from rlvr.train.plan import Plan
from rlvr.train.policy import Policy

GPU_MEMORY = 0.4
"""vLLM holds a second copy of the weights, and training needs the rest."""
TOKENS_PER_GIB = 160


def load_policy(plan: Plan) -> Policy:
    if plan.model.load_in_4bit:
        raise UserError(
            "TRL hands the adapter to vLLM by merging it, and 4-bit weights round the update away. "
            "Leave out --load-in-4bit, or train on one GPU with --backend unsloth."
        )
    if plan.model.dtype == "bfloat16":
        warn(
            "TRL merges the adapter into vLLM's weights, where bfloat16 rounds part of a small update away, "
            "so rollouts and validation lag the adapter. --dtype float16 is eight times finer."
        )
    # TRL has no setting for it, and vLLM would take the precision that the model was published in.
    vllm_generation.LLM = partial(vllm_generation.LLM, dtype=plan.model.dtype)
    cuda = bool(hardware.gpus())  # only the tests come here without one, where TRL's Triton kernel cannot run
    network = with_adapter(load_network(plan.model, fast=not cuda), plan)
    arguments = {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": plan.settings.gpu_memory or GPU_MEMORY,
        "vllm_max_model_length": plan.length,
        "vllm_tensor_parallel_size": 1,
        "vllm_enable_sleep_mode": False,
        "use_cpu": not cuda,
        "gradient_checkpointing": cuda,
    }
    tokens = TOKENS_PER_GIB * hardware.gpus()[0].memory_gib if cuda else CPU_TOKENS
    micro_batch = plan.micro_batch(tokens / plan.length)
    mixins = () if cuda else (PacksRows,)
    return Policy(network, plan.task.prompter.tokenizer, micro_batch, arguments, RolloutEngine, mixins)
