"""Which layers get LoRA. One rule serves every back end, and it needs the model's skeleton but no weights."""

import re
from collections.abc import Iterable
from typing import Any

from rlvr.model.source import Model
from rlvr.notices import UserError

_EXPERTS = re.compile(r"\.(experts|router|gate|shared_expert_gate)(\.|$)")
"""Routed experts and their routers. PEFT and vLLM lay out an adapter for these in different ways."""


def lora_targets(model: Model, layers: range) -> list[str]:
    """The full names of the linear layers in these blocks of the text decoder, for PEFT's `target_modules`."""
    from torch.nn import Linear
    from transformers.pytorch_utils import Conv1D

    skeleton = model.skeleton()
    prefix, blocks = decoder_blocks(model, skeleton)
    linear = [
        name
        for index in layers
        for name, module in blocks[index].named_modules(prefix=f"{prefix}.{index}")
        if isinstance(module, Linear | Conv1D)
    ]
    targets = [name for name in linear if not _EXPERTS.search(name) and not _is_bypassed(name, skeleton)]
    if not targets:
        raise UserError(f"The chosen layers of {model.name} have no linear layer for LoRA. Pass --top-layers 1.")
    return targets


def modules_of(keys: Iterable[str]) -> list[str]:
    """The full names of the layers that an adapter with these tensors adapts."""
    names = (key.removeprefix("base_model.model.").partition(".lora_")[0] for key in keys if ".lora_" in key)
    return sorted(set(names))


def describe_targets(model: Model, targets: list[str]) -> str:
    """One line that says what is adapted and what stays frozen."""
    prefix, blocks = decoder_blocks(model, model.skeleton())
    adapted = {name.removeprefix(f"{prefix}.").partition(".")[0] for name in targets if name.startswith(f"{prefix}.")}
    kinds = dict.fromkeys(name.rpartition(".")[2] for name in targets)
    return (
        f"LoRA adapts {', '.join(kinds)} in {len(adapted)} of {len(blocks)} layers. "
        "Frozen: all else, such as the embeddings, the norms and any routed experts or vision and audio encoders."
    )


def decoder_blocks(model: Model, skeleton: Any) -> tuple[str, Any]:
    """The name and the list of the text decoder's blocks."""
    from torch.nn import ModuleList

    decoder = set(skeleton.get_decoder().modules())
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    for name, module in skeleton.named_modules():
        if isinstance(module, ModuleList) and module in decoder and len(module) == count:
            return name, module
    raise UserError(f"{model.name} has no list of decoder layers to put LoRA on. Pass another --model.")


def _is_bypassed(name: str, skeleton: Any) -> bool:
    """A state-space mixer calls only `in_proj`. Its kernels read the other weights directly, and would skip LoRA."""
    parent, _, kind = name.rpartition(".")
    return kind != "in_proj" and all(hasattr(skeleton.get_submodule(parent), weight) for weight in ("A_log", "D"))
