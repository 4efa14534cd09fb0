"""`rlvr eval`: greedy pass@1 on the test split, adapter off and on, and the lift between them."""

from collections.abc import Sequence

from rlvr.commands.options import DecodeOptions
from rlvr.commands.subject import Subject
from rlvr.config import TaskSettings
from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.evaluation.lift import sample_row, summarise
from rlvr.files import Json
from rlvr.task import leaks
from rlvr.types import Problem


class Options(TaskSettings, DecodeOptions):
    pass


def evaluate(options: Options, experiment: Json | None = None) -> Json:
    return measure(Subject(options, experiment))


def measure(subject: Subject) -> Json:
    problems, settings = subject.problems, subject.settings
    rows = sample_rows(subject, problems, settings.max_tokens)
    flagged = flagged_indices(subject, problems)
    for index, row in enumerate(rows):
        row["flagged"] = None if flagged is None else index in flagged
    about = {
        "data": settings.data,
        "test_size": len(subject.splits.test),
        "verifier": subject.verifier.name,
        "decoding": vars(subject.prompter.decoding(settings.max_tokens)),
    }
    return subject.save("eval", summarise(rows) | about, rows)


def sample_rows(subject: Subject, problems: Sequence[Problem], max_tokens: int) -> list[Json]:
    task = subject.task
    attempts = subject.arms.attempt(task, problems, task.prompter.decoding(max_tokens))
    return [
        sample_row(
            problem,
            task.prompter.text(problem.question),
            {arm: found[index] for arm, found in attempts.items()},
        )
        for index, problem in enumerate(problems)
    ]


def flagged_indices(subject: Subject, problems: Sequence[Problem]) -> set[int] | None:
    """The problems that overlap the train split, or None where there is no train split to look in."""
    try:
        trained = subject.training_splits
    except UserError as error:
        warn(f"Overlap with the train split is not checked. {error}")
        return None
    return {hit.index for hit in leaks(problems, trained)} if trained.train else None
