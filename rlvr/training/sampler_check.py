"""Whether rollouts come from the policy that is being trained.

The gap is the mean absolute difference, per token, between the sampler's log-probabilities and the trainer's.
Another prompt or model makes it large. A dropped or stale adapter may not, since in 16 bits an update can be
as small as the rounding. So the trainer also scores a few rollouts without the adapter and with earlier ones.
A correct sampler is no closer to those than to the live adapter, however much it rounds.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch.nn.utils.rnn import pad_sequence

from rlvr.model import Decoding, Generator, Request
from rlvr.types import Json

Weights = list[torch.Tensor]
StaleWeights = Literal["base", "earlier adapter"]

NEGLIGIBLE = 1e-4
CLOSER = 0.5
"""If other weights reduce the gap to less than this share, the sampler is using those weights."""
FIRST_STEPS = 4
"""The steps probed after each start. The first has no earlier adapter, and it takes three in a row to stop a run."""
EVERY = 10
JUMP = 2
"""A gap this many times that of the last probe is suspect."""
MOST_WEIGHT = 3.0
"""Where importance weights are truncated; TRL's default."""


def importance_weights(trainer: torch.Tensor, sampler: torch.Tensor) -> torch.Tensor:
    """min(p_trainer / p_sampler, MOST_WEIGHT) for each token: truncated importance sampling (Ionides 2008)."""
    return (trainer - sampler).nan_to_num(0.0, 0.0, 0.0).exp().clamp(max=MOST_WEIGHT)


def own_tokens(rows: Json) -> torch.Tensor:
    """A mask of the tokens that the model wrote. It leaves out padding, and what a tool or an environment said."""
    return (rows["completion_mask"] * rows.get("tool_mask", 1)).bool()


def token_gaps(trainer: torch.Tensor, rows: Json) -> torch.Tensor:
    """The gap on each sampled token. Tokens whose log-probability overflowed, as in float16, are left out."""
    found = (trainer - rows["sampling_per_token_logps"]).abs()[own_tokens(rows)]
    return found[found.isfinite()]


def uncut_rows(engine: Generator, rows: Json, decoding: Decoding, rng: random.Random, pad: int) -> Json:
    """Fresh completions of these rows' prompts, to check a sampler whose rollouts are cut by top-p.

    Under top-p, log-probabilities are up to -log(top_p) above the trainer's. That would look like a fault, or hide
    one, and Unsloth's trainer gives us no distribution that we could cut in the same way.
    """
    ids, mask = rows["prompt_ids"], rows["prompt_mask"]
    prompts = [tuple(row[real].tolist()) for row, real in zip(ids, mask.bool(), strict=True)]
    requests = [Request(prompt, seed=rng.getrandbits(31)) for prompt in prompts]
    samples = [sample for _, sample in sorted(engine.generate(requests, decoding))]

    def padded(values: Iterable[Sequence[float]], filler: int = 0) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in values], True, filler).to(ids.device)

    return {
        "prompt_ids": ids,
        "prompt_mask": mask,
        "completion_ids": padded((sample.ids for sample in samples), pad),
        "completion_mask": padded([1] * len(sample.ids) for sample in samples),
        "sampling_per_token_logps": padded(sample.logprobs for sample in samples),
    }


class ProbeSchedule:
    """The sampler is probed on the first steps, on every tenth, and on a suspect step and the one after it."""

    def __init__(self, most_gap: float) -> None:
        self._most_gap, self._last_gap = most_gap, math.inf
        self._probes, self.suspicious = 0, False

    def is_due(self, step: int) -> bool:
        return self._probes < FIRST_STEPS or step % EVERY == 0 or self.suspicious

    def is_suspect(self, gap: float) -> bool:
        return gap > min(self._most_gap, max(JUMP * self._last_gap, NEGLIGIBLE))

    def record(self, gap: float, found: StaleWeights | None) -> None:
        self.suspicious = found is not None or self.is_suspect(gap)
        self._probes, self._last_gap = self._probes + 1, gap


class StaleWeightCheck:
    """Finds out whether the sampler holds the base or an earlier adapter. Its copies of those stay off the GPU."""

    def __init__(self, network: Any) -> None:
        self._live = [weight for weight in network.parameters() if weight.requires_grad]
        self._latest: Weights | None = None
        """A sampler that lags will match the copy from the step before."""
        self._closest: Weights | None = None
        """A sampler that is stuck stays near the copy that fitted it best, while the live adapter moves away."""
        # A fresh adapter equals the base. A starting adapter does not, so a stuck sampler could match it too.
        trained = any(weight.any() for name, weight in network.named_parameters() if "lora_B" in name)
        self._start = self._copy() if trained else None

    def remember(self) -> None:
        """Call it before the update, on the step before a probe."""
        self._latest = self._copy()

    def identify(self, gap: float, measure: Callable[[], float]) -> StaleWeights | None:
        """The weights that explain the gap, if any. Call it before the update. `measure` uses the present weights."""
        earlier = [weights for weights in (self._latest, self._closest, self._start) if weights]
        self._latest = live = self._copy()
        if not gap > NEGLIGIBLE:
            return None
        own, gaps = measure(), []
        try:
            for weights in [[torch.zeros(())] * len(live), *earlier]:
                _overwrite(self._live, weights)
                gaps.append(measure())
        finally:
            _overwrite(self._live, live)
        base, *others = gaps
        if others:
            self._closest = earlier[others.index(min(others))]
        if not min(gaps) < CLOSER * own:
            return None
        return "base" if base == min(gaps) else "earlier adapter"

    def _copy(self) -> Weights:
        return [weight.detach().to("cpu", copy=True) for weight in self._live]


@contextmanager
def swapped(weights: Weights, values: Weights) -> Iterator[None]:
    """Within the block, the weights hold these values."""
    originals = [weight.detach().clone() for weight in weights]
    try:
        _overwrite(weights, values)
        yield
    finally:
        _overwrite(weights, originals)


@torch.no_grad()
def _overwrite(weights: Weights, values: Weights) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
