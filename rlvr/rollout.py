"""The one loop from problems to rollouts. Training, validation, every measure and scripts all go through it."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlvr.model import Adapter, Decoding, Generator, Request
from rlvr.prompt import Prompter
from rlvr.types import Problem, Rollout


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: a model and its prompt, with an adapter or without."""

    prompter: Prompter
    adapter: Adapter | None = None
    """The trainer's engine needs none, since it serves the adapter that is being trained."""


def rollout(
    engine: Generator, arm: Arm, problems: Sequence[Problem], decoding: Decoding, seeds: Sequence[int] | None = None
) -> list[Rollout]:
    """One rollout for each problem, in order. Repeat a problem under other seeds to sample it several times."""
    prompts = arm.prompter.ids(problems, decoding.max_tokens)
    seeds = seeds or [0] * len(problems)
    requests = [Request(prompt, arm.adapter, seed) for prompt, seed in zip(prompts, seeds, strict=True)]
    rollouts = []
    for index, sample in sorted(engine.generate(requests, decoding) if requests else ()):
        text, finish = arm.prompter.read(sample.ids, decoding)
        rollouts.append(
            Rollout(problems[index], text, finish, prompts[index], sample.ids, sample.logprobs, seeds[index])
        )
    return rollouts
