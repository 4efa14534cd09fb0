"""Log-probabilities and the loss under Unsloth, whose trainer lays rows out in its own way."""

from collections.abc import Callable
from typing import Any

import torch

from rlvr.files import Json


class ScoresLeftPacked:
    """Unsloth moves a row's left padding to its end, so each completion starts in a column of its own."""

    model: Any
    processing_class: Any
    current_gradient_accumulation_steps: Any
    _corrected: Callable[[Json, torch.Tensor], torch.Tensor]
    _share: Callable[[Json], float]
    _get_per_token_logps_and_entropies: Callable[..., tuple[torch.Tensor, ...]]

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """Its loss keeps its log-probabilities to itself, so the importance weights take a forward pass."""
        advantages = self._corrected(inputs, self._logprobs(inputs))
        if (reference := inputs.get("ref_per_token_logps")) is not None:  # as wide as the whole step needed
            width = reference.shape[1]
        else:
            width = advantages.shape[1] + int(_left_padding(inputs).max())
        columns = self._columns(inputs, width)
        packed = {
            name: values.new_zeros(len(values), width).scatter(1, columns, values)
            for name, values in (("advantages", advantages), ("tool_mask", inputs.get("tool_mask")))
            if values is not None
        }
        return self._part_of_step(model, inputs | packed, 1 / self._share(inputs), **options)

    def _part_of_step(self, model: Any, inputs: Json, parts: float, **options: Any) -> torch.Tensor:
        """Unsloth works the gradient out along with the loss, so a factor applied later changes only the value.

        The micro-batch's share of the step therefore goes in through Unsloth's own divisor.
        """
        rows, usual = inputs["advantages"], self.current_gradient_accumulation_steps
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
        return packed.gather(1, self._columns(rows, packed.shape[1]))

    def _columns(self, rows: Json, width: int) -> torch.Tensor:
        """Where each completion token stands among the last `width` columns.

        A token with the pad's id moves to the end even from inside a completion, and Unsloth's own placing of the
        tool mask overlooks that.
        """
        ids = rows["completion_ids"]
        places = (ids == self.processing_class.pad_token_id).int().argsort(stable=True).argsort()
        return width - ids.shape[1] + places - _left_padding(rows)


def _left_padding(rows: Json) -> torch.Tensor:
    return (rows["prompt_mask"] == 0).sum(1, keepdim=True)
