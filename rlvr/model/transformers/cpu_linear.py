"""Quicker linear layers for x86 CPUs.

torch sends fp32 products to MKL, which on AMD processors reaches under half of what the oneDNN in the
same wheel does. Only torch's compiler calls oneDNN for them, through the two operators used here.
Where the CPU has instructions for bfloat16, its products are twice as quick again.
"""

import platform
from functools import cached_property, partial
from typing import Any

import torch
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn

WORTH_ROUNDING = 256
"""In a model narrower than this, the casts cost more than bfloat16 products save."""


def has_bf16() -> bool:
    """Whether the CPU has bfloat16 instructions. Without them torch is eight times slower than in fp32."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def applies(network: Any) -> bool:
    return (
        network.device.type == "cpu"
        and (network.dtype == torch.float32 or (network.dtype == torch.bfloat16 and has_bf16()))
        and platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
    )


def gains_by_rounding(network: Any) -> bool:
    return applies(network) and has_bf16() and network.config.get_text_config().hidden_size >= WORTH_ROUNDING


def product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """A linear layer that computes in the precision of `weight`, and returns that of `inputs`."""
    return torch.ops.mkldnn._linear_pointwise(inputs.to(weight.dtype), weight, bias, "none", [], "").to(inputs.dtype)


def pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 128)


class PackedWeights:
    """A frozen layer's weights in this precision, packed once. The trainer and its sampler share them."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        self.layer, self.dtype = layer, dtype
        self.bias = None if layer.bias is None else layer.bias.to(dtype)

    @cached_property
    def weight(self) -> torch.Tensor:
        return pack(self.layer.weight.to(self.dtype))

    @cached_property
    def transposed(self) -> torch.Tensor:
        return pack(self.layer.weight.to(self.dtype).T.contiguous())

    def __deepcopy__(self, _: Any) -> "PackedWeights":
        return self


class PackedLinear(nn.Module):
    """A layer for inference, with its LoRA update if it has one. Merging that would round it away in bfloat16."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        base = getattr(layer, "base_layer", layer)
        self.packed = getattr(base, "rounded", None) or PackedWeights(base, base.weight.dtype)
        self.update: tuple[torch.Tensor, torch.Tensor, float] | None = None
        if layer is not base:
            self.update = layer.lora_A["default"].weight, layer.lora_B["default"].weight, layer.scaling["default"]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.update is None:
            return product(inputs, self.packed.weight, self.packed.bias)
        down, up, scale = self.update
        rows = inputs.flatten(0, -2).float()
        outputs = product(rows, self.packed.weight, self.packed.bias).addmm_(rows @ down.T, up.T, alpha=scale)
        return outputs.view(*inputs.shape[:-1], -1).to(inputs.dtype)


def speed_up_inference(module: nn.Module) -> None:
    """Swap in `PackedLinear` layers. Unusual LoRA variants stay PEFT's own."""
    for name, child in module.named_children():
        plain_lora = (
            type(child) is lora.Linear
            and type(child.base_layer) is nn.Linear
            and not child.lora_variant
            and not any(child.lora_bias.values())
        )
        if plain_lora or type(child) is nn.Linear:
            if not child.weight.requires_grad:  # weights are packed only once
                setattr(module, name, PackedLinear(child))
        elif not isinstance(child, BaseTunerLayer):
            speed_up_inference(child)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, layer: Any, inputs: torch.Tensor) -> torch.Tensor:
        context.layer, source = layer, getattr(layer, "rounded", layer)
        return product(inputs, source.weight, source.bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
        layer = context.layer
        weight = layer.rounded.transposed if hasattr(layer, "rounded") else layer.weight.T
        return None, product(gradient.contiguous(), weight)


def speed_up_frozen(network: nn.Module, *, rounded: bool = False) -> None:
    """For training: send both passes of every frozen linear layer through oneDNN, in bfloat16 if `rounded`."""
    for layer in network.modules():
        if type(layer) is nn.Linear and not layer.weight.requires_grad:
            layer.forward = partial(_FrozenProduct.apply, layer)
            if rounded:
                layer.rounded = PackedWeights(layer, torch.bfloat16)
