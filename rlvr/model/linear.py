"""Quicker fp32 linear layers for x86 CPUs.

torch sends fp32 products to MKL, which on AMD processors reaches under half of what the oneDNN in the
same wheel does. Only torch's compiler calls oneDNN for them, through the two operators used here.
"""

import platform
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn


def applies(network: Any) -> bool:
    return (
        network.device.type == "cpu"
        and network.dtype == torch.float32
        and platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
    )


def product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def pack(weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 128)


class Folded(nn.Module):
    """For inference: a layer's weights plus its LoRA update, in a packed copy. The layer is left as it is."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self.packed: torch.Tensor | None = None
        """Made on first use. Clear it when the adapter changes."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.packed is None:
            weight = self.layer.weight
            if isinstance(self.layer, lora.Linear):
                weight = self.layer.get_delta_weight("default").add_(weight)
            self.packed = pack(weight)
        return product(inputs, self.packed, self.layer.bias)


def fold(module: nn.Module) -> None:
    """Swap in `Folded` layers. Unusual LoRA variants stay PEFT's own."""
    for name, child in module.named_children():
        plain_lora = (
            type(child) is lora.Linear
            and type(child.base_layer) is nn.Linear
            and not child.lora_variant
            and not any(child.lora_bias.values())
        )
        if plain_lora or type(child) is nn.Linear:
            setattr(module, name, Folded(child))
        elif not isinstance(child, BaseTunerLayer):
            fold(child)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
        context.weight = weight
        return product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None, torch.Tensor]:
        return None, None, product(gradient.contiguous(), context.weight.T)


def speed_up_frozen(network: nn.Module) -> None:
    """For training: send both passes of every frozen linear layer through oneDNN."""
    for layer in network.modules():
        if type(layer) is nn.Linear and not layer.weight.requires_grad:
            layer.forward = partial(_FrozenProduct.apply, layer.weight, layer.bias)
