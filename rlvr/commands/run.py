"""`rlvr run`: train, evaluate, and write the report; with `--seeds`, several times over."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, cast

from rlvr import hardware
from rlvr.commands.evaluate import evaluate
from rlvr.commands.report import report
from rlvr.commands.train import train
from rlvr.evaluation.seeds import never_moved, pool, seeds_of
from rlvr.jobs.options import EvalOptions, RunOptions, TrainOptions, takes
from rlvr.jobs.resolve import configured
from rlvr.jobs.saving import arguments
from rlvr.notices import UserError, note, warn
from rlvr.processes import ChildFailed, run_python
from rlvr.runs.figures import Evaluation, Recipe
from rlvr.runs.folder import Run
from rlvr.runs.ownership import check_page
from rlvr.settings.fields import CODE, Role, build, only
from rlvr.types import Json

Train = Callable[..., object]
Evaluate = Callable[..., Evaluation]


@takes(RunOptions)
def run(options: RunOptions) -> Evaluation | Recipe:
    """Train, evaluate and write the report."""
    return run_with(train, evaluate, options)


def run_with(train: Train, evaluate: Evaluate, options: RunOptions) -> Evaluation | Recipe:
    if hardware.world_size() > 1:
        raise UserError("Only training runs on several processes: `accelerate launch train.py`, then `python eval.py`.")
    options = configured(options)
    first, given = options.folder, options.given
    check_page(first.report)  # now, and not after the training
    training = only(TrainOptions.model_fields.keys() - {"config", "as_json"}, given)
    # Evaluation takes the rest from the run. Code and data may be objects, which no run can hold.
    testing = only({"limit", "fresh", "data", *CODE, *EvalOptions.named(Role.MACHINE, Role.CONSENT)}, given)
    if options.seeds and options.seeds > 1:
        return _run_seeds(train, evaluate, first, options.seeds, training, testing)
    train(**training)
    try:
        result = evaluate(**testing, run=first.path)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Training is done. `rlvr eval` carries on from the saved completions.") from None
    page = report(run=[first.path])["report"]
    alone = {"seeds": [{**result, "seed": first.read()["settings"]["seed"], "run": str(first.path)}]}
    return cast(Evaluation, {**result, **(alone if options.seeds else {}), "report": page})


def _run_seeds(train: Train, evaluate: Evaluate, first: Run, count: int, training: Json, testing: Json) -> Recipe:
    """All train before any is evaluated, so that on a GPU one engine starts once and no trainer follows it."""
    if first.first_seed != first:
        raise UserError(f"{first.path} is one of the seeds of {first.first_seed.path}. Pass that as --run.")
    note(f"Training run 1 of {count}, in {first.path}")
    _train_first(train, first, training)
    seeds = seeds_of(first, count)
    faults = _train_others(train, seeds, training)
    name = None
    for seed, each in seeds.items():
        if seed not in faults:
            note(f"Evaluating seed {seed}")
            try:
                name = evaluate(**testing, run=each.path)["name"]
            except UserError as error:
                warn(f"Seed {seed} was not evaluated. {error}")
                if not never_moved(each):
                    faults[seed] = error
    page = report(run=[first.path])["report"]
    try:
        if faults:
            raise UserError(" ".join(f"Seed {seed}: {error}" for seed, error in faults.items()))
        return {**pool(seeds, name), "report": page}
    except UserError as error:
        raise UserError(
            f"The recipe has no lift yet, since no seed may be left out. {error} "
            "Fix that and repeat the command: the seeds that are done are kept."
        ) from None


def _train_first(train: Train, first: Run, training: Json) -> None:
    """As for one run, repeating a command with --overwrite resumes what it left unfinished."""
    with suppress(UserError):  # it has other settings, and so is to be replaced
        if training.get("overwrite") and _others_are_unfinished(first):
            note("Its other seeds are unfinished, so the run is replaced only if its settings differ.")
            train(**training | {"overwrite": False})
            return
    train(**training)


def _others_are_unfinished(first: Run) -> bool:
    return not all(each.exists and each.read()["finished"] for each in list(seeds_of(first).values())[1:])


def _train_others(train: Train, seeds: Mapping[int, Run], training: Json) -> dict[int, UserError]:
    """Train every seed, even after one has failed, and return the error of each that failed."""
    (_, first), *others = seeds.items()
    kept: Json = {"overwrite": False}
    if first.read().get("start_adapter"):  # the original may have been this very folder's adapter
        kept["start_adapter"] = first.start
    for _, each in others:  # so that the report knows of seeds that never began
        each.path.mkdir(parents=True, exist_ok=True)
    faults = {}
    for number, (seed, each) in enumerate(others, 2):
        note(f"Training run {number} of {len(seeds)}, with seed {seed}, in {each.path}")
        try:
            train(**training | kept | {"seed": seed, "run": each.path})
        except UserError as error:
            warn(f"Seed {seed} did not finish. {error}")
            faults[seed] = error
    return faults


def run_checkout(folder: Path, **flags: Any) -> Evaluation | Recipe:
    """`rlvr run` through a checkout's own train.py and eval.py, so that every edit to its five files counts."""
    return run_with(partial(_train, folder), partial(_evaluate, folder), build(RunOptions, flags))


def _train(folder: Path, **flags: Any) -> None:
    run_python([str(folder / "train.py"), *arguments(flags)], stdout=2)


def _evaluate(folder: Path, **flags: Any) -> Evaluation:
    crash = None
    with TemporaryFile() as printed:
        try:
            run_python([str(folder / "eval.py"), *arguments(flags), "--json"], stdout=printed.fileno())
        except ChildFailed as failure:
            if failure.status > 0:
                raise
            crash = failure  # a library may have crashed at exit, after the result was printed
        printed.seek(0)
        lines = printed.read().decode(errors="replace").splitlines()
    results = [line for line in lines if line.startswith("{") and '"kind": "eval"' in line]
    for line in lines:  # the user's files may print too
        if line not in results:
            note(line)
    if not results:
        raise crash or UserError(f"{folder / 'eval.py'} printed no result. Call with_flags in it, or use `rlvr run`.")
    return json.loads(results[-1])
