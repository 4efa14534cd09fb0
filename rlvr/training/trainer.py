"""What the trainers of all stages share: their arguments, their set-up, and a backward pass in micro-batches."""

import copy
import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import PrinterCallback

from rlvr import hardware
from rlvr.notices import UserError, is_out_of_memory, warn
from rlvr.settings.trl import OPTIMISER, normalised
from rlvr.training.backends import Policy
from rlvr.training.plan import Plan
from rlvr.types import Json


def common_arguments(plan: Plan, policy: Policy, output: Path) -> Json:
    """Our settings as fields of TRL's config, and the user's `--trl`. All are given, since Unsloth changes defaults."""
    settings = plan.settings
    dtype = "float32" if policy.arguments["use_cpu"] else plan.model.dtype
    ours = {
        "output_dir": str(output),
        "seed": settings.seed,
        "max_steps": settings.steps,
        "bf16": dtype == "bfloat16",
        "fp16": dtype == "float16",
        "gradient_accumulation_steps": 1,  # `StageTrainer` cuts a step's batch into micro-batches itself
        **OPTIMISER,
        "learning_rate": settings.lr,
        "warmup_steps": settings.warmup_steps,
        "adam_beta1": 0.9,
        "adam_beta2": 0.99,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": False,
        # Our monitor shows the progress, reports the figures and decides when to save.
        "save_strategy": "no",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": [],
    }
    return policy.arguments | ours | normalised(settings.trl)


class StageTrainer:
    """A mixin for one of TRL's trainers. It is not a subclass, because Unsloth replaces those with rewritten copies."""

    args: Any
    state: Any
    accelerator: Any
    _metrics: Any

    def __init__(self, policy: Policy, args: Any, **arguments: Any) -> None:
        args._n_gpu = min(args.n_gpu, 1)  # a process that sees more would use DataParallel, which TRL refuses
        adapter = {weight: weight.data for weight in policy.network.parameters() if weight.requires_grad}
        super().__init__(model=policy.network, processing_class=policy.tokenizer, args=args, **arguments)  # type: ignore[call-arg]
        # On 4-bit weights TRL has just cast the adapter to bf16, which rounds a starting one and loses small updates.
        for weight, value in adapter.items():
            weight.data = value.to(weight.device).float()
        self.remove_callback(PrinterCallback)  # type: ignore[attr-defined]
        self.micro_batch = policy.micro_batch

    def _backward_within_memory(self, model: Any, batch: Json, tokens: int | None = None) -> torch.Tensor:
        """Add the batch's gradient and return its loss. When memory runs out, begin again on half the micro-batch."""
        logged = copy.deepcopy(self._metrics)
        while True:
            parts = self._micro_batches(batch)
            try:
                return self._backward(model, parts, tokens)
            except Exception as error:
                size = row_count(parts[0])
                # Several processes would have to begin again together, and the others are waiting for this one.
                if not is_out_of_memory(error) or size == 1 or hardware.world_size() > 1:
                    raise
            self.micro_batch = size // 2
            self._metrics = copy.deepcopy(logged)
            warn(f"Out of memory. Repeating the step with --micro-batch {self.micro_batch}; the result is the same.")
            model.zero_grad()
            hardware.release_memory()

    def _micro_batches(self, batch: Json) -> list[Json]:
        """The fewest parts of at most `micro_batch` rows, as even as can be, with the largest first."""
        count = row_count(batch)
        return [select(batch, rows) for rows in torch.arange(count).tensor_split(math.ceil(count / self.micro_batch))]

    def _backward(self, model: Any, parts: list[Json], tokens: int | None) -> torch.Tensor:
        loss = torch.zeros((), device=self.args.device)
        for part in parts:
            with nullcontext() if part is parts[-1] else self.accelerator.no_sync(model):
                loss += super().training_step(model, part, tokens)  # type: ignore[misc]
        return loss

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """On a full disk Python, torch and safetensors each raise an error of their own."""
        try:
            super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]
        except (OSError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"Cannot save a checkpoint in {self.args.output_dir}: {error}\n"
                "Earlier checkpoints are intact. Free some disk space and repeat the command to resume."
            ) from None


def row_count(batch: Json) -> int:
    return next(len(value) for value in batch.values() if _has_rows(value))


def select(batch: Json, rows: torch.Tensor) -> Json:
    return {name: value[rows.to(value.device)] if _has_rows(value) else value for name, value in batch.items()}


def _has_rows(value: Any) -> bool:
    return torch.is_tensor(value) and value.ndim > 0
