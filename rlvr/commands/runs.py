"""`rlvr runs`: list the runs under a folder, with their state and lift."""

import os
from collections.abc import Iterator
from pathlib import Path

from rlvr.jobs.options import RunsOptions, takes
from rlvr.jobs.resolve import configured
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.runs.records import has_finished
from rlvr.runs.results import main_evaluation, results_in
from rlvr.settings.fields import label
from rlvr.types import Json


@takes(RunsOptions)
def runs(options: RunsOptions) -> Json:
    """List runs, with their model, data, state and lift."""
    folder = Path(configured(options).within or ".").expanduser()
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name one that holds runs.")
    listed = []
    for run in _runs_under(folder):
        try:
            listed.append({"run": str(run.path), **_describe(run)})
        except (UserError, OSError) as error:  # one such run must not hide the others
            listed.append({"run": str(run.path), "state": "unreadable", "error": str(error)})
    return {"folder": str(folder), "runs": listed}


def _runs_under(folder: Path) -> Iterator[Run]:
    """Hidden folders are not searched, and nor are a run's warm start and controls."""
    for place, subfolders, _ in os.walk(folder):
        run, skipped = Run(Path(place)), []
        if run.exists and run.is_ours:
            skipped = [run.stages.name, run.controls.name]
            yield run
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in skipped)


def _describe(run: Run) -> Json:
    record, history = run.read(), run.history()
    stopped = record["finished"] and record["finished"].get("stopped")
    own = [each for each in results_in(run.evals) if "adapter" not in each.result["options"]]
    evaluation = main_evaluation(own, run)
    return {
        "model": record["model"]["name"],
        "data": label(record["settings"]["data"]),
        "state": (f"stopped ({stopped})" if stopped else "finished") if has_finished(record) else "unfinished",
        "step": history[-1]["step"] if history else 0,
        "adapter_step": record["finished"]["adapter_step"] if record["finished"] else None,
        "kept_steps": list(run.adapters_by_step()),
        "evaluation": evaluation and {**evaluation.result, "stale": list(evaluation.stale)},
    }
