"""Log-probabilities for the backward pass, on a prefix tree.

TRL's own need a Triton kernel, and so a GPU and a C compiler, and compute a prompt again for each of its completions.
"""

from collections.abc import Callable
from typing import Any

import torch

from rlvr.files import Json
from rlvr.model import Query
from rlvr.model.transformers_engine import log_probabilities

Scores = tuple[torch.Tensor, torch.Tensor, None]
"""Log-probabilities, entropies, and no router loss."""


class PacksRows:
    args: Any
    model: Any
    accelerator: Any
    micro_batch: int
    _corrected: Callable[[Json, torch.Tensor], torch.Tensor]
    _scores: Scores | None = None

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """One forward pass serves the importance weights, and then TRL's loss when that asks for it."""
        self._scores = self._score(model, inputs)
        try:
            advantages = self._corrected(inputs, self._scores[0].detach())
            return super().compute_loss(model, inputs | {"advantages": advantages}, **options)  # type: ignore[misc]
        finally:
            self._scores = None

    def _logprobs(self, rows: Json) -> torch.Tensor:
        return self._score(self.model, rows)[0]

    def _score(self, model: Any, rows: Json) -> Scores:
        ids, mask = (torch.cat([rows[f"prompt_{name}"], rows[f"completion_{name}"]], 1) for name in ("ids", "mask"))
        return self._get_per_token_logps_and_entropies(model, ids, mask, rows["completion_ids"].shape[1])

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        **_: Any,
    ) -> Scores:
        if self._scores:
            return self._scores
        real, cut = attention_mask.bool(), input_ids.shape[1] - logits_to_keep
        queries = [
            Query(tuple(ids[:cut][mask[:cut]].tolist()), tuple(ids[cut:][mask[cut:]].tolist()))
            for ids, mask in zip(input_ids.cpu(), real.cpu(), strict=True)
        ]
        logps, entropies = [], []
        for start in range(0, len(queries), self.micro_batch):
            with self.accelerator.autocast():
                chosen, distributions, rows = log_probabilities(
                    model,
                    queries[start : start + self.micro_batch],
                    self.model.config,
                    input_ids.device,
                    self.args.temperature,
                )
            logps.append(chosen)
            blocks = distributions.detach().split(64)  # the entropy is only logged
            entropies.append(-torch.cat([(block.exp() * block).sum(-1) for block in blocks])[rows])
        grid = torch.zeros(real[:, cut:].shape, device=input_ids.device)
        return (
            grid.masked_scatter(real[:, cut:], torch.cat(logps)),
            grid.masked_scatter(real[:, cut:], torch.cat(entropies)),
            None,
        )
