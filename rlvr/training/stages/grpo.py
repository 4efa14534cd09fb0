"""The GRPO stage: TRL's trainer with our step and our rollouts, and the monitor that logs and validates it."""

import math
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

from accelerate.utils import gather_object
from peft import load_peft_weights, set_peft_model_state_dict

from rlvr import hardware
from rlvr.notices import UserError, note, warn
from rlvr.rewards.verifier import in_use
from rlvr.runs.folder import SEAL, Run
from rlvr.runs.records import StepRecord, flags_in
from rlvr.runs.rollouts import groups_that_fit, save_step, thin
from rlvr.training import checkpoints
from rlvr.training.backends import Policy
from rlvr.training.checkpoints import Checkpoint
from rlvr.training.monitoring import Monitor, reward_hacking
from rlvr.training.monitoring.dashboards import Dashboard, open_dashboard
from rlvr.training.monitoring.health import diagnose, has_levelled_off, validation_collapse
from rlvr.training.plan import Plan
from rlvr.training.rollouts import Rollouts, Schedule, ScoringFailed, reward_functions
from rlvr.training.step import Step
from rlvr.training.trainer import common_arguments
from rlvr.types import Json

LEAST_VALIDATIONS = 7
"""GRPO's first steps often go on the format, so it gets this many validations before it is stopped for a plateau."""
MOST_RECOVERIES = 2
FROM_TRL: Final = ("reward", "loss", "grad_norm", "entropy")
"""The figures of a step that come from TRL's log."""


def fit(plan: Plan, policy: Policy, run: Run, checkpoint: Checkpoint | None) -> int | None:
    if not checkpoint:
        text = textwrap.indent(plan.task.prompter.text(plan.problems[0]).rstrip(), "    ")
        note(f"The first problem's prompt, {len(plan.prompts[0])} tokens:\n{text}")
    schedule = Schedule(**checkpoint.schedule) if checkpoint else None
    with (
        in_use(plan.task.verifier),
        open_dashboard(run, plan.settings, checkpoint.step if checkpoint else None) as dashboard,
        open_trainer(plan, policy, run.checkpoints, schedule) as trainer,
    ):
        return GrpoMonitor(trainer, run, plan, checkpoint, dashboard).train()


@contextmanager
def open_trainer(plan: Plan, policy: Policy, output: Path, schedule: Schedule | None = None) -> Iterator[Any]:
    """The trainer, with the engine that samples its rollouts running."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer  # not at the top, because Unsloth rebinds both names

    settings = plan.settings
    if schedule is None:
        schedule = Schedule(len(plan.problems), settings.prompts_per_step, settings.seed, settings.dynamic_sampling)
    rollouts = Rollouts(plan, schedule)
    arguments = trl_arguments(plan, policy, output)
    trainer = type("Trainer", (Step, policy.scoring, GRPOTrainer), {})(
        policy,
        args=GRPOConfig(**arguments),
        reward_funcs=reward_functions(plan),
        train_dataset=Dataset.from_dict({"prompt": [""] * settings.prompts_per_step}),
        rollout_func=rollouts,
    )
    check_kept(arguments, trainer.args)
    with policy.sampler() as rollouts.sampler:
        yield trainer


def trl_arguments(plan: Plan, policy: Policy, output: Path) -> Json:
    """The fields of `GRPOConfig`."""
    settings = plan.settings
    return {
        # One batch of rollouts makes one optimiser step, so every update is on-policy.
        "num_generations": settings.generations,
        "per_device_train_batch_size": plan.rows_per_rank,
        "steps_per_generation": 1,
        "num_iterations": 1,
        "max_completion_length": plan.longest_reply,
        "temperature": settings.temperature,
        "reward_weights": [reward.weight for reward in plan.rewards],
        "loss_type": settings.loss,
        "scale_rewards": "none" if settings.loss == "dr_grpo" else "group",
        "beta": settings.beta,
        "epsilon": 0.2,
        # For cispo this caps the ratio itself, so 0.2 would only shrink the gradient. 5 is ScaleRL's value.
        "epsilon_high": 5.0 if settings.loss == "cispo" else 0.2,
        "disable_dropout": True,  # or the policy that is scored would not be the one that sampled
        "router_aux_loss_coef": 0.0,
        # TRL takes a completion that ends on a stop string for a truncated one, and would mask them all.
        "mask_truncated_completions": False,
        "vllm_importance_sampling_correction": False,  # our step does it, on every back end
        "ignore_data_skip": True,  # on resuming, our schedule knows which problems come next
    } | common_arguments(plan, policy, output)


def check_kept(arguments: Json, config: Any) -> None:
    """Unsloth ignores fields it does not know and rewrites others, so read each one back."""
    # Mixed precision is exempt: Unsloth rightly turns it off for the models that it must run in fp32.
    changed = [
        f"{name}: {value!r} became {getattr(config, name, None)!r}"
        for name, value in arguments.items()
        if getattr(config, name, None) != value and name not in ("bf16", "fp16")
    ]
    if changed:
        raise UserError(
            f"The trainer did not keep its settings ({'; '.join(changed)}). "
            "Install the tested packages with scripts/run."
        )


class GrpoMonitor(Monitor):
    """Records each step's metrics and rollouts, prints the progress, and looks for trouble."""

    def __init__(self, trainer: Any, run: Run, plan: Plan, checkpoint: Checkpoint | None, dashboard: Dashboard) -> None:
        super().__init__(trainer, trainer.rollout_func.sampler, run, plan, checkpoint)
        self.dashboard, self._validation_size = dashboard, len(plan.task.splits.validation)
        self._warned: set[tuple[str, bool]] = set()
        named = zip(plan.reward_names, plan.rewards, strict=True)
        shaping = {name: reward.weight for name, reward in named if reward is not plan.task.verifier}
        self._hacking = reward_hacking.Watch(shaping, plan.settings.prompts_per_step, self._validation_size)

    def train(self) -> int | None:
        """If a reward fails, the steps before it are saved."""
        try:
            return super().train()
        except ScoringFailed as error:
            if (step := self.trainer.state.global_step) == 0:
                raise
            if not all(gather_object([(checkpoints.folder(self.run, step) / SEAL).exists()])):
                self.trainer._save_checkpoint(self.trainer.model, trial=None)
                self.on_save(None, self.trainer.state, None)
            raise UserError(f"{error} Step {step} is saved. Repeat the command to resume.") from None

    def validation_is_due(self, step: int) -> bool:
        return step % self.settings.validate_every == 0

    def useful_steps(self) -> int:
        levelled_off = self.stops_early and has_levelled_off(self.history, self._validation_size, LEAST_VALIDATIONS)
        return self.history[-1]["step"] if levelled_off else self.settings.steps

    def rate_factor(self, steps_done: int) -> float:
        return 0.5**self._recoveries

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.plan.validates and not self.history:
            self.history.append({"step": 0, "rollouts": 0, "validation": self.validate()})
            note(f"step 0  validation {self.history[0]['validation']:.1%}")
            self._chart({})
        self.write_metrics()
        super().on_train_begin(args, state, control)

    def figures(self) -> StepRecord:
        figures, groups = self.trainer.last_step
        self.schedule_state = asdict(self.trainer.rollout_func.schedule)  # now, as the next step draws from it at once
        earlier_rollouts = self.history[-1]["rollouts"] if self.history else 0
        return {
            "rollouts": earlier_rollouts + sum(map(len, groups)),
            **figures,
            **reward_hacking.figures_of(groups),
            "memory_gib": hardware.peak_memory_gib(),
        }

    def report(self, row: StepRecord, logs: Json, control: Any) -> None:
        for name in FROM_TRL:
            row[name] = _finite(logs.get(name))
        saved = groups_that_fit(self.trainer.last_step.groups)
        if hardware.rank() == 0:
            save_step(self.run, row["step"], saved)
        if not self.settings.control:  # a control is meant to be rewarded for something other than the task
            raised = {flag["kind"] for _, flag in flags_in(self.history)}
            if flags := [flag for flag in self._hacking.signs(self.history, saved) if flag["kind"] not in raised]:
                row["flags"] = flags
        self._chart(logs)
        note(self._progress(row))
        for flag in row.get("flags", ()):
            warn(flag["message"])
        self._check_health(control)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if hardware.rank() == 0 and "validation" in self.history[-1]:
            checkpoints.take_snapshot(self.run, self.plan, self.history)
        super().on_save(args, state, control)

    def write_metrics(self) -> None:
        super().write_metrics()
        if hardware.rank() == 0:
            thin(self.run, self.history)

    @property
    def _recoveries(self) -> int:
        return sum("went_back_to" in row for row in self.history)

    def _check_health(self, control: Any) -> None:
        for trouble in (
            *validation_collapse(self.history, self._validation_size),
            *diagnose(self.history, self.plan.max_tokens, self.trainer.precision),
        ):
            stops = trouble.fatal and self.settings.on_trouble == "stop"
            collapsed = trouble.kind == "collapse" and self.plan.validates
            if stops and (collapsed or self.settings.minutes):
                warn(trouble.message)
                if not (collapsed and self._go_back(self.history[-1])):
                    self.history[-1]["stopped"] = "collapse" if collapsed else "trouble"
                    control.should_training_stop = control.should_save = True
                return
            if stops:
                self.write_metrics()
                raise UserError(f"Training stopped. {trouble.message} To go on regardless, pass --on-trouble warn.")
            if (trouble.kind, trouble.fatal) not in self._warned:
                self._warned.add((trouble.kind, trouble.fatal))
                warn(trouble.message)

    def _go_back(self, row: StepRecord) -> bool:
        """Under --auto, go on from the best earlier weights at half the rate. Returns whether training does so."""
        if not self.settings.auto or self._recoveries == MOST_RECOVERIES or row["step"] >= self.last_step:
            return False
        best = max((each["validation"], each["step"]) for each in self.history[:-1] if "validation" in each)[1]
        checkpoint = checkpoints.load(self.run, best) if best else None
        _restore(self.trainer.model, checkpoint, self.plan)
        self.trainer.optimizer.state.clear()
        row["went_back_to"] = checkpoint.step if checkpoint else 0
        note(f"Going back to the weights of step {row['went_back_to']}, at half the learning rate.")
        return True

    def _chart(self, logs: Json) -> None:
        """Send the latest row's numbers to the dashboard. Those that only TRL has, such as the KL, go under `trl/`."""
        row = self.history[-1]
        figures = {f"trl/{name}": value for name, value in logs.items() if name not in row} | dict(row)
        numbers = {name: value for name, value in figures.items() if isinstance(value, int | float) and name != "step"}
        self.dashboard(row["step"], numbers)

    def _progress(self, row: StepRecord) -> str:
        gradient = "skipped" if row["grad_norm"] is None else f"{row['grad_norm']:.2f}"
        score = "" if math.isclose(row["score"], row["correct"]) else f"  score {row['score']:.2f}"
        tools = ""
        if "called_tool" in row:
            tools = f"  called a tool {row['called_tool']:.0%}, failed {row['failed_calls']:.0%}"
        sets = "".join(f" ({name} {share:.0%})" for name, share in row.get("correct_by_set", {}).items())
        return self.progress(
            row,
            f"correct {row['correct']:.0%}{sets}{score}  reward {row['reward']:.2f}",
            f"  |  signal {row['signal']:.0%}  length {row['length']:.0f}  cut off {row['cut_off']:.0%}"
            f"  grad {gradient}{tools}",
        )


def _restore(network: Any, checkpoint: Checkpoint | None, plan: Plan) -> None:
    """Load the checkpoint's adapter in place; or, without one, the weights that training began with."""
    if checkpoint:
        set_peft_model_state_dict(network, load_peft_weights(str(checkpoint.path), device="cpu"))
    elif plan.start:
        plan.start.load_into(network)
    else:
        for name, weight in network.named_parameters():
            if "lora_B" in name:
                weight.data.zero_()


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
