"""Greedy pass@1 of the live adapter, for the trainer to call between steps."""

from collections.abc import Sequence

from rlvr.model import Generator, Request
from rlvr.task import Task
from rlvr.types import Problem


def validate(task: Task, engine: Generator, problems: Sequence[Problem], max_tokens: int) -> list[bool]:
    if not problems:
        return []
    prompter = task.prompter
    requests = [Request(ids) for ids in prompter.ids([problem.question for problem in problems], max_tokens)]
    finished = sorted(engine.generate(requests, prompter.decoding(max_tokens)))
    completions = [prompter.read(sample.ids) for _, sample in finished]
    return [attempt.verdict.correct for attempt in task.grade(problems, completions)]
