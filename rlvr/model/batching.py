"""The fast path: continuous batching on an unchanged Transformers model.

Live rows fill the front of a preallocated cache. The last row moves into a finished row's place, and
waiting prompts are prefilled, as one prefix tree, into the rows that come free.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from rlvr.model.engine import Decoding, Tokens
from rlvr.model.sampling import Row, extend
from rlvr.model.tree import Tree, forests

MOST_ROWS = 128
CPU_CACHE_BYTES = 2**31
PREFILL_NODES = 1024
BAND = 32
"""Rows attend in bands, each only as far as its longest row."""


class Cache:
    """Keys and values as (layer, key or value, row, head, position, size)."""

    def __init__(self, network: Any, wanted: int, length: int) -> None:
        config, device = network.config, network.device
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        budget = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else CPU_CACHE_BYTES
        fit = budget // (layers * 2 * heads * length * size * network.dtype.itemsize)
        self.capacity = max(1, min(wanted, MOST_ROWS, fit))
        self.store = torch.zeros(
            layers, 2, self.capacity, heads, length, size, dtype=network.dtype, device=device
        )
        self.network, self.device = network, device
        self.lengths: list[int] = []

    def prefill(self, prompts: Sequence[Tokens]) -> torch.Tensor:
        """Append a row for each prompt, and return the logits of its first new token."""

        def keep(layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
            self.store[layer, 0, rows, :, positions] = keys.transpose(0, 1)[nodes]
            self.store[layer, 1, rows, :, positions] = values.transpose(0, 1)[nodes]

        tree = Tree(prompts, self.device, keep)
        places = [
            (row, position, node)
            for row, path in enumerate(tree.paths, len(self.lengths))
            for position, node in enumerate(path)
        ]
        rows, positions, nodes = torch.tensor(places, device=self.device).T
        self.lengths += map(len, prompts)
        return tree.logits(self.network, [path[-1] for path in tree.paths])

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """Feed each row one token, and return the logits of the next."""
        self._positions = torch.tensor(self.lengths, device=self.device)
        self._rows = torch.arange(len(tokens), device=self.device)
        self._bands: dict[int | None, list[tuple[slice, slice, torch.Tensor]]] = {}
        self.lengths = [length + 1 for length in self.lengths]
        ids = torch.tensor(tokens, device=self.device)[:, None]
        output = self.network(
            input_ids=ids, position_ids=self._positions[:, None], use_cache=False, layout=self
        )
        return output.logits[:, 0]

    def remove(self, row: int) -> None:
        """Drop a row by moving the last one into its place."""
        length = self.lengths.pop()
        if row < len(self.lengths):
            self.store[:, :, row, :, :length] = self.store[:, :, len(self.lengths), :, :length]
            self.lengths[row] = length

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None,
    ) -> torch.Tensor:
        keys, values = self.store[layer]
        keys[self._rows, :, self._positions] = key[:, :, 0]
        values[self._rows, :, self._positions] = value[:, :, 0]
        if window not in self._bands:
            self._bands[window] = list(self._plan(window))
        # The query heads of one key head stand in for query positions, so keys are never repeated.
        folded = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
        parts = [
            scaled_dot_product_attention(
                folded[rows], keys[rows, :, seen], values[rows, :, seen], mask, scale=scale
            )
            for rows, seen, mask in self._bands[window]
        ]
        return torch.cat(parts).view(len(query), 1, -1, query.shape[-1])

    def _plan(self, window: int | None) -> Iterator[tuple[slice, slice, torch.Tensor]]:
        for start in range(0, len(self.lengths), BAND):
            rows = slice(start, min(start + BAND, len(self.lengths)))
            end = max(self.lengths[rows])
            reach = window or end
            first = max(0, min(self.lengths[rows]) - reach)
            distance = self._positions[rows, None] - torch.arange(first, end, device=self.device)
            mask = torch.where((distance >= 0) & (distance < reach), 0.0, -torch.inf).to(self.store.dtype)
            yield rows, slice(first, end), mask[:, None, None]


@torch.no_grad()
def decode(network: Any, rows: Sequence[Row], decoding: Decoding, tokenizer: Any) -> Iterator[Row]:
    waiting = deque(sorted(rows, key=lambda row: (-len(row.prompt), row.prompt)))
    cache = Cache(network, len(rows), len(waiting[0].prompt) + decoding.max_tokens)
    live: list[Row] = []
    while waiting or live:
        free = cache.capacity - len(live)
        if waiting and free >= min(len(waiting), max(1, cache.capacity // 8)):
            for band in range(0, min(free, len(waiting)), BAND):
                arrivals = [waiting.popleft() for _ in range(min(BAND, free - band, len(waiting)))]
                for group in forests([row.prompt for row in arrivals], PREFILL_NODES):
                    new = [arrivals[index] for index in group]
                    extend(new, cache.prefill([row.prompt for row in new]), decoding, tokenizer)
                    live += new
        else:
            extend(live, cache.step([row.tokens[-1] for row in live]), decoding, tokenizer)
        for at in reversed(range(len(live))):
            if live[at].done:
                yield live[at]
                cache.remove(at)
                live[at] = live[-1]
                live.pop()
