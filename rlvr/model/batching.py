"""The fast path: continuous batching on an unchanged Transformers model.

Live sequences fill the front of a preallocated cache. The last one moves into a finished one's place, and
waiting prompts are prefilled, as one prefix tree, into the places that come free. Samples of one prompt
share a place until they choose different tokens. On a CPU, what all prompts start with (the instruction
and worked examples) is stored once and read once a step.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from rlvr.model.engine import Decoding, shared_length
from rlvr.model.sampling import Completion, extend
from rlvr.model.tree import Tree, split_into_trees
from rlvr.types import Tokens

MOST_ROWS = 128
CPU_CACHE_BYTES = 2**31
PREFILL_NODES = 1024
WORTH_SHARING = 32
BAND = 32
"""Rows attend in bands, each only as far as its longest row."""


class Cache:
    """Keys and values as (layer, key or value, row, head, position, size)."""

    def __init__(self, network: Any, prompts: Sequence[Tokens], max_tokens: int) -> None:
        config, device = network.config, network.device
        self.network, self.device = network, device
        common = shared_length(min(prompts), max(prompts)) - 1
        splits = device.type == "cpu" and common >= WORTH_SHARING and not getattr(config, "sliding_window", None)
        self.shared = common if splits else 0
        """How many leading tokens live in `prefix` instead of in each row."""
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        layers, heads = config.num_hidden_layers, config.num_key_value_heads
        length = max(map(len, prompts)) - self.shared + max_tokens
        fit = _cache_bytes(device) // (layers * 2 * heads * length * size * network.dtype.itemsize)
        self.capacity = max(1, min(len(prompts), MOST_ROWS, fit))
        self.store = torch.zeros(layers, 2, self.capacity, heads, length, size, dtype=network.dtype, device=device)
        self.prefix = self.store.new_zeros(layers, 2, 1, heads, self.shared, size)
        self.lengths: list[int] = []

    def prefill(self, prompts: Sequence[Tokens]) -> torch.Tensor:
        """Append a row for each prompt, and return the logits of its first new token."""

        def keep(layer: int, *keys_and_values: torch.Tensor) -> None:
            for side, found in enumerate(keys_and_values):
                self.prefix[layer, side, 0] = found[:, : self.shared]
                self.store[layer, side, rows, :, positions] = found.transpose(0, 1)[nodes]

        tree = Tree(prompts, self.device, keep)
        places = [
            (row, position, node)
            for row, path in enumerate(tree.paths, len(self.lengths))
            for position, node in enumerate(path[self.shared :])
        ]
        rows, positions, nodes = torch.tensor(places, device=self.device).T
        self.lengths += [len(prompt) - self.shared for prompt in prompts]
        return tree.logits(self.network, [path[-1] for path in tree.paths])

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """Feed each row one token, and return the logits of the next."""
        self._positions = torch.tensor(self.lengths, device=self.device)
        self._rows = torch.arange(len(tokens), device=self.device)
        self._bands: dict[int | None, list[tuple[slice, slice, torch.Tensor]]] = {}
        self.lengths = [length + 1 for length in self.lengths]
        ids = torch.tensor(tokens, device=self.device)[:, None]
        output = self.network(
            input_ids=ids, position_ids=self._positions[:, None] + self.shared, use_cache=False, layout=self
        )
        return output.logits[:, 0]

    def fork(self, row: int) -> None:
        self.lengths.append(0)
        self._copy(row, len(self.lengths) - 1)

    def remove(self, row: int) -> None:
        """Drop a row by moving the last one into its place."""
        if row < len(self.lengths) - 1:
            self._copy(len(self.lengths) - 1, row)
        self.lengths.pop()

    def _copy(self, source: int, target: int) -> None:
        self.lengths[target] = length = self.lengths[source]
        self.store[:, :, target, :, :length] = self.store[:, :, source, :, :length]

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
        bands = [
            (folded[rows], keys[rows, :, seen], values[rows, :, seen], mask) for rows, seen, mask in self._bands[window]
        ]
        if self.shared:
            output = _attend_in_two(folded, bands, self.prefix[layer], scale)
        else:
            output = torch.cat([scaled_dot_product_attention(*band, scale=scale) for band in bands])
        return output.reshape(len(query), 1, -1, query.shape[-1])

    def _plan(self, window: int | None) -> Iterator[tuple[slice, slice, torch.Tensor]]:
        for start in range(0, len(self.lengths), BAND):
            rows = slice(start, min(start + BAND, len(self.lengths)))
            end = max(self.lengths[rows])
            reach = window or end
            first = max(0, min(self.lengths[rows]) - reach)
            distance = self._positions[rows, None] - torch.arange(first, end, device=self.device)
            mask = torch.where((distance >= 0) & (distance < reach), 0.0, -torch.inf).to(self.store.dtype)
            yield rows, slice(first, end), mask[:, None, None]


def _cache_bytes(device: Any) -> int:
    """On a GPU, half of what is unused. After a backward pass most of that is in torch's pool, not with the driver."""
    if device.type != "cuda":
        return CPU_CACHE_BYTES
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] // 2


def _attend_in_two(query: torch.Tensor, bands: Sequence[tuple], prefix: torch.Tensor, scale: float) -> torch.Tensor:
    """Attend to the shared prefix and to each row's own tokens apart, then blend by their softmax masses."""
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu  # the public function drops the mass
    parts = [attend(*tensors, attn_mask=mask, scale=scale) for *tensors, mask in bands]
    own, own_mass = (torch.cat(each) for each in zip(*parts, strict=True))
    common, common_mass = (
        result[0].unflatten(1, (len(query), -1)).transpose(0, 1)
        for result in attend(query.transpose(0, 1).flatten(1, 2)[None], *prefix, scale=scale)
    )
    return torch.lerp(common, own, torch.sigmoid(own_mass - common_mass)[..., None].to(own.dtype))


@torch.no_grad()
def decode(network: Any, completions: Sequence[Completion], decoding: Decoding, tokenizer: Any) -> Iterator[Completion]:
    def advance(places: Sequence[list[Completion]], logits: torch.Tensor) -> None:
        owners = [at for at, sharers in enumerate(places) for _ in sharers]
        logits = logits[owners] if len(owners) > len(places) else logits
        extend([completion for sharers in places for completion in sharers], logits, decoding, tokenizer)

    waiting = deque(sorted(completions, key=lambda completion: (-len(completion.prompt), completion.prompt)))
    cache = Cache(network, [completion.prompt for completion in completions], decoding.max_tokens)
    live: list[list[Completion]] = []  # for each row of the cache, the completions that are the same so far
    while waiting or live:
        free = cache.capacity - sum(map(len, live))
        if waiting and free >= min(len(waiting), max(1, cache.capacity // 8)):
            arrivals = [waiting.popleft() for _ in range(min(free, len(waiting)))]
            for group in split_into_trees([completion.prompt for completion in arrivals], PREFILL_NODES):
                new = _group_by([arrivals[index] for index in sorted(group)], lambda completion: completion.prompt)
                advance(new, cache.prefill([sharers[0].prompt for sharers in new]))
                live += new
        else:
            advance(live, cache.step([sharers[0].tokens[-1] for sharers in live]))
        for at in reversed(range(len(live))):
            yield from (completion for completion in live[at] if completion.done)
            unfinished = [completion for completion in live[at] if not completion.done]
            branches = _group_by(unfinished, lambda completion: completion.tokens[-1])
            for branch in branches[1:]:
                cache.fork(at)
                live.append(branch)
            live[at] = branches[0] if branches else live[-1]
            if not branches:
                cache.remove(at)
                live.pop()


def _group_by(completions: Sequence[Completion], key: Callable[[Completion], object]) -> list[list[Completion]]:
    groups = defaultdict(list)
    for completion in completions:
        groups[key(completion)].append(completion)
    return list(groups.values())
