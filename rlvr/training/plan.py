"""A training run worked out in full, and checked, before any weights load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlvr import hardware
from rlvr.config import Settings
from rlvr.errors import UserError
from rlvr.model import Generator, Model, Tokens
from rlvr.rewards import Reward
from rlvr.task import Task
from rlvr.types import Problem

Validate = Callable[[Generator, Sequence[Problem], int], list[bool]]
"""Whether the live adapter solves each problem within a token budget. The command hands it to the trainer."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    rewards: Sequence[Reward]
    problems: Sequence[Problem]
    prompts: Sequence[Tokens]
    max_tokens: int
    length: int
    """The longest prompt with a full completion."""

    @property
    def model(self) -> Model:
        return self.task.prompter.model

    @property
    def rows_per_rank(self) -> int:
        return self.settings.prompts_per_step * self.settings.generations // hardware.world_size()

    def micro_batch(self, fits: float) -> int:
        """The user's limit on the rows in a backward pass, or else as many as the back end thinks will fit."""
        return self.settings.micro_batch or max(1, int(fits))


def make_plan(settings: Settings, task: Task, rewards: Sequence[Reward]) -> Plan:
    if settings.prompts_per_step % (ranks := hardware.world_size()):
        raise UserError(
            f"{settings.prompts_per_step} prompts a step cannot be shared among {ranks} processes. "
            f"Pass a multiple of {ranks} as --prompts-per-step."
        )
    if settings.temperature == 0:
        raise UserError(
            "GRPO learns from differences between samples, and greedy ones are all alike. Pass a --temperature above 0."
        )
    if settings.keep == "best" and not (settings.validate_every and task.splits.validation):
        raise UserError(
            "--keep best chooses on validation, and this run has none. Set --validate-every and "
            "--validation-size above 0, with at least 10 training problems."
        )
    examples = sum(turn["role"] == "assistant" for turn in task.prompter.prompt.preamble)
    problems = task.splits.train[examples:][: settings.limit]  # the prompt gives its examples' answers away
    if not problems:
        raise UserError(f"{settings.data} leaves no problems to train on. Pass --data that has a train split.")
    max_tokens = settings.train_max_tokens or settings.max_tokens
    prompts = task.prompter.ids([problem.question for problem in (*problems, *task.splits.validation)], max_tokens)
    task.prompter.ids([problem.question for problem in task.splits.test], settings.max_tokens)
    return Plan(
        settings,
        task,
        rewards,
        problems,
        prompts[: len(problems)],
        max_tokens,
        max(map(len, prompts)) + max_tokens,
    )
