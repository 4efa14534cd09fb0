"""The stages of training. Each is a module of this package with a `fit` function: `grpo` and `supervised`.

To add one, build its trainer on `StageTrainer`, watch it with a subclass of `Monitor`, and call it from `_run_stages`
in `commands/train.py`. `run_stage` loads the policy, checks it, and resumes from a checkpoint.

The stages import Transformers, so open the back end before importing one.
"""

from collections.abc import Callable

from rlvr import hardware
from rlvr.model.lora_targets import describe_targets
from rlvr.notices import Interrupted, note
from rlvr.runs.folder import Run
from rlvr.training import round_trip
from rlvr.training.backends import Policy, open_backend
from rlvr.training.checkpoints import Checkpoint
from rlvr.training.plan import Plan

Fit = Callable[[Plan, Policy, Run, Checkpoint | None], int | None]
"""Trains as far as the plan allows and leaves a checkpoint. If a signal stops it sooner, it returns that signal."""


def run_stage(
    fit: Fit, plan: Plan, backend: str, run: Run, checkpoint: Checkpoint | None, on_loaded: Callable = lambda: None
) -> None:
    """Train from the `checkpoint`, or else from the plan's `start`. `on_loaded` is called before the first step."""
    if checkpoint:
        note(f"Resuming from step {checkpoint.step}")
        if checkpoint.step >= plan.settings.steps:
            return
        round_trip.check_resumable(plan, checkpoint.path)
    elif plan.start:
        rank, alpha = plan.settings.rank, plan.settings.alpha
        note(f"Starting from the adapter in {plan.start.adapter.path}: rank {rank}, alpha {alpha}.")
    note(describe_targets(plan.model, plan.targets))
    with plan.model.reading():
        policy = round_trip.check_policy(open_backend(backend).load_policy(plan), plan, backend)
    on_loaded()
    if signal := fit(plan, policy, run, checkpoint):
        raise Interrupted(f"Saved a checkpoint in {run.path}. Repeat the command to resume.", signal)
    del policy
    hardware.release_memory()
