"""Log-probabilities for the backward pass, on a prefix tree.

TRL's own need a Triton kernel, which a CPU lacks, and compute a prompt again for each of its completions.
"""

from typing import Any

import torch

from rlvr.model import Query
from rlvr.model.transformers_engine import log_probabilities


class PacksRows:
    args: Any
    model: Any
    accelerator: Any

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        logits_to_keep: int,
        batch_size: int | None = None,
        **_: Any,
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        real, cut = attention_mask.bool(), input_ids.shape[1] - logits_to_keep
        queries = [
            Query(tuple(ids[:cut][mask[:cut]].tolist()), tuple(ids[cut:][mask[cut:]].tolist()))
            for ids, mask in zip(input_ids.cpu(), real.cpu(), strict=True)
        ]
        size = batch_size or len(queries)
        logps, entropies = [], []
        for start in range(0, len(queries), size):
            with self.accelerator.autocast():
                chosen, distributions, rows = log_probabilities(
                    model,
                    queries[start : start + size],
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
