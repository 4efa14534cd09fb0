"""Log-probabilities and the loss under Unsloth, whose trainer lays rows out in its own way."""

from collections.abc import Callable
from typing import Any

import torch

from rlvr.files import Json


class ScoresLeftPacked:
    """Unsloth moves a row's left padding to its end, so each completion starts in a column of its own."""

    args: Any
    model: Any
    current_gradient_accumulation_steps: Any
    _corrected: Callable[[Json, torch.Tensor], torch.Tensor]
    _get_per_token_logps_and_entropies: Callable[..., tuple[torch.Tensor, ...]]

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """Its loss keeps its log-probabilities to itself, so the importance weights take a forward pass."""
        advantages = self._corrected(inputs, self._logprobs(inputs))
        if (reference := inputs.get("ref_per_token_logps")) is not None:  # as wide as the whole step needed
            width = reference.shape[1]
        else:
            width = advantages.shape[1] + int(_left_padding(inputs).max())
        packed = advantages.new_zeros(len(advantages), width).scatter(1, _columns(inputs, width), advantages)
        return self._part_of_step(model, inputs | {"advantages": packed}, **options)

    def _part_of_step(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """Unsloth works the gradient out along with the loss, so a factor applied later changes only the value.

        A loss that is a mean over rows therefore gets the micro-batch's share through Unsloth's own divisor.
        """
        rows = inputs["advantages"]
        parts = 1 if self.args.loss_type == "dapo" else self.args.per_device_train_batch_size / len(rows)
        usual = self.current_gradient_accumulation_steps
        self.current_gradient_accumulation_steps = rows.new_tensor(parts)  # a tensor, so no value compiles anew
        try:
            # Our step takes the share of the value, which must not be taken twice.
            return super().compute_loss(model, inputs, **options) * parts  # type: ignore[misc]
        finally:
            self.current_gradient_accumulation_steps = usual

    @torch.no_grad()
    def _logprobs(self, rows: Json) -> torch.Tensor:
        ids, mask = (torch.cat([rows[f"prompt_{name}"], rows[f"completion_{name}"]], 1) for name in ("ids", "mask"))
        packed = self._get_per_token_logps_and_entropies(self.model, ids, mask, rows["completion_ids"].shape[1])[0]
        return packed.gather(1, _columns(rows, packed.shape[1]))


def _left_padding(rows: Json) -> torch.Tensor:
    return (rows["prompt_mask"] == 0).sum(1, keepdim=True)


def _columns(rows: Json, width: int) -> torch.Tensor:
    """Where each completion token stands among the last `width` columns."""
    length, padding = rows["completion_ids"].shape[1], _left_padding(rows)
    return torch.arange(width - length, width, device=padding.device) - padding
