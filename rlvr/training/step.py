"""One GRPO step, on every back end: sample, run the backward pass where there is signal, and check the sampler."""

import math
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rlvr import hardware
from rlvr.runs.records import StepRecord
from rlvr.training import sampler_check
from rlvr.training.backends import Policy
from rlvr.training.monitoring.health import MOST_GAP
from rlvr.training.rollouts import Rollouts, StepResult
from rlvr.training.sampler_check import own_tokens, token_gaps
from rlvr.training.trainer import StageTrainer, row_count, select
from rlvr.types import Json

PROBE_TOKENS = 1024
PROBE_ROWS = 32
"""A probe of the sampler scores a step's rollouts under other weights, until it reaches either limit."""


class Step(StageTrainer):
    """A mixin for TRL's GRPO trainer. The back end adds another, which computes the log-probabilities."""

    processing_class: Any
    rollout_func: Rollouts
    last_step: StepResult
    """TRL's loop takes only a loss from a step, so the monitor finds the step's record here."""
    _generate_and_score_completions: Callable[[list[Json]], Json]
    _logprobs: Callable[[Json], torch.Tensor]

    def __init__(self, policy: Policy, **arguments: Any) -> None:
        super().__init__(policy, **arguments)
        plan = self.rollout_func.plan
        self.precision = policy.precision(plan.model)
        self._uses_top_p = plan.settings.top_p < 1
        self._exact = policy.exact and not self._uses_top_p
        self._shares_tensors = policy.rounded
        self._probes = sampler_check.ProbeSchedule(MOST_GAP[self.precision])
        self._stale_weights = sampler_check.StaleWeightCheck(policy.network)
        self._token_gaps: list[torch.Tensor] = []

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """`inputs` is not used. TRL's data loader only sets the pace, and our schedule picks the problems."""
        step = self.state.global_step + 1
        model.train()
        batch = self._generate_and_score_completions(self.rollout_func.draw(self.state.global_step))
        sampled = self.rollout_func.latest
        # Sampling these may wake the engine, so it comes before the backward pass takes the memory.
        uncut = self._uncut(batch) if self._uses_top_p and self._probes.is_due(step) else None
        rows, signal = self._with_signal(batch)
        tokens = self.accelerator.gather(rows["prompt_mask"].sum() + rows["completion_mask"].sum())
        started = time.monotonic()
        loss = self._backward_within_memory(model, rows)
        loss.item()  # a GPU works asynchronously, and reading a result waits for it
        figures: StepRecord = {
            **sampled.figures,
            "signal": signal,
            "backward_tokens": int(tokens.sum()),
            "backward_seconds": time.monotonic() - started,
            **self._check_sampler(step, batch, uncut),
        }
        self.last_step = StepResult(figures, sampled.groups)
        return loss

    def _with_signal(self, batch: Json) -> tuple[Json, float]:
        """The rows that need a backward pass, and the share of groups whose rewards vary.

        With no KL term, a row with zero advantage has zero gradient, so leaving it out changes nothing.
        """
        # Equal rewards can leave every advantage at the same rounding error, which dividing by the spread inflates.
        groups = batch["advantages"].view(-1, self.args.num_generations)
        varied = (groups != groups[:, :1]).any(1, keepdim=True)
        signal = self.accelerator.gather(varied).float().mean().item()
        advantages = (groups * varied).flatten()
        needed = (advantages != 0) | (self.args.beta != 0)
        # The loss gathers one value for each row, so all ranks take equally many. At least one is taken, since Adam
        # steps on a zero gradient but not on a missing one.
        count = max(1, int(self.accelerator.gather(needed.sum()[None]).max()))
        chosen = needed.int().argsort(descending=True, stable=True)[:count]
        return select(batch | {"advantages": advantages}, chosen), signal

    def _backward(self, model: Any, parts: list[Json], tokens: int | None) -> torch.Tensor:
        self._token_gaps = []  # an attempt that ran out of memory may have left some
        return super()._backward(model, parts, tokens)

    def _prepare_inputs(self, inputs: Json) -> Json:
        """TRL's own method would generate here, and its shuffle would separate the rows that share a prompt."""
        return inputs

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        return super().compute_loss(model, inputs, **options) * self._share(inputs)  # type: ignore[misc]

    def _share(self, rows: Json) -> float:
        """The factor that turns TRL's loss on a micro-batch into its term in the loss on the whole step."""
        if self.args.loss_type in ("dapo", "cispo", "vespo"):  # these already divide by the step's tokens
            return 1.0
        if self.args.loss_type == "bnpo":  # a mean over the tokens that it is given
            return (own_tokens(rows).sum() * self.accelerator.num_processes / rows["num_items_in_batch"]).item()
        return len(rows["advantages"]) / self.args.per_device_train_batch_size  # a mean over the rows

    def _corrected(self, rows: Json, logprobs: torch.Tensor) -> torch.Tensor:
        """Record the sampler's gap, and return the advantages times each token's importance weight.

        TRL's own correction works only with its own vLLM, and scores every row once more.
        """
        self._token_gaps.append(token_gaps(logprobs, rows))
        if self._exact:
            return rows["advantages"]
        weights = sampler_check.importance_weights(logprobs, rows["sampling_per_token_logps"])
        return rows["advantages"][:, None] * weights

    def _uncut(self, batch: Json) -> Json:
        """Rollouts drawn without top-p, on which the gap can be measured."""
        plan = self.rollout_func.plan
        rng = random.Random(f"probe/{self.state.global_step}/{hardware.rank()}")
        tokens = min(plan.max_tokens, PROBE_TOKENS // PROBE_ROWS)
        decoding = plan.task.prompter.decoding(tokens, self.args.temperature)
        with self.rollout_func.sampler.serving() as engine:
            pad_id = self.processing_class.pad_token_id
            return sampler_check.uncut_rows(engine, _spread(batch, PROBE_ROWS), decoding, rng, pad_id)

    def _check_sampler(self, step: int, batch: Json, uncut: Json | None) -> StepRecord:
        """The step's `sampler_gap`, and its `sampler_matches` if a probe finds that the sampler has other weights."""
        figures: StepRecord = {}
        gap = 0.0
        if uncut or not self._uses_top_p:
            gap = self._gap_on(uncut) if uncut else self._mean_over_ranks(self._token_gaps)
            figures["sampler_gap"] = None if math.isnan(gap) else gap
        suspect = self._probes.suspicious or self._probes.is_suspect(gap)
        if suspect or self._probes.is_due(step):
            # A sampler on the trainer's own tensors has no copy to go stale, and on a CPU scoring costs a whole step.
            unexplained = gap if suspect or not self._shares_tensors else 0.0
            found = self._stale_weights.identify(unexplained, partial(self._gap_on, uncut or self._probed_rows(batch)))
            self._probes.record(gap, found)
            if found:
                figures["sampler_matches"] = found
        elif self._probes.is_due(step + 1):
            self._stale_weights.remember()
        return figures

    def _probed_rows(self, batch: Json) -> Json:
        length = self.accelerator.gather(own_tokens(batch).sum(1)).float().mean()
        return _spread(batch, min(PROBE_ROWS, math.ceil(PROBE_TOKENS / length)))

    @torch.no_grad()
    def _gap_on(self, batch: Json) -> float:
        return self._mean_over_ranks([token_gaps(self._logprobs(part), part) for part in self._micro_batches(batch)])

    def _mean_over_ranks(self, parts: list[torch.Tensor]) -> float:
        values = torch.cat(parts)
        total, count = self.accelerator.reduce(torch.stack([values.sum(), values.new_tensor(len(values))]), "sum")
        return (total / count).item()


def _spread(batch: Json, most: int) -> Json:
    """Evenly spaced rows, so that they come from as many groups as possible."""
    total = row_count(batch)
    count = min(most, total)
    return select(batch, torch.arange(count) * total // count)
