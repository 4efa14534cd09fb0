"""A step's completions: sampled on our engine, graded by the task's verifier, and paid by the rewards."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from accelerate.utils import gather_object

from rlvr import hardware
from rlvr.files import Json
from rlvr.model import Generator, Request
from rlvr.rewards import format_reward
from rlvr.task import Attempt
from rlvr.training.plan import Plan
from rlvr.training.schedule import Schedule
from rlvr.types import Problem


@dataclass(frozen=True)
class Rollout:
    problem: Problem
    attempt: Attempt
    seed: int


class Rollouts:
    """TRL's `rollout_func`. A rank holds whole groups, and the seeds do not depend on how many ranks there are."""

    engine: Generator

    def __init__(self, plan: Plan, schedule: Schedule) -> None:
        self.plan, self.schedule = plan, schedule
        self.summary: Json = {}
        """The latest step's figures, over all ranks."""

    def draw(self, step: int) -> list[Json]:
        """Begin a step, and return this rank's rows as TRL expects them from a data set."""
        settings = self.plan.settings
        self._drawn = self.schedule.draw()
        rng = random.Random(f"rollouts/{settings.seed}/{step}")
        rows = [(index, rng.getrandbits(31)) for index in self._drawn for _ in range(settings.generations)]
        self._rows = rows[hardware.rank() * self.plan.rows_per_rank :][: self.plan.rows_per_rank]
        return [{"prompt": self.plan.problems[index].question} for index, _ in self._rows]

    def __call__(self, prompts: list[str], trainer: Any) -> Json:
        plan, prompter = self.plan, self.plan.task.prompter
        requests = [Request(plan.prompts[index], seed=seed) for index, seed in self._rows]
        decoding = prompter.decoding(plan.max_tokens, plan.settings.temperature)
        sampled = [sample for _, sample in sorted(self.engine.generate(requests, decoding))]
        problems = [plan.problems[index] for index, _ in self._rows]
        attempts = plan.task.grade(problems, [prompter.read(sample.ids) for sample in sampled])
        self._summarise(gather_object(attempts))
        return {
            "prompt_ids": [list(request.prompt) for request in requests],
            "completion_ids": [list(sample.ids) for sample in sampled],
            "logprobs": [list(sample.logprobs) for sample in sampled],
            "rollouts": list(map(Rollout, problems, attempts, (request.seed for request in requests))),
        }

    def _summarise(self, attempts: Sequence[Attempt]) -> None:
        size = self.plan.settings.generations
        groups = [attempts[start : start + size] for start in range(0, len(attempts), size)]
        self.schedule.observe(self._drawn, [fmean(attempt.verdict.correct for attempt in group) for group in groups])
        self.summary = {
            "correct": fmean(attempt.verdict.correct for attempt in attempts),
            "format": fmean(format_reward(attempt.completion.text) for attempt in attempts),
            "cut_off": fmean(attempt.completion.cut_off for attempt in attempts),
            "length": fmean(attempt.completion.tokens for attempt in attempts),
            "distinct": len({attempt.completion.text for attempt in attempts}) / len(attempts),
            "verifier_errors": fmean(attempt.verdict.error is not None for attempt in attempts),
        }


def reward_functions(plan: Plan) -> tuple[list[Callable[..., list[float]]], list[float]]:
    """TRL's reward functions, and their weights."""
    settings = plan.settings
    correct = _for_trl("correct", lambda rollout: rollout.attempt.verdict.correct)
    formatted = _for_trl("format", lambda rollout: format_reward(rollout.attempt.completion.text))
    if settings.control == "random":
        return [_for_trl("coin", lambda rollout: random.Random(f"coin/{rollout.seed}").random() < 0.5)], [1.0]
    if settings.control == "format":
        return [formatted], [1.0]
    extras = [_for_trl(f"extra_{number}", _extra(reward.score)) for number, reward in enumerate(plan.rewards, 1)]
    return [correct, formatted, *extras], [1.0, settings.format_weight, *[1.0] * len(extras)]


def _extra(score: Callable[[str, str], float]) -> Callable[[Rollout], float]:
    return lambda rollout: score(rollout.attempt.completion.text, rollout.problem.answer)


def _for_trl(name: str, pay: Callable[[Rollout], float]) -> Callable[..., list[float]]:
    def reward(rollouts: list[Rollout], **_: Any) -> list[float]:
        return [float(pay(rollout)) for rollout in rollouts]

    reward.__name__ = name
    return reward
