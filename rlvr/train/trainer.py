"""What we change in `GRPOTrainer`, on every back end: which rows get a backward pass, and in what order.

This is a mixin because Unsloth's trainer is a rewritten copy of TRL's and no subclass of it.
"""

import math
from collections import deque
from typing import Any

import torch
from safetensors import SafetensorError

from rlvr.errors import UserError
from rlvr.files import Json


class SkipsSilentRows:
    """With no KL term, a row with zero advantage has zero gradient, so leaving it out changes nothing."""

    args: Any
    state: Any
    accelerator: Any
    rollout_func: Any
    _generate_and_score_completions: Any
    _turns: deque[Json | None] | None = None

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """One turn of gradient accumulation. TRL's data loader only sets the pace; the schedule picks the rows."""
        if not self._turns:
            model.train()
            batch = self._generate_and_score_completions(self.rollout_func.draw(self.state.global_step))
            self._turns = deque(self._micro_batches(batch))
        turn = self._turns.popleft()
        if turn is None:
            return torch.zeros((), device=self.args.device)
        return super().training_step(model, turn, num_items_in_batch)  # type: ignore[misc]

    def _prepare_inputs(self, inputs: Json) -> Json:
        """TRL's would generate here, and shuffle apart the rows that share a prompt."""
        return inputs

    def _micro_batches(self, batch: Json) -> list[Json | None]:
        size, turns = self.args.per_device_train_batch_size, self.args.gradient_accumulation_steps
        # Equal rewards can leave every advantage at the same rounding error, which dividing by the spread inflates.
        groups = batch["advantages"].view(-1, self.args.num_generations)
        varied = (groups != groups[:, :1]).any(1, keepdim=True)
        self.rollout_func.summary["signal"] = self.accelerator.gather(varied).float().mean().item()
        advantages = (groups * varied).flatten()
        needed = (advantages != 0) | (self.args.beta != 0)
        # The loss gathers a value a row and the last turn averages gradients, so all ranks take equally many rows
        # in the same, final, turns. One is always taken, since Adam steps on a zero gradient but not a missing one.
        count = max(1, int(self.accelerator.gather(needed.sum()[None]).max()))
        rows, busy = needed.int().argsort(descending=True, stable=True)[:count], math.ceil(count / size)
        parts = []
        for part in rows.tensor_split(busy):
            turn = {
                name: value[part.to(value.device)] if torch.is_tensor(value) and value.ndim else value
                for name, value in batch.items()
            }
            # dapo divides by a token count fixed beforehand; the others take a mean over the rows they are given.
            turn["advantages"] = advantages[part] * (1 if self.args.loss_type == "dapo" else len(part) / size)
            parts.append(turn)
        return [*[None] * (turns - busy), *parts]

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        try:
            super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]
        except (
            OSError,
            RuntimeError,
            SafetensorError,
        ) as error:  # how Python, torch and safetensors meet a full disk
            raise UserError(
                f"Cannot save a checkpoint in {self.args.output_dir}: {error}\n"
                "Earlier checkpoints are intact. Free some disk space and repeat the command to resume."
            ) from None
