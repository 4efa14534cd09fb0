"""A `run.json` that is cut short and has no spare, as in format 1, is made again from the training command."""

from typing import cast

from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.model.adapter import open_adapter
from rlvr.model.adapter_files import read_config
from rlvr.runs.folder import Run
from rlvr.runs.records import RunRecord
from rlvr.training import checkpoints
from rlvr.training.plan import Plan
from rlvr.training.resuming import resume_point

_DECISIVE = ("settings", "model", "prompt", "data", "verifier", "rewards")


def sound_checkpoint(run: Run) -> checkpoints.Checkpoint:
    if checkpoint := checkpoints.newest(run):
        return checkpoint
    raise UserError(
        f"{run.record} is damaged, and there is no sound checkpoint to make it again from. {run.without_record}"
    )


def rebuild(run: Run, remains: Json, checkpoint: checkpoints.Checkpoint, plan: Plan, new: RunRecord) -> None:
    """The command must agree with all that is left of the record, and with the checkpoint."""
    config, schedule = read_config(checkpoint.path), checkpoint.schedule
    sealed = {
        "rank": config["r"],
        "alpha": config["lora_alpha"],
        "seed": schedule["seed"],
        "prompts_per_step": schedule["per_step"],
        "dynamic_sampling": schedule["dynamic"],
    }
    settings = new["settings"] | remains.get("settings", {}) | sealed
    old = cast(RunRecord, {**new, **remains, "settings": settings, "prompt": new["prompt"]})
    resume_point(run, old, new)
    if schedule["size"] != len(plan.problems):
        raise UserError(
            f"{run.path} was trained on {schedule['size']} problems, and this command gives {len(plan.problems)}. "
            "Repeat its settings, pass another --run, or pass --overwrite to replace it."
        )
    open_adapter(checkpoint.path, plan.model, may_be_blank=True)
    run.write(old)
    whole = remains.keys() - (set() if "model" in remains else {"settings"})  # the model follows the settings
    lost = ", ".join(key for key in _DECISIVE if key not in whole)
    unchecked = f" These parts were lost, so nothing shows that they are as in training: {lost}." if lost else ""
    warn(f"{run.record} was damaged, and has been made again from this command and {checkpoint.path}.{unchecked}")
