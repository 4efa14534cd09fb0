"""The rollouts of a GRPO step: which problems it takes, their sampled completions, and their rewards."""

import random
import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from accelerate.utils import gather_object

from rlvr import hardware
from rlvr.environments.tools import tool_use
from rlvr.notices import UserError
from rlvr.rewards.custom.binding import TRAINER_STATE
from rlvr.rollout import rollout
from rlvr.runs.figures import asked_record, attempt_record
from rlvr.runs.records import REWARD, StepRecord
from rlvr.runs.rollouts import Group, RewardedRollout, groups_of
from rlvr.training.backends import Sampler
from rlvr.training.plan import Plan
from rlvr.types import Json, Rollout, Score

LONGEST_REST = 7
"""A problem is skipped for at most this many passes over the train split."""
COOL_STEPS = 2
"""A promising problem waits until this many steps' worth of others queue behind it."""


@dataclass
class Schedule:
    """Which problems each step trains on. Every rank computes the same answer, and a checkpoint holds all its state.

    Plain sampling walks the train split in a new shuffle for each pass. Dynamic sampling adds two rules. A problem
    whose rollouts scored differently comes back soon, in up to half of a step's places. One whose rollouts all scored
    the same is skipped for one pass, then three, then seven, and is tried again in between.
    """

    size: int
    per_step: int
    seed: int
    dynamic: bool
    position: int = 0
    promising: list[int] = field(default_factory=list)
    rests: dict[str, list[int]] = field(default_factory=dict)
    """By problem: the length of its last rest, and how many passes of it remain."""

    def __post_init__(self) -> None:
        self._order: tuple[int, list[int]] = (-1, [])

    def draw(self) -> list[int]:
        again = min(self.per_step // 2, max(0, len(self.promising) - COOL_STEPS * self.per_step // 2))
        chosen, self.promising = self.promising[:again], self.promising[again:]
        while len(chosen) < self.per_step:
            problem = self._next()
            rest = self.rests.get(str(problem))
            if rest and rest[1]:
                rest[1] -= 1
            else:
                chosen.append(problem)
        return chosen

    def observe(self, problems: Sequence[int], scores: Sequence[Sequence[float]]) -> None:
        """Take in the verifier's scores for each problem's rollouts."""
        if not self.dynamic:
            return
        for problem, group in zip(problems, scores, strict=True):
            last = self.rests.pop(str(problem), [0])[0]
            if min(group) == max(group):
                self.rests[str(problem)] = [min(2 * last + 1, LONGEST_REST)] * 2
            elif problem not in self.promising:
                self.promising.append(problem)

    def _next(self) -> int:
        lap, at = divmod(self.position, self.size)
        if self._order[0] != lap:
            self._order = lap, random.Random(f"{self.seed}/{lap}").sample(range(self.size), self.size)
        self.position += 1
        return self._order[1][at]


class ScoringFailed(UserError):
    """Every rank raises it together, before the step has changed any weight."""


class StepResult(NamedTuple):
    """The figures and the rollouts of one step, over all ranks."""

    figures: StepRecord
    groups: list[Group]


class Rollouts:
    """TRL's `rollout_func`. A rank holds whole groups, and the seeds do not depend on how many ranks there are."""

    sampler: Sampler
    latest: StepResult
    """What sampling and scoring found in the latest step."""

    def __init__(self, plan: Plan, schedule: Schedule) -> None:
        self.plan, self.schedule, self.arm = plan, schedule, plan.task.arm()

    def draw(self, step: int) -> list[Json]:
        """Begin a step, and return this rank's rows as TRL expects them from a data set."""
        settings = self.plan.settings
        self._drawn = self.schedule.draw()
        rng = random.Random(f"rollouts/{settings.seed}/{step}")
        rows = [(index, rng.getrandbits(31)) for index in self._drawn for _ in range(settings.generations)]
        self._rows = rows[hardware.rank() * self.plan.rows_per_rank :][: self.plan.rows_per_rank]
        return [{"prompt": self.plan.problems[index].question} for index, _ in self._rows]

    def __call__(self, prompts: list[str], trainer: Any) -> Json:
        plan = self.plan
        problems, seeds = [plan.problems[index] for index, _ in self._rows], [seed for _, seed in self._rows]
        decoding = self.arm.prompter.decoding(plan.max_tokens, plan.settings.temperature)
        decoding = replace(decoding, top_p=plan.settings.top_p)
        started = time.monotonic()
        with self.sampler.serving() as engine:
            rollouts = rollout(engine, self.arm, problems, decoding, seeds)
        sampled = time.monotonic()  # the tokens are Python lists by now, so a GPU has finished its work on them
        scores, values = copy_context().run(self._score, rollouts, trainer.state)
        seconds: StepRecord = {"rollout_seconds": sampled - started, "reward_seconds": time.monotonic() - sampled}
        all_rollouts = gather_object([replace(each, environment=None) for each in rollouts])  # it may not pickle
        all_scores, all_values = gather_object(scores), gather_object(values)
        size = plan.settings.generations
        groups = [all_scores[at : at + size] for at in range(0, len(all_scores), size)]
        self.schedule.observe(self._drawn, [[score.value for score in group] for group in groups])
        self.latest = StepResult(
            self._figures(all_rollouts, all_scores, all_values) | seconds,
            self._grouped(trainer.state.global_step + 1, all_rollouts, all_scores, all_values),
        )
        masks = {"env_mask": [list(map(int, each.mask)) for each in rollouts]} if plan.task.environment else {}
        return masks | {
            "prompt_ids": [list(each.prompt_ids) for each in rollouts],
            "completion_ids": [list(each.completion_ids) for each in rollouts],
            "logprobs": [list(each.logprobs) for each in rollouts],
            "reward_values": values,
        }

    def _score(self, rollouts: Sequence[Rollout], state: Any) -> tuple[list[Score], list[list[float]]]:
        """The verifier's scores, and for each rollout the value of each reward."""
        TRAINER_STATE.set(state)
        verifier, failures = self.plan.task.verifier, []
        try:
            scores = verifier(rollouts)
            by_reward = [scores if reward is verifier else reward(rollouts) for reward in self.plan.rewards]
        except UserError as error:
            failures.append(str(error))
        if failures := gather_object(failures):
            raise ScoringFailed(failures[0])
        return scores, [[score.value for score in row] for row in zip(*by_reward, strict=True)]

    def _figures(self, rollouts: Sequence[Rollout], scores: Sequence[Score], values: list[list[float]]) -> StepRecord:
        figures: StepRecord = {
            "correct": fmean(score.correct for score in scores),
            "score": fmean(score.value for score in scores),
            "cut_off": fmean(each.cut_off for each in rollouts),
            "length": fmean(len(each.completion_ids) for each in rollouts),
            "distinct": len({each.text for each in rollouts}) / len(rollouts),
            "verifier_errors": fmean(score.error is not None for score in scores),
        }
        if self.arm.prompter.has_format_reward:
            figures["format"] = fmean(map(self.arm.prompter.format_reward, rollouts))
        for name in sorted({each.problem.origin.source for each in rollouts} - {""}):
            own = (score for each, score in zip(rollouts, scores, strict=True) if each.problem.origin.source == name)
            figures.setdefault("correct_by_set", {})[name] = fmean(score.correct for score in own)
        if self.arm.environment:
            figures["turns"] = fmean(sum(turn["role"] == "assistant" for turn in each.turns) for each in rollouts)
        if "tools" in self.arm.prompter.prompt:
            figures.update(tool_use([each.turns for each in rollouts]))  # type: ignore[typeddict-item]
        for name, column in zip(self.plan.reward_names, zip(*values, strict=True), strict=True):
            figures[REWARD + name] = fmean(column)  # type: ignore[literal-required]
        return figures

    def _grouped(
        self, step: int, rollouts: Sequence[Rollout], scores: Sequence[Score], values: list[list[float]]
    ) -> list[Group]:
        plan, names = self.plan, self.plan.reward_names
        records: list[RewardedRollout] = [
            {
                "step": step,
                "group": index // plan.settings.generations + 1,
                **asked_record(each.problem),
                **attempt_record(each, score),
                "rewards": dict(zip(names, row, strict=True)),
                "total": sum(reward.weight * value for reward, value in zip(plan.rewards, row, strict=True)),
            }
            for index, (each, score, row) in enumerate(zip(rollouts, scores, values, strict=True))
        ]
        return groups_of(records)


def validate(plan: Plan, sampler: Sampler) -> float:
    """Greedy pass@1 of the live adapter. The ranks share the problems."""
    task = plan.task
    share = task.splits.validation[hardware.rank() :: hardware.world_size()]
    with sampler.serving() as engine:
        rollouts = rollout(engine, task.arm(), share, task.prompter.decoding(plan.max_tokens))
    return fmean(score.correct for score in gather_object(task.verifier(rollouts)))


def reward_functions(plan: Plan) -> list[Callable[..., list[float]]]:
    """TRL wants a named function for each reward. Ours only read the values that `Rollouts` has computed."""

    def column(index: int, name: str) -> Callable[..., list[float]]:
        def read(reward_values: list[list[float]], **_: Any) -> list[float]:
            return [row[index] for row in reward_values]

        read.__name__ = name
        return read

    pairs = zip(plan.rewards, plan.reward_names, strict=True)
    names = ["correct" if reward is plan.task.verifier else name for reward, name in pairs]
    return [column(index, name) for index, name in enumerate(names)]
