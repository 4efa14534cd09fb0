"""`rlvr eval`: greedy pass@1 on the test split, adapter off and on, and the lift between them."""

from rlvr.api.inputs import open_task, open_tuned, open_weights, training_splits
from rlvr.api.options import EvalOptions, takes
from rlvr.api.resolve import Job, resolve
from rlvr.api.saving import save
from rlvr.console import warn
from rlvr.data.leaks import leaks
from rlvr.errors import UserError
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import evaluate_rows, summarise
from rlvr.runs.figures import EvalRow, Evaluation
from rlvr.task import Task
from rlvr.types import Splits


@takes(EvalOptions)
def evaluate(options: EvalOptions) -> Evaluation:
    """Measure pass@1 with the adapter off and on."""
    job = resolve(options)
    task = open_task(job)
    model = task.prompter.model
    weights = open_weights(job, model, open_tuned(job, model))
    return measure_lift(job, task, weights, trained_on(job, task))[0]


def measure_lift(
    job: Job[EvalOptions], task: Task, weights: Weights, trained: Splits | None
) -> tuple[Evaluation, list[EvalRow]]:
    problems, settings = task.tested[: job.options.limit], job.settings
    rows = evaluate_rows(weights, task, problems, settings)
    if trained:
        leaked = {hit.index for hit in leaks(problems, trained)}
        for index, row in enumerate(rows):
            row["flagged"] = index in leaked
    figures: Evaluation = {
        **summarise(rows),
        "data": str(settings.data),
        "test_size": len(task.tested),
        "repeats": len(task.splits.test) - len(task.tested),
        "verifier": task.verifier.name,
        "format": task.prompter.prompt["format"],
        "decoding": vars(task.prompter.decoding(settings.max_tokens)),
    }
    return save(job, "eval", figures, rows, weights, task), rows


def trained_on(job: Job[EvalOptions], task: Task) -> Splits | None:
    """None where there is no train split to look for test problems in."""
    try:
        splits = training_splits(job, task.splits)
    except UserError as error:
        warn(f"Overlap with the train split is not checked. {error}")
        return None
    return splits if splits.train else None
