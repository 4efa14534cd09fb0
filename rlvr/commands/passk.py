"""`rlvr passk`: sample each problem several times, and report the curve over k."""

from typing import Annotated

from cyclopts import Parameter
from pydantic import Field, PositiveInt

from rlvr.commands.options import DecodeOptions
from rlvr.commands.subject import Subject
from rlvr.config import TaskSettings
from rlvr.errors import UserError
from rlvr.evaluation.lift import attempt_record
from rlvr.evaluation.passk import summarise
from rlvr.files import Json

DRAWS = 8


class Options(TaskSettings, DecodeOptions):
    samples: int | None = Field(default=None, ge=1)
    """Completions drawn for each problem: 8 by default."""
    k: Annotated[tuple[PositiveInt, ...], Parameter(name=("--k", "-k"), consume_multiple=True)] = ()
    """The values of k to report. By default all up to 16, then powers of two."""
    temperature: float | None = Field(default=None, ge=0)
    """Sampling temperature: the run's or preset's by default. 0 is greedy."""


def passk(options: Options) -> Json:
    subject = Subject(options)
    greedy = subject.settings.temperature == 0
    n = options.samples or (1 if greedy else DRAWS)
    ks = sorted(set(options.k)) or [k for k in range(1, n + 1) if k <= 16 or k == n or k.bit_count() == 1]
    if greedy and max(n, ks[-1]) > 1:
        raise UserError("Greedy decoding gives one completion, so k cannot exceed 1. Pass a --temperature above 0.")
    if ks[-1] > n:
        raise UserError(f"pass@{ks[-1]} cannot be estimated from {n} samples. Pass --samples {ks[-1]} or more.")
    task, problems, settings = subject.task, subject.problems, subject.settings
    decoding = task.prompter.decoding(settings.max_tokens, settings.temperature)
    attempts = subject.arms.attempt(task, problems, decoding, n, settings.seed)
    rows = [
        {"id": problem.id, "question": problem.question, "gold": problem.answer}
        | {
            arm: [attempt_record(each) for each in found[index * n : (index + 1) * n]]
            for arm, found in attempts.items()
        }
        for index, problem in enumerate(problems)
    ]
    about = {"data": settings.data, "temperature": decoding.temperature, "decoding": vars(decoding)}
    return subject.save("passk", summarise(rows, ks, votes=task.splits.kind != "code") | about, rows)
