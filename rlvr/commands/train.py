"""`rlvr train`: check everything that can be checked, then train or resume, and write the run folder."""

from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from rlvr import hardware
from rlvr.commands.options import LayeredOptions, command_line
from rlvr.config import Settings, Switch, build, layered, only, preset_layer, preset_name
from rlvr.console import note, warn
from rlvr.errors import Interrupted, UserError
from rlvr.evaluation.validation import validate
from rlvr.files import Json
from rlvr.model import open_model
from rlvr.rewards import check_golds, load_reward
from rlvr.runs.folder import Run
from rlvr.task import CodeConsent, Task, leaks, new_prompter, open_verifier, splits_of
from rlvr.training import checkpoints, memory
from rlvr.training.plan import Plan, make_plan
from rlvr.training.record import check_same, describe


class Options(CodeConsent, Settings, LayeredOptions):
    overwrite: Switch = False
    """Replace the run that the folder holds, unless it is this one, unfinished."""


def train(options: Options, experiment: Json | None = None) -> Json:
    preset, chosen = choose(options, experiment)
    settings = resolve(preset, chosen)
    backend = hardware.training_backend(settings.backend)
    note(f"Preset {preset}: {settings.model} on {settings.data}. Back end: {backend}, on {hardware.describe()}.")
    run = options.folder
    old = None if options.overwrite else _previous(run)
    if old and settings.model == old["settings"]["model"] and not settings.revision:
        settings = settings.model_copy(update={"revision": old["model"]["revision"]})
    if hardware.gpus():
        fits, estimate = memory.assess(settings, backend)
        (note if fits else warn)(estimate)
    plan = prepare(settings, options, backend)
    consent = only(CodeConsent, options.given)
    record = describe(plan, backend, command_line("train", {"preset": preset} | chosen | consent))
    with run.lock() if hardware.rank() == 0 else nullcontext():
        if options.overwrite and not _is_under_way(run, record):
            old = None
            if hardware.rank() == 0:
                run.clear()
        else:
            old = _previous(run)  # again, since another trainer may have written
        start = _resume_point(run, old, record) if old else None
        record |= {"preset": preset, "finished": old and old["finished"]}  # which describes lora/ until it is replaced
        if old and old["finished"] and old["finished"]["steps"] == settings.steps and run.lora.exists():
            note(f"{run.path} has already finished its {settings.steps} steps. More --steps would carry it on.")
            if hardware.rank() == 0:  # the same files may have new paths
                run.write(old | {key: record[key] for key in ("settings", "model", "verifier", "rewards")})
            return _summary(run, old)
        return _carry_out(plan, backend, run, record, start)


def choose(options: LayeredOptions, experiment: Json | None = None) -> tuple[str, Json]:
    """The preset, and the settings that the user laid over it."""
    layers = options.layers(experiment)
    asked = layered(*layers).get("preset", "auto")
    preset = preset_name(_preset_in_use(options) if asked == "auto" else asked)
    return preset, layered(*(only(Settings, layer) for layer in layers))


def _preset_in_use(options: LayeredOptions) -> str | None:
    """That of the run which this command would carry on, whatever this machine or release would choose."""
    try:
        old = _previous(options.folder)
    except UserError:  # the command says what is wrong with the folder, unless it is to overwrite it
        return None
    replaced = old and old["finished"] and getattr(options, "overwrite", False)
    return old["preset"] if old and not replaced else None


def resolve(preset: str, chosen: Json) -> Settings:
    return build(Settings, layered(preset_layer(preset, chosen.get("data")), chosen))


def prepare(settings: Settings, consent: CodeConsent, backend: str) -> Plan:
    """Quick checks come first, and no weights load here."""
    if settings.report_to != "none" and find_spec(settings.report_to) is None:
        raise UserError(f"--report-to {settings.report_to} needs its package: pip install {settings.report_to}")
    splits = splits_of(settings)
    verifier = open_verifier(settings.verifier, splits, consent)
    rewards = [load_reward(spec) for spec in settings.reward]
    check_golds(verifier, [problem.answer for problem in (*splits.train, *splits.validation, *splits.test)])
    if leaked := leaks(splits.test, splits):
        warn(
            f"{len(leaked)} of {len(splits.test)} test problems overlap the train split. Evaluation will also "
            "give the lift without them, and `rlvr contamination` shows them."
        )
    import_module(f"rlvr.training.on_{backend}")  # before the tokenizer, which imports Transformers
    task = Task(splits, new_prompter(open_model(settings), settings, splits), verifier)
    return make_plan(settings, task, rewards)


def _is_under_way(run: Run, record: Json) -> bool:
    """Whether this very run was stopped in the folder, so that repeating a command with --overwrite resumes it."""
    try:
        old = run.read()
        return not old["finished"] and _resume_point(run, old, record) is not None
    except UserError:
        return False


def _previous(run: Run) -> Json | None:
    """The record of a run that has something to lose."""
    if not run.exists and run.products:
        raise UserError(f"{run.path} is no run, yet holds {run.products[0].name}. Pass another --run, or --overwrite.")
    return run.read() if run.lora.exists() or checkpoints.any_sealed(run) else None


def _resume_point(run: Run, old: Json, new: Json) -> checkpoints.Checkpoint | None:
    start = checkpoints.newest(run)
    finished = old["finished"]["steps"] if old["finished"] else 0
    check_same(old, new, max(finished, start.step if start else 0), str(run.path))
    if not start and 0 < finished < new["settings"]["steps"]:
        raise UserError(
            f"{run.path} has no sound checkpoint to go on from; its adapter is untouched. "
            "Pass another --run, or --overwrite to train from the start."
        )
    return start


def _carry_out(plan: Plan, backend: str, run: Run, record: Json, start: checkpoints.Checkpoint | None) -> Json:
    from rlvr.training.loop import fit

    settings, writes = plan.settings, hardware.rank() == 0
    if start:
        note(f"Resuming from step {start.step}")
    if not start or start.step < settings.steps:
        policy = import_module(f"rlvr.training.on_{backend}").load_policy(plan)
        if writes:
            run.write(record)
        if signal := fit(plan, policy, run, partial(validate, plan.task), start):
            raise Interrupted(f"Saved a checkpoint in {run.path}. Repeat the command to resume.", signal)
    if not writes:
        return {}
    best = checkpoints.best_step(run.history()) if settings.keep == "best" else None
    kept = (best and checkpoints.load(run, best)) or checkpoints.load(run, settings.steps)
    if kept is None:
        raise UserError(
            f"The last checkpoint in {run.path} cannot be read back. Check the disk and repeat the command."
        )
    checkpoints.publish(run, kept, plan.model.name, None if plan.model.is_local else plan.model.revision)
    record["finished"] = {"steps": settings.steps, "adapter_step": kept.step}
    run.write(record)
    return _summary(run, record)


def _summary(run: Run, record: Json) -> Json:
    validation = {str(row["step"]): row["validation"] for row in run.history() if "validation" in row}
    return {"run": str(run.path), "adapter": str(run.lora), **record["finished"], "validation": validation}
