"""Which of TRL's checkpoints can be trusted, and how one becomes the run's adapter.

A checkpoint counts once it is sealed: `rlvr.json`, written last and atomically, holds a hash of every
other file, the schedule and the metrics so far. A kill or a full disk leaves at worst an unsealed one.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlvr.files import file_digest, read_json, write_json
from rlvr.model.adapters import WEIGHTS, Adapter, AdapterFiles, adapter_digest, read_files
from rlvr.notices import UserError, warn
from rlvr.runs import ownership
from rlvr.runs.folder import SEAL, Run
from rlvr.runs.records import TROUBLES, Finished, StepRecord
from rlvr.settings.fields import Settings
from rlvr.training.plan import Plan
from rlvr.types import Json

KEPT = 2
SNAPSHOT_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    schedule: Json
    history: list[StepRecord]


def folder(run: Run, step: int) -> Path:
    return run.checkpoints / f"checkpoint-{step}"


def steps(run: Run) -> list[int]:
    """The steps that have a checkpoint folder, sealed or not, newest first."""
    names = (path.name.removeprefix("checkpoint-") for path in run.checkpoints.glob("checkpoint-*") if run.files(path))
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def seal(run: Run, step: int, schedule: Json, history: list[StepRecord]) -> None:
    path = folder(run, step)
    files = [file for file in run.files(path) if file.name != SEAL]
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    hashes = {file.relative_to(path).as_posix(): file_digest(file) for file in files}
    write_json(path / SEAL, {"files": hashes, "schedule": schedule, "history": history})


def load(run: Run, step: int) -> Checkpoint | None:
    path = folder(run, step)
    with suppress(OSError, UserError, KeyError):
        state = read_json(path / SEAL)
        if all(file_digest(path / name) == expected for name, expected in state["files"].items()):
            return Checkpoint(path, step, state["schedule"], state["history"])
    warn(f"{path} is incomplete or damaged, and is not used.")
    return None


def newest(run: Run) -> Checkpoint | None:
    return next(filter(None, (load(run, step) for step in steps(run))), None)


def prune(run: Run, step: int, best: int | None) -> None:
    """Keep this checkpoint, the sealed one before it, and the best."""
    sealed = [old for old in steps(run) if old <= step and (folder(run, old) / SEAL).exists()]
    for old in steps(run):
        if old < step and old not in (*sealed[:KEPT], best):
            ownership.remove(run.path, [folder(run, old) / SEAL, *run.files(folder(run, old))])


def take_snapshot(run: Run, plan: Plan, history: Sequence[StepRecord]) -> None:
    """Keep the latest checkpoint's adapter. Beyond `SNAPSHOT_BYTES` in all, those that validated worst are dropped."""
    files = read_files(folder(run, history[-1]["step"])).naming(plan.model)
    _install(run, run.snapshot(history[-1]["step"]), files)
    ranked = sorted(((row["validation"], row["step"]) for row in history if "validation" in row), reverse=True)
    held = [run.snapshot(step) for _, step in ranked if run.snapshot(step).exists()]
    ownership.remove(run.path, run.files(*held[SNAPSHOT_BYTES // len(files.weights) :]))


def best_step(settings: Settings, history: Sequence[StepRecord]) -> int | None:
    """The step with the highest validation score. A tie goes to the later one, and a warm start counts as step 0."""
    first = 1 if settings.warm_start == "none" else 0
    scored = [(row["validation"], row["step"]) for row in history if "validation" in row and row["step"] >= first]
    return max(scored)[1] if scored else None


def publish(run: Run, plan: Plan) -> Finished:
    """Copy the last step's adapter to `lora/`; or the best step's, under `--keep best` and after trouble."""
    history = run.history()
    last: StepRecord = history[-1] if history else {"step": 0}
    keeps_best = plan.settings.keep == "best" or last.get("stopped") in TROUBLES
    best = best_step(plan.settings, history) if keeps_best else None
    if 0 in (best, last["step"]) and plan.start and plan.start.adapter.files:
        step, files = 0, plan.start.adapter.files
    elif checkpoint := (load(run, best) if best else None) or load(run, last["step"]):
        step, files = checkpoint.step, read_files(checkpoint.path)
    else:
        raise UserError(f"The last checkpoint in {run.path} cannot be read. Check the disk and repeat the command.")
    _install(run, run.lora, files.naming(plan.model))
    finished: Finished = {"steps": last["step"], "adapter_step": step}
    if "stopped" in last or last["step"] < plan.settings.steps:  # the warm start may have left GRPO no time
        finished["stopped"] = last.get("stopped", "time")
    return finished


def is_published(run: Run, step: int) -> bool:
    """Whether `lora/` holds this step's adapter. If the checkpoint is gone, any readable adapter counts."""
    try:
        held = read_files(run.lora)
        held.tensors()
    except UserError:
        return False
    checkpoint = load(run, step) if folder(run, step).exists() else None
    if checkpoint is None:
        return True
    return held.naming(None).digest == read_files(checkpoint.path).naming(None).digest


def keep_start(run: Run, start: Adapter) -> None:
    """Copy the starting adapter to `start/`, so that the run no longer needs the original."""
    if start.files and adapter_digest(run.start) != start.digest:
        _install(run, run.start, start.files)


def _install(run: Run, target: Path, files: AdapterFiles) -> None:
    """A new folder appears whole. In one that exists, only the adapter's two files are replaced."""
    ownership.refuse_to_replace(run.files(target, ours=False), ", and repeat the command")
    ownership.log(run.path, target / WEIGHTS, files.weights)
    if target.exists():
        files.write(target)
        return
    fresh = target.with_name(f".{target.name}.new")
    shutil.rmtree(fresh, ignore_errors=True)
    files.write(fresh)
    fresh.rename(target)
