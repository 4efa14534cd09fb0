"""What the tests of a starting adapter do with Unsloth."""

from tests.stacks.cuda_wheels import unsloth_scenes

# isort: split
import torch

from tests.stacks.cuda_wheels import pretend_vllm


def train(words):
    """The stand-in engine wants every layer adapted, and knows no rsLoRA. vLLM does both as here."""
    cached = pretend_vllm.Engine._cached

    def completed(self, request):
        adapter, config = cached(self, request), request.lora_config
        rank, alpha = config["r"], config["lora_alpha"]
        adapter.lora_config = {"r": rank**0.5 if config["use_rslora"] else rank, "lora_alpha": alpha}
        for name, weight in self.network.frozen.items():
            if name.endswith("_proj.weight"):
                key = f"base_model.model.{name.removesuffix('.weight')}"
                adapter.lora_tensors.setdefault(f"{key}.lora_A.weight", torch.zeros(1, weight.shape[1]))
                adapter.lora_tensors.setdefault(f"{key}.lora_B.weight", torch.zeros(weight.shape[0], 1))
        return adapter

    pretend_vllm.Engine._cached = completed
    return unsloth_scenes.train(words)
