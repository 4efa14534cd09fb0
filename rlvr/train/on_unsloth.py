"""Training on one GPU: Unsloth, with vLLM rollouts on the same weights.

Import this before Transformers, PEFT or TRL. Importing Unsloth is what patches them, and it reads
its environment variables only then.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ.setdefault("UNSLOTH_VLLM_STANDBY", "1")  # vLLM lends its cache memory to the backward pass
# Merged rollouts add the adapter into the 16-bit weights, which rounds a small update away.
os.environ.setdefault("UNSLOTH_VLLM_MERGED_ROLLOUT", "0")
# Wherever it finds nvcc, Unsloth forces FlashInfer's sampler on, and vLLM refuses that on a T4.
os.environ.setdefault("UNSLOTH_VLLM_NO_FLASHINFER", "1")
os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", str(Path.home() / ".cache" / "rlvr" / "unsloth"))
unsloth = import_module("unsloth")

from rlvr import hardware  # noqa: E402
from rlvr.errors import UserError  # noqa: E402
from rlvr.files import Json  # noqa: E402
from rlvr.model.rollout_engine import RolloutEngine  # noqa: E402
from rlvr.model.vllm_engine import lora_rank  # noqa: E402
from rlvr.train.plan import Plan  # noqa: E402
from rlvr.train.policy import Policy  # noqa: E402

LINEAR_LAYERS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TOKENS_PER_GIB = 300
GPU_MEMORY = 0.6
"""Counts only with standby off; with it on, Unsloth picks a share for the card."""
ARGUMENTS = {"use_vllm": True, "vllm_mode": "colocate", "use_cpu": False, "gradient_checkpointing": True}


def load_policy(plan: Plan) -> Policy:
    check_patched()
    if plan.model.dtype == "float32":
        raise UserError("Unsloth's engine takes 16-bit weights only. Leave out --dtype, or pass --backend vllm.")
    if plan.settings.gpu_memory:
        os.environ["UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE"] = "1"
    network, tokenizer = unsloth.FastLanguageModel.from_pretrained(**model_arguments(plan))
    check_loaded(network, tokenizer, plan)
    network = unsloth.FastLanguageModel.get_peft_model(network, **adapter_arguments(plan))
    micro_batch = plan.micro_batch(TOKENS_PER_GIB * hardware.gpus()[0].memory_gib / plan.length)
    # Unsloth's loss finds padding by the pad id, so the trainer gets the tokenizer whose pad Unsloth repaired.
    return Policy(network, tokenizer, micro_batch, ARGUMENTS, RolloutEngine)


def model_arguments(plan: Plan) -> Json:
    import torch

    return {
        "model_name": plan.model.weights,
        "use_exact_model_name": True,  # or Unsloth trains its own copy, which evaluation would not load
        "max_seq_length": plan.length,
        "dtype": getattr(torch, plan.model.dtype),
        "load_in_4bit": plan.model.load_in_4bit,
        "fast_inference": True,
        "max_lora_rank": lora_rank(plan.settings.rank),
        "gpu_memory_utilization": plan.settings.gpu_memory or GPU_MEMORY,
        "random_state": plan.settings.seed,
    }


def adapter_arguments(plan: Plan) -> Json:
    return {
        "r": plan.settings.rank,
        "lora_alpha": plan.settings.alpha,
        "target_modules": LINEAR_LAYERS,
        "lora_dropout": 0.0,
        "use_gradient_checkpointing": "unsloth",
        "random_state": plan.settings.seed,
    }


def check_patched() -> None:
    from trl import GRPOTrainer

    if GRPOTrainer.__name__ != "UnslothGRPOTrainer":
        raise UserError(
            "Unsloth did not patch TRL's trainer, so the two versions do not match or the GPU is out of reach. "
            "Run `rlvr doctor`, or train without Unsloth: --backend vllm."
        )


def check_loaded(network: Any, tokenizer: Any, plan: Plan) -> None:
    """Unsloth meets each of these with a printed line at most, and goes on."""
    if not hasattr(network, "vllm_engine"):
        raise UserError(f"Unsloth switched vLLM off for {plan.model.name}. Pass --backend vllm or transformers.")
    served = network.vllm_engine.llm_engine.model_config.max_model_len
    if served < plan.length:
        raise UserError(
            f"GPU memory leaves vLLM room for {served} tokens a sequence, and this run needs {plan.length}. "
            "Lower --max-tokens, or pass --load-in-4bit or --preset gsm8k-small."
        )
    pad = tokenizer.pad_token_id
    if pad in (None, tokenizer.eos_token_id) or any(pad in prompt for prompt in plan.prompts):
        raise UserError(
            f"The pad token of {plan.model.name} is also part of its prompts or replies, "
            "which silently skews Unsloth's gradient. Pass --backend vllm."
        )
