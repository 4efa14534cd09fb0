"""Sequences packed as a prefix tree: a shared prefix is computed once, and nothing is padded.

Prefill, scoring and the backward pass all run on it. Nodes lie in depth-first order, so a run of them
sees only itself and the ancestors of its first node, which keeps attention linear in the tree's size.

Our one hook into Transformers is an attention function, and the model's own code runs unchanged. A forward pass
carries a `layout` keyword down to every attention layer, and the layout (a `Tree`, or a `Cache` of rows) decides
which keys each query sees.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlvr.model import Query, shared_length
from rlvr.types import Tokens

BLOCK = 128
GPU_BLOCK = 1024
"""How many nodes attend in one call. A larger block wastes more arithmetic, and launches fewer kernels."""

NAME = "rlvr"
"""The name of our attention function in Transformers."""

SERVED = ("gemma3_text", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
"""Architectures whose layers mix tokens through attention alone. A test compares each with Transformers."""
WRAPPERS = ("gemma3", "mistral3")
"""Vision-language architectures that hand text to such a decoder unchanged."""

KeySink = Callable[[int, Tensor, Tensor], None]


class Tree:
    def __init__(
        self,
        sequences: Sequence[Tokens],
        device: Any,
        sink: KeySink | None = None,
        past: Mapping[int, Tensor] | None = None,
    ) -> None:
        """`sink` is handed each layer's keys and values, as (heads, nodes, size).

        `past` has the keys and values of some sequences' first tokens, as (layer, 2, heads, tokens, size), by the
        sequence's index. Those tokens do not pass through the network again.
        """
        self.device, self.sink = device, sink
        self.paths: list[list[int]] = [[] for _ in sequences]
        """For each sequence, the node of each of its tokens."""
        tokens: list[int] = []
        depths: list[int] = []
        owners: list[list[int]] = []
        previous: Tokens = ()
        path: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            fresh = len(sequence) - shared
            path = [*path[:shared], *range(len(tokens), len(tokens) + fresh)]
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            owners += [path] * fresh
            self.paths[index], previous = path, sequence
        known = self._take_past(past or {})
        computed = sorted(set(range(len(tokens))).difference(known).union(path[-1] for path in self.paths))
        self._known, self._computed = (torch.tensor(nodes, device=device) for nodes in (known, computed))
        self.tokens = torch.tensor(tokens, device=device)
        self.depths = torch.tensor(depths, device=device)
        ends = torch.tensor(_subtree_ends(depths), device=device)
        self._block = GPU_BLOCK if self.tokens.is_cuda else BLOCK
        self._blocks = []
        for start in range(0, len(computed), self._block):
            first, last = computed[start], computed[min(start + self._block, len(computed)) - 1]
            seen = torch.tensor([*owners[first][: depths[first]], *range(first, last + 1)], device=device)
            own = self._computed[start : start + self._block, None]
            distance = self.depths[own] - self.depths[seen]
            self._blocks.append((seen, (seen <= own) & (own < ends[seen]), distance))

    def logits(self, network: Any, nodes: Sequence[int]) -> Tensor:
        """Next-token logits after each of `nodes`."""
        return network(
            input_ids=self.tokens[None, self._computed],
            position_ids=self.depths[None, self._computed],
            logits_to_keep=torch.searchsorted(self._computed, torch.tensor(nodes, device=self.device)),
            use_cache=False,
            layout=self,
        ).logits[0]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        if self._past is not None:  # the network gives the keys and values of only the computed nodes
            both = key.new_empty(2, 1, key.shape[1], len(self.tokens), key.shape[3])
            both[:, 0, :, self._known] = self._past[layer].to(key.dtype)
            both[:, :, :, self._computed] = torch.stack([key, value])
            key, value = both
        if self.sink:
            self.sink(layer, key[0], value[0])
        if query.is_cuda:  # where torch has no fused kernel that takes both a mask and shared key heads
            key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
        parts = [
            scaled_dot_product_attention(
                queries,
                key.index_select(2, seen),
                value.index_select(2, seen),
                attn_mask=visible if window is None else visible & (distance < window),
                scale=scale,
                enable_gqa=not query.is_cuda,
            ).transpose(1, 2)
            for queries, (seen, visible, distance) in zip(query.split(self._block, dim=2), self._blocks, strict=True)
        ]
        return torch.cat(parts, dim=1)

    def _take_past(self, past: Mapping[int, Tensor]) -> list[int]:
        """Hold each known node's keys and values once, and return those nodes in the same order."""
        known: dict[int, None] = {}
        parts = []
        for index, held in past.items():
            new = [node for node in self.paths[index][: held.shape[3]] if node not in known]
            known |= dict.fromkeys(new)
            parts.append(held[:, :, :, held.shape[3] - len(new) :])
        self._past = torch.cat(parts, dim=3) if parts else None
        return list(known)


def serves(config: Any) -> bool:
    text = config.get_text_config() if config.model_type in WRAPPERS else config
    rope = str(getattr(text, "rope_parameters", ""))
    return (
        text.model_type in SERVED
        and not getattr(text, "attn_logit_softcapping", None)
        and not getattr(text, "use_bidirectional_attention", False)
        and "dynamic" not in rope  # these two scale positions by the longest row in the batch
        and "longrope" not in rope
    )


def continuation_logits(network: Any, queries: Sequence[Query], device: Any) -> tuple[Tensor, Tensor]:
    """Logits at the distinct places that predict a continuation token, and each token's row among them."""
    tree = Tree([query.context + query.continuation[:-1] for query in queries], device)
    nodes = [node for query, path in zip(queries, tree.paths, strict=True) for node in path[len(query.context) - 1 :]]
    distinct, rows = torch.tensor(nodes, device=device).unique(return_inverse=True)
    return tree.logits(network, distinct.tolist()), rows


def split_into_trees(sequences: Sequence[Tokens], nodes: int) -> Iterator[list[int]]:
    """Indices in groups whose trees hold about `nodes` nodes beyond their first sequence's shared part."""
    group: list[int] = []
    size = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        shared = shared_length(sequences[group[-1]], sequences[index]) if group else 0
        fresh = len(sequences[index]) - shared
        # A new tree computes the shared prefix again, so a tree with a long prefix may be larger.
        if group and fresh and size + fresh > nodes + 3 * shared:
            yield group
            group, size, fresh = [], 0, len(sequences[index])
        group.append(index)
        size += fresh
    if group:
        yield group


def _subtree_ends(depths: Sequence[int]) -> list[int]:
    """For each node, the first later node that is not its descendant."""
    ends = [len(depths)] * len(depths)
    ancestors: list[int] = []
    for node, depth in enumerate(depths):
        while len(ancestors) > depth:
            ends[ancestors.pop()] = node
        ancestors.append(node)
    return ends


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Any,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return layout.attend(module.layer_idx, query, key, value, scaling, sliding_window), None


AttentionInterface.register(NAME, _attend)
