"""What `run.json` says about a run, and whether a command may carry on the run that a folder holds."""

import platform
from contextlib import suppress
from importlib import metadata

from rlvr import hardware
from rlvr.config import flag
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.task import fingerprint
from rlvr.training.plan import Plan

PACKAGES = ("rlvr", "torch", "transformers", "trl", "peft", "accelerate", "datasets", "unsloth", "vllm")

MAY_CHANGE = {
    "steps",
    "micro_batch",
    "gpu_memory",
    "tensor_parallel",
    "backend",
    "save_every",
    "report_to",
    "on_trouble",
}
"""These decide how the work is done, not what is learned."""
BY_CONTENT = {"model", "revision", "dtype", "data", "verifier", "reward"}
"""These may move on disk, so they are compared by what they hold."""


def describe(plan: Plan, backend: str, command: str) -> Json:
    splits, verifier = plan.task.splits, plan.task.verifier
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "command": command,
        "settings": plan.settings.model_dump(mode="json"),
        "model": plan.model.record,
        "prompt": plan.task.prompter.prompt.record,
        "data": {"kind": splits.kind}
        | {name: fingerprint(getattr(splits, name)) for name in ("train", "validation", "test")},
        "verifier": {"name": verifier.name, "digest": verifier.digest},
        "rewards": [{"name": reward.name, "digest": reward.digest} for reward in plan.rewards],
        "backend": backend,
        "hardware": {"processes": hardware.world_size(), "gpus": [gpu.name for gpu in hardware.gpus()]},
        "versions": versions,
        "finished": None,
    }


def check_same(old: Json, new: Json, reached: int, where: str) -> None:
    before, after = old["settings"], new["settings"]
    changes = [
        f"{flag(name)} was {before[name]}, now {value}"
        for name, value in after.items()
        if name not in MAY_CHANGE | BY_CONTENT and before.get(name, value) != value
    ]
    if after["steps"] < reached:
        changes.append(f"--steps is {after['steps']}, but the run has reached step {reached}")
    for name, content in _contents(new).items():
        if content != _contents(old)[name]:
            was, now = (old["model"][name], content) if name == "dtype" else (before[name], after[name])
            changes.append(
                f"{flag(name)} was {was}, now {now}" if was != now else f"the contents of {flag(name)} changed"
            )
    if changes:
        raise UserError(
            f"{where} holds a run with other settings: {'; '.join(changes)}. "
            "Repeat its settings to resume it, pass another --run, or pass --overwrite to replace it."
        )


def _contents(record: Json) -> Json:
    def code(function: Json) -> tuple[str, str | None]:
        return function["name"].rpartition(":")[2], function["digest"]

    return {
        "model": record["model"]["revision"],
        "dtype": record["model"]["dtype"],
        "data": record["data"],
        "verifier": code(record["verifier"]),
        "reward": list(map(code, record["rewards"])),
    }
