"""The plain path, for architectures that the fast path cannot serve: padded batches and `generate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from rlvr.model.engine import Decoding, Query
from rlvr.model.sampling import Completion, extend

BATCH = 16


def decode(network: Any, completions: Sequence[Completion], decoding: Decoding, tokenizer: Any) -> Iterator[Completion]:
    completions = sorted(completions, key=lambda completion: -len(completion.prompt))
    for start in range(0, len(completions), BATCH):
        yield from _decode_batch(network, completions[start : start + BATCH], decoding, tokenizer)


def _decode_batch(
    network: Any, completions: Sequence[Completion], decoding: Decoding, tokenizer: Any
) -> Sequence[Completion]:
    def force_our_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        extend(completions, logits, decoding, tokenizer)
        chosen = torch.tensor([completion.tokens[-1:] for completion in completions], device=logits.device)
        return torch.zeros_like(logits).scatter_(1, chosen, 1.0)

    def finished(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.tensor([completion.done for completion in completions], device=ids.device)

    width = len(completions[0].prompt)
    ids = [(0,) * (width - len(completion.prompt)) + completion.prompt for completion in completions]
    mask = [[0] * (width - len(completion.prompt)) + [1] * len(completion.prompt) for completion in completions]
    network.generate(
        input_ids=torch.tensor(ids, device=network.device),
        attention_mask=torch.tensor(mask, device=network.device),
        generation_config=GenerationConfig(max_new_tokens=decoding.max_tokens, do_sample=False, use_cache=True),
        logits_processor=[force_our_choice],
        stopping_criteria=[finished],
    )
    return completions


def continuation_logits(network: Any, queries: Sequence[Query], device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """As the prefix tree's function of this name. Padding goes on the right, where no real token sees it."""
    inputs = [query.context + query.continuation[:-1] for query in queries]
    distinct = {sequence: row for row, sequence in enumerate(dict.fromkeys(inputs))}
    width = max(map(len, inputs))
    ids = torch.tensor([sequence + (0,) * (width - len(sequence)) for sequence in distinct], device=device)
    logits = network(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
    picked = torch.cat(
        [
            logits[distinct[sequence], len(query.context) - 1 : len(sequence)]
            for query, sequence in zip(queries, inputs, strict=True)
        ]
    )
    return picked, torch.arange(len(picked), device=device)
