"""Fold an adapter into a copy of the base weights, save it, and compare what loads back with base plus adapter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, GenerationConfig

from rlvr.errors import UserError
from rlvr.model.adapter import Adapter
from rlvr.model.source import Model
from rlvr.types import Tokens


@dataclass(frozen=True)
class MergeCheck:
    error: float
    """Mean absolute difference between the saved model's logits and those of base plus adapter."""
    effect: float
    """The same between the base arm and base plus adapter, for scale."""


@torch.no_grad()
def merge(
    model: Model, adapter: Adapter, probe: Tokens, folder: Path, dtype: str, start: Adapter | None = None
) -> MergeCheck:
    """An adapter trained from a `start` already contains it, so the start only sets the scale."""

    def logits(network: Any) -> torch.Tensor:
        return network(input_ids=torch.tensor([probe[-min(256, model.context) :]])).logits

    def load(each: Adapter | None) -> Any:
        network = AutoModelForCausalLM.from_pretrained(model.weights, dtype=torch.float32)
        return PeftModel.from_pretrained(network, each.path, torch_device="cpu") if each else network

    base = logits(load(start))
    network = load(adapter)
    tuned = logits(network)
    try:
        network = network.merge_and_unload().to(getattr(torch, dtype))
    except RuntimeError as error:
        if "lora_bias" not in str(error):
            raise
        raise UserError(f"{error} Load {adapter.path} on the base model with PEFT instead.") from None
    network.generation_config = GenerationConfig(eos_token_id=list(model.end_ids))  # greedy, as it was measured
    network.save_pretrained(folder)
    del network
    merged = logits(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32))
    return MergeCheck((merged - tuned).abs().mean().item(), (base - tuned).abs().mean().item())
