"""What happens between two steps of any stage: validation, checkpoints, and the decision to stop.

`health` and `reward_hacking` look for signs of trouble in the metrics of a GRPO run.
"""

import signal
import time
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from rlvr import hardware
from rlvr.files import write_rows
from rlvr.notices import UserError, duration, note
from rlvr.processes import on_stop_signal
from rlvr.runs.folder import Run
from rlvr.runs.records import StepRecord
from rlvr.training import checkpoints
from rlvr.training.backends import Sampler
from rlvr.training.plan import Plan
from rlvr.training.rollouts import validate
from rlvr.types import Json

LEAST_STEPS = 2
"""No deadline stops training sooner, because the first step of a warm-up has a learning rate of zero."""
STOPS = {"time": "the time is up", "plateau": "validation has stopped rising by more than its noise"}


class Monitor(TrainerCallback):
    """Each stage has a subclass. Every rank runs it and reaches the same decisions, and only the first one writes."""

    def __init__(
        self, trainer: Any, sampler: Sampler, run: Run, plan: Plan, checkpoint: checkpoints.Checkpoint | None
    ) -> None:
        self.trainer, self.sampler, self.run, self.checkpoint = trainer, sampler, run, checkpoint
        self.plan, self.settings = plan, plan.settings
        self.history: list[StepRecord] = checkpoint.history if checkpoint else []
        self.signal: int | None = None
        self.last_step = plan.settings.steps
        """The step at which training is now expected to end."""
        self.stops_early = bool(plan.settings.auto or plan.settings.minutes)
        self._validation_seconds = 0.0

    def train(self) -> int | None:
        """Run the trainer to its last step, or to a signal to stop, which is returned. Both end in a checkpoint."""
        self.trainer.add_callback(self)
        with on_stop_signal(self._stop_after_step):
            self.trainer.train(resume_from_checkpoint=str(self.checkpoint.path) if self.checkpoint else None)
        if self.history and (reason := STOPS.get(self.history[-1].get("stopped", ""))):
            note(f"Stopped at step {self.history[-1]['step']}, because {reason}.")
        return self.signal

    # What a stage defines

    schedule_state: Json
    """What a checkpoint must hold, besides TRL's own state, for the stage to go on with the right data."""

    def figures(self) -> StepRecord:
        """The figures of the step that has just ended."""
        raise NotImplementedError

    def report(self, row: StepRecord, logs: Json, control: Any) -> None:
        """Complete the step's row from TRL's `logs`, and print it."""
        raise NotImplementedError

    def validation_is_due(self, step: int) -> bool:
        raise NotImplementedError

    def useful_steps(self) -> int:
        """How many steps are worth taking, by what validation has shown."""
        raise NotImplementedError

    def rate_factor(self, steps_done: int) -> float:
        """What the scheduler's learning rate is multiplied by."""
        raise NotImplementedError

    # What a stage may call

    def validate(self) -> float:
        started = time.monotonic()
        score = validate(self.plan, self.sampler)
        self._validation_seconds = time.monotonic() - started
        return score

    def progress(self, row: StepRecord, figures: str, details: str = "") -> str:
        step, steps = row["step"], self.settings.steps
        place = f"{step}/{steps}" if self.last_step == steps else step
        left = duration(self._pace(step) * (self.last_step - step))
        validation = f"  validation {row['validation']:.1%}" if "validation" in row else ""
        return f"step {place}  {figures}  {left} left{details}{validation}"

    def write_metrics(self) -> None:
        if hardware.rank() == 0:
            write_rows(self.run.metrics, self.history)

    # What the trainer calls

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._started = time.monotonic()
        self._first_step = state.global_step

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any) -> None:
        self._step_began = time.monotonic()
        for group, rate in zip(optimizer.param_groups, lr_scheduler.get_last_lr(), strict=True):
            group["lr"] = rate * self.rate_factor(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        step = state.global_step
        if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
            raise UserError(
                f"The adapter's weights became NaN at step {step}; no checkpoint holds them. "
                "Lower --lr, check any custom reward, or change --dtype."
            )
        row: StepRecord = {"step": step, **self.figures(), "seconds": time.monotonic() - self._step_began}
        self.history.append(row)
        in_time = min(gather_object([self._steps_in_time(step)]))
        if self.plan.validates and (self.validation_is_due(step) or step >= min(in_time, self.useful_steps())):
            row["validation"] = self.validate()
        self.last_step = min(in_time, self.useful_steps())
        if self.last_step <= step < self.settings.steps:
            row["stopped"] = "time" if in_time <= step else "plateau"
        self.signal = next(filter(None, gather_object([self.signal])), self.signal)  # a signal to one rank stops all
        control.should_training_stop |= step >= self.last_step or self.signal is not None
        is_due = "validation" in row or step % self.settings.save_every == 0
        control.should_save = control.should_training_stop or is_due

    def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
        if "loss" in logs:  # and not the summary that closes training
            self.report(self.history[-1], logs, control)
            self.write_metrics()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        gather_object([None])  # wait until every rank has written its part
        if hardware.rank() == 0:
            checkpoints.seal(self.run, state.global_step, self.schedule_state, self.history)
            checkpoints.prune(self.run, state.global_step, checkpoints.best_step(self.settings, self.history))

    def _pace(self, step: int) -> float:
        return (time.monotonic() - self._started) / (step - self._first_step)

    def _steps_in_time(self, step: int) -> int:
        """The last step that leaves time for a validation before the deadline."""
        more = (self.plan.deadline - time.time() - self._validation_seconds) / self._pace(step)
        return int(min(self.settings.steps, max(LEAST_STEPS, step, step + more)))

    def _stop_after_step(self, number: int) -> None:
        """A signal lets the step finish and be saved. A second Ctrl-C does not wait."""
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.signal is None:
            note("Stopping after this step, with a checkpoint. Ctrl-C again stops at once.")
        self.signal = number
