"""Whether rollouts come from the policy that is being trained.

The gap is the mean absolute difference, per token, between the sampler's log-probabilities and the trainer's.
Another prompt or model makes it large. A dropped or stale adapter may not, since in 16 bits an update can be
as small as the rounding. So the trainer also scores a few rollouts without the adapter and with earlier ones.
An honest sampler is no closer to those than to the live adapter, however much it rounds.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch

Weights = list[torch.Tensor]
Impostor = Literal["base", "earlier adapter"]

NEGLIGIBLE = 1e-4
CLOSER = 0.5
"""Weights that leave less than this share of the gap are the ones that the sampler has."""
MOST_WEIGHT = 3.0
"""Where importance weights are truncated; TRL's default."""


def importance_weights(trainer: torch.Tensor, sampler: torch.Tensor) -> torch.Tensor:
    """min(p_trainer / p_sampler, MOST_WEIGHT) for each token: truncated importance sampling (Ionides 2008)."""
    return (trainer - sampler).nan_to_num(0.0, 0.0, 0.0).exp().clamp(max=MOST_WEIGHT)


def differences(trainer: torch.Tensor, sampler: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """For each real token that both could score; float16 overflows now and then."""
    found = (trainer - sampler).abs()[mask.bool()]
    return found[found.isfinite()]


class Impostors:
    """The weights that a faulty sampler might hold in place of the live adapter. Copies stay off the GPU."""

    def __init__(self, network: Any) -> None:
        self._live = [weight for weight in network.parameters() if weight.requires_grad]
        self._earlier: list[Weights] = []
        # A fresh adapter is the base. One that training starts from is not, and a stuck sampler would keep it.
        trained = any(weight.any() for name, weight in network.named_parameters() if "lora_B" in name)
        self._start = [[weight.detach().to("cpu", copy=True) for weight in self._live]] if trained else []

    def identify(self, gap: float, measure: Callable[[], float]) -> Impostor | None:
        """Call once a step, before the update. `measure` gives a gap under the network's present weights."""
        live = [weight.detach().to("cpu", copy=True) for weight in self._live]
        found = self._closest(live, measure) if gap > NEGLIGIBLE else None
        # A sampler that lags will next match this step's adapter, and one that is stuck the same one again.
        self._earlier = [live, found[1]] if found and found[0] != "base" else [live]
        return found[0] if found else None

    def _closest(self, live: Weights, measure: Callable[[], float]) -> tuple[Impostor, Weights] | None:
        candidates: list[tuple[Impostor, Weights]] = [("base", [torch.zeros(())] * len(live))]
        candidates += [("earlier adapter", weights) for weights in self._earlier + self._start]
        best, least = None, CLOSER * measure()
        try:
            for candidate in candidates:
                self._load(candidate[1])
                if (gap := measure()) < least:
                    best, least = candidate, gap
        finally:
            self._load(live)
        return best

    @torch.no_grad()
    def _load(self, values: Weights) -> None:
        for weight, value in zip(self._live, values, strict=True):
            weight.copy_(value)
