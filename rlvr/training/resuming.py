"""Claiming a run folder: whether a command resumes the run that it holds, replaces it, or is refused."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib import metadata

from rlvr import hardware
from rlvr.files import digest, write_bytes, write_rows
from rlvr.notices import UserError, note, warn
from rlvr.prompt import Prompter
from rlvr.rewards.verifier import RULES
from rlvr.runs import ownership
from rlvr.runs.folder import Run
from rlvr.runs.problems import KeptProblems, column_hashes, read_problems, write_problems
from rlvr.runs.provenance import code_files, code_record, differences, warn_if_corrected
from rlvr.runs.records import RunRecord, fingerprint, has_finished
from rlvr.runs.rollouts import thin
from rlvr.settings.fields import DataSettings, only, plain
from rlvr.settings.trl import spans_the_run
from rlvr.training import checkpoints
from rlvr.training.checkpoints import Checkpoint
from rlvr.training.plan import Plan, make_plan

PACKAGES = ("rlvr", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "unsloth", "vllm")


@dataclass(frozen=True)
class Claim:
    """A run folder that this command holds the lock on. Every rank has one, and only the first rank writes."""

    run: Run
    plan: Plan
    kept: KeptProblems
    record: RunRecord
    checkpoint: Checkpoint | None
    """Where training resumes."""
    is_finished: bool
    """Whether the run has taken all its steps and its adapter is in place."""

    def save_record(self) -> None:
        if hardware.rank() == 0:
            _save(self.run, self.record, self.kept)

    def publish(self, plan: Plan) -> None:
        """Put the adapter in `lora/` once the last stage has carried out its `plan`, and record the run as finished."""
        if hardware.rank() != 0:
            return
        if self.checkpoint and self.checkpoint.step >= self.plan.settings.steps:  # a kill may have left later rows
            write_rows(self.run.metrics, self.checkpoint.history)
            thin(self.run, self.checkpoint.history)
        self.run.write({**self.record, "finished": checkpoints.publish(self.run, plan)})


@contextmanager
def claim_folder(
    run: Run, plan: Plan, kept: KeptProblems, record: RunRecord, *, overwrite: bool, first_seed: Run | None
) -> Iterator[Claim]:
    """Lock the folder and find where training goes on. A further seed must match its `first_seed` in all else."""
    writes = hardware.rank() == 0
    with run.lock() if writes else nullcontext():
        replaces = overwrite and not _is_under_way(run, record)
        if replaces and writes:
            _clear(run, plan, record)
        old = None if replaces else previous_record(run)
        if old and old["prompt"] != record["prompt"]:  # a run keeps its prompt, whatever this release would write
            record["prompt"] = old["prompt"]
            task = replace(plan.task, prompter=Prompter(plan.model, old["prompt"]))
            plan = make_plan(plan.settings, task, plan.start)
        if old and (held := read_problems(run, old["data"])):  # earlier formats recorded no columns
            old["data"].setdefault("columns", column_hashes(held.as_read, plan.task.columns))
        if first_seed:
            _check_like_first_seed(first_seed.read(), record)
        checkpoint = _resume_point(run, old, record) if old else None
        if old:
            _carry_over(old, record)
        if plan.start and writes:
            if not run.exists:  # a folder with a starting adapter and no record would be taken for someone else's
                run.write(record)
            checkpoints.keep_start(run, plan.start.adapter)

        is_finished = _is_finished(run, record, checkpoint)
        if old and is_finished:
            steps = old["finished"] and old["finished"]["steps"]
            note(f"{run.path} has already finished its {steps} steps. More --steps or --minutes would carry it on.")
            if writes:  # the same files may have new paths, and damaged metrics are restored from a checkpoint
                _save(run, old | only({"settings", "model", "verifier", "rewards", "world"}, record), kept)  # type: ignore[arg-type]
                write_rows(run.metrics, run.history())
        elif old and checkpoint:
            warn_if_corrected(old)
        yield Claim(run, plan, kept, record, checkpoint, is_finished)


def describe(plan: Plan, kept: KeptProblems, backend: str, preset: str, command: str, chosen: list[str]) -> RunRecord:
    splits, task = kept.as_read, plan.task
    return {
        "command": command,
        "preset": preset,
        "settings": plain(dict(plan.settings)),
        "chosen": chosen,
        "model": plan.model.record,
        "start_adapter": plan.start.adapter.digest if plan.start else None,
        "prompt": plan.task.prompter.prompt,
        "data": {
            "kind": splits.kind,
            "train": fingerprint(splits.train),
            "validation": fingerprint(splits.validation),
            "test": fingerprint(splits.test),
            "left_out": len(splits.problems) - len(kept.splits.problems),
            "columns": column_hashes(splits, task.columns),
        },
        "verifier": code_record(task.verifier),
        "rules": RULES,
        "rewards": list(map(code_record, task.shaping)),
        "world": list(map(code_record, task.environment.functions if task.environment else ())),
        "backend": backend,
        "hardware": {"processes": hardware.world_size(), "gpus": [gpu.name for gpu in hardware.gpus()]},
        "versions": package_versions(),
        "finished": None,
    }


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def previous_record(run: Run) -> RunRecord | None:
    """The folder's record, if the run in it has an adapter or a checkpoint that could be lost."""
    if not run.exists and run.is_ours and run.files(*run.products):
        raise UserError(f"{run.record} is missing. {run.without_record}")
    return run.read() if run.adapter.exists() else None


def _is_under_way(run: Run, new: RunRecord) -> bool:
    """Whether this same run was stopped in the folder, so that repeating a command with --overwrite resumes it."""
    try:
        old = run.read()
        return not old["finished"] and bool(_resume_point(run, old, new) or run.warm_start.sealed)
    except UserError:
        return False


def _resume_point(run: Run, old: RunRecord, new: RunRecord) -> Checkpoint | None:
    newest = checkpoints.newest(run)
    finished = old["finished"]["steps"] if old["finished"] else 0
    if changes := _changes(old, new, max(finished, newest.step if newest else 0)):
        raise UserError(
            f"{run.path} holds a run with other settings: {'; '.join(changes)}. "
            "To resume it, restore those files, and leave out flags that differ. Or pass another --run, or "
            "--overwrite to replace it."
        )
    if not newest and 0 < finished < new["settings"]["steps"]:
        raise UserError(
            f"{run.path} has no sound checkpoint to go on from; its adapter is untouched. "
            "Pass another --run, or --overwrite to train from the start."
        )
    return newest


def _carry_over(old: RunRecord, new: RunRecord) -> None:
    """Keep what earlier commands trained. A run that stopped early goes on if it is given other limits."""
    new["finished"] = old["finished"] and old["finished"].copy()
    limits = "steps", "minutes", "on_trouble"
    if new["finished"] and only(limits, old["settings"]) != only(limits, new["settings"]):
        new["finished"].pop("stopped", None)
    if "warm_start" in old:
        new["warm_start"] = old["warm_start"]


def _changes(old: RunRecord, new: RunRecord, reached: int) -> list[str]:
    before, after = old["settings"]["steps"], new["settings"]["steps"]
    found = differences(old, new)
    # A setting for reading the data counts as a change only if the problems have changed.
    changes = [found[name] for name in found if "data" in found or name not in DataSettings.model_fields]
    if after < reached:
        changes.append(f"--steps is {after}, but the run has reached step {reached}")
    elif after != before and spans_the_run(old["settings"]["trl"]):
        changes.append(f"--steps was {before}, now {after}, and its lr_scheduler_type depends on it")
    return changes


def _check_like_first_seed(first: RunRecord, record: RunRecord) -> None:
    if changes := [phrase for name, phrase in differences(first, record).items() if name != "seed"]:
        raise UserError(f"Every seed must use the first seed's settings, but {'; '.join(changes)}. Pass another --run.")


def _is_finished(run: Run, record: RunRecord, checkpoint: Checkpoint | None) -> bool:
    finished = record["finished"]
    if not (finished and has_finished(record)):
        return False
    if checkpoints.is_published(run, finished["adapter_step"]):
        return True
    if checkpoint is None and finished["steps"]:
        raise UserError(
            f"The adapter in {run.lora} is damaged or gone, and there is no sound checkpoint to take it from. "
            "Restore it from a copy, or pass --overwrite to train from the start."
        )
    warn(f"{run.lora} does not hold the adapter of step {finished['adapter_step']}, so it is published again.")
    return False


def _clear(run: Run, plan: Plan, record: RunRecord) -> None:
    """Remove the old run. The starting adapter may lie in it, so that is copied to `start/` first."""
    if plan.start is None:
        run.clear(*code_files(record))
        return
    checkpoints.keep_start(run, plan.start.adapter)
    run.clear(run.start, *code_files(record))
    run.write(record)  # so that a repeated command finds the adapter in start/


def _save(run: Run, record: RunRecord, kept: KeptProblems) -> None:
    """Write the record, the problems, and copies of the user's code."""
    run.write(record)
    if kept is not read_problems(run, record["data"]):
        write_problems(run, kept)
    names: set[str] = set()
    for file in code_files(record):
        name = f"{digest(str(file))[:6]}-{file.name}" if file.name in names else file.name
        names.add(name)
        copy, content = run.code / name, file.read_bytes()
        if not run.files(copy, ours=False):
            ownership.log(run.path, copy, content)
            write_bytes(copy, content)
