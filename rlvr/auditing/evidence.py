"""The measurements behind each check. They go through the ordinary commands, so all is saved and reused."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from rlvr.auditing import checks
from rlvr.auditing.checks import Finding
from rlvr.commands import choice, evaluate, passk, perplexity
from rlvr.commands.subject import Subject
from rlvr.config import DataSettings, build, only
from rlvr.console import note
from rlvr.errors import UserError
from rlvr.evaluation.lift import both_answered, paired
from rlvr.evaluation.stats import Lift
from rlvr.files import Json, read_rows
from rlvr.model import open_adapter
from rlvr.model.adapter import DeadAdapter
from rlvr.runs.results import was_cut_off
from rlvr.task import Task, new_prompter
from rlvr.types import Problem

RIVAL_PROMPTS: dict[str, Json] = {
    "zero-shot": {"shots": 0},
    "step by step": {
        "shots": 0,
        "instruction": 'Think step by step, then end with "The answer is" and the result.',
    },
    "4-shot": {"shots": 4},
    "8-shot": {"shots": 8},
}
SAMPLED_PROBLEMS = 200


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.given = subject, subject.options.given

    @cached_property
    def rows(self) -> list[Json]:
        return read_rows(Path(evaluate.evaluate(_options(evaluate, self.given))["samples"]))

    @cached_property
    def lift(self) -> Lift:
        return paired(self.rows)

    def noise(self) -> Finding:
        return checks.noise(self.lift)

    def format_or_truncation(self) -> Finding:
        rows = None
        if any(map(was_cut_off, self.rows)):
            try:
                rows = evaluate.sample_rows(self.subject, self.subject.problems, 2 * self.subject.settings.max_tokens)
            except UserError as error:
                note(f"Twice the token budget is not tried. {error}")
        if rows is None:
            return checks.format_or_truncation(self.lift, both_answered(self.rows), None)
        return checks.format_or_truncation(self.lift, both_answered(rows), paired(rows))

    def weak_baseline(self) -> Finding:
        subject, splits = self.subject, self.subject.training_splits
        if not splits.validation:
            return checks.not_run("There is no validation split to choose a prompt on.")
        tasks, scores = {"the run's own": subject.task}, {}
        for name, changes in RIVAL_PROMPTS.items():
            if splits.kind != "code" and changes["shots"] <= len(splits.train):
                prompter = new_prompter(subject.model, subject.settings.model_copy(update=changes), splits)
                tasks[name] = replace(subject.task, prompter=prompter)
        for name, task in tasks.items():
            try:
                scores[name] = fmean(self._solved(task, splits.validation[: subject.options.limit], None))
                note(f"Base model on validation, {name}: {scores[name]:.1%}")
            except UserError as error:
                note(f"Leaving out the {name} prompt. {error}")
        if len(scores) < 2:
            return checks.not_run("No other prompt suits this task and fits the model's context.")
        best = max(scores, key=scores.__getitem__)
        solved = self._solved(tasks[best], subject.problems, None)
        return checks.weak_baseline(self.lift, Lift.between(solved, self._arm("tuned")), best, fmean(solved))

    def sharpening(self) -> Finding:
        limit = min(self.lift.n, SAMPLED_PROBLEMS)
        return checks.sharpening(passk.passk(_options(passk, self.given | {"limit": limit})))

    def leakage(self) -> Finding:
        if self.rows[0]["flagged"] is None:
            return checks.not_run("The train split is not at hand to compare with.")
        clean = [row for row in self.rows if not row["flagged"]]
        return checks.leakage(self.lift, paired(clean) if clean else None)

    def transfer(self, data: str) -> Finding:
        changes = {"data": data, "max_tokens": self.subject.settings.max_tokens}
        other = Subject(_options(evaluate, self._without_data | changes))
        if not other.run:  # with no run to hold them, the headline's prompt and train split are handed over
            other.prompter, other.training_splits = self.subject.prompter, self.subject.training_splits
        rows = read_rows(Path(evaluate.measure(other)["samples"]))
        if not (clean := [row for row in rows if not row["flagged"]]):
            return checks.not_run(f"Every problem of {Path(data).name} overlaps the train split.")
        leaked = f", less {len(rows) - len(clean)} that training saw" * (len(clean) < len(rows))
        return checks.transfer(self.lift, paired(clean), Path(data).name + leaked)

    def perplexity(self, text: str) -> Finding:
        options = _options(perplexity, self._without_data | {"data": text})
        return checks.perplexity(perplexity.perplexity(options))

    def multiple_choice(self, data: str) -> Finding:
        # The audit's --shots is about the task's prompt, not this one.
        values = {key: value for key, value in self._without_data.items() if key != "shots"} | {"data": data}
        return checks.multiple_choice(choice.choice(_options(choice, values)))

    def control(self, lora: Path, reward: str) -> Finding:
        try:
            solved = self._solved(self.subject.task, self.subject.problems, lora)
        except DeadAdapter:  # a reward that never varied taught nothing, which leaves the base model
            solved = self._arm("base")
        own, gap = Lift.between(self._arm("base"), solved), Lift.between(solved, self._arm("tuned"))
        return checks.control(self.lift, own, gap, reward)

    @property
    def _without_data(self) -> Json:
        return {key: value for key, value in self.given.items() if key not in DataSettings.model_fields}

    def _arm(self, arm: str) -> list[bool]:
        return [row[arm]["correct"] for row in self.rows]

    def _solved(self, task: Task, problems: Sequence[Problem], lora: Path | None) -> list[bool]:
        arms = self.subject.arms_with(open_adapter(lora, self.subject.model) if lora else None)
        attempts = arms.attempt(task, problems, task.prompter.decoding(self.subject.settings.max_tokens))
        return [attempt.verdict.correct for attempt in attempts["tuned" if lora else "base"]]


def _options(command: Any, values: Json) -> Any:
    return build(command.Options, only(command.Options, values))
