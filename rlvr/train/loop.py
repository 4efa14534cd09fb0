"""Assemble TRL's trainer from a plan and a back end's policy, and run it."""

from pathlib import Path
from typing import Any

from rlvr.run import Run
from rlvr.train.arguments import check_kept, trl_arguments
from rlvr.train.checkpoints import Checkpoint
from rlvr.train.monitor import Monitor
from rlvr.train.plan import Plan, Validate
from rlvr.train.policy import Policy
from rlvr.train.rollouts import Rollouts, reward_functions
from rlvr.train.schedule import Schedule
from rlvr.train.trainer import SkipsSilentRows


def fit(plan: Plan, policy: Policy, run: Run, validate: Validate, start: Checkpoint | None) -> int | None:
    """Train to the last step, and return None; or stop early with a checkpoint, and return the signal that asked."""
    trainer = build_trainer(plan, policy, run.checkpoints, Schedule(**start.schedule) if start else None)
    monitor = Monitor(run, trainer.rollout_func, validate, start.history if start else [])
    trainer.callback_handler.callbacks.insert(1, monitor)  # ahead of TensorBoard and W&B, so they get our figures
    with monitor.catching_signals():
        trainer.train(resume_from_checkpoint=str(start.path) if start else None)
    return monitor.signal


def build_trainer(plan: Plan, policy: Policy, output: Path, schedule: Schedule | None = None) -> Any:
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import GRPOConfig, GRPOTrainer  # only now: Unsloth rebinds both names

    settings = plan.settings
    schedule = schedule or Schedule(
        len(plan.problems), settings.prompts_per_step, settings.seed, settings.dynamic_sampling
    )
    rollouts = Rollouts(plan, schedule)
    rewards, weights = reward_functions(plan)
    arguments = trl_arguments(plan, policy, weights, output)
    trainer = type("Trainer", (SkipsSilentRows, *policy.mixins, GRPOTrainer), {})(
        model=policy.network,
        processing_class=policy.tokenizer,
        reward_funcs=rewards,
        args=GRPOConfig(**arguments),
        train_dataset=Dataset.from_dict({"prompt": [""] * settings.prompts_per_step}),
        rollout_func=rollouts,
    )
    check_kept(arguments, trainer.args)
    trainer.remove_callback(PrinterCallback)
    for weight in policy.network.parameters():
        if weight.requires_grad:  # on 4-bit weights TRL casts the adapter to bf16, which loses small updates
            weight.data = weight.data.float()
    rollouts.engine = policy.engine(trainer)
    return trainer
