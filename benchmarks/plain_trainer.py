"""TRL's trainer with the one change that a CPU needs: log-probabilities without its Triton kernel.

It is the benchmark's peer, and the reference that the tests hold our gradients to.
"""

from typing import Any

import torch
from trl import GRPOTrainer


class PlainTrainer(GRPOTrainer):
    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, logits_to_keep: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        output = model(
            input_ids=input_ids, attention_mask=attention_mask, logits_to_keep=logits_to_keep + 1, use_cache=False
        )
        distributions = (output.logits[:, :-1] / self.temperature).log_softmax(-1)
        with torch.no_grad():
            entropies = -(distributions.exp() * distributions).sum(-1)
        return distributions.gather(-1, input_ids[:, -logits_to_keep:, None])[..., 0], entropies, None


def accumulating(arguments: dict[str, Any], micro_batch: int) -> dict[str, Any]:
    """Our step cuts its rows into micro-batches itself. TRL's needs to be told a size that divides them."""
    rows = arguments["per_device_train_batch_size"]
    size = max(size for size in range(1, micro_batch + 1) if rows % size == 0)
    turns = dict.fromkeys(("gradient_accumulation_steps", "steps_per_generation"), rows // size)
    return arguments | turns | {"per_device_train_batch_size": size}
