"""The dashboards of `--report-to`."""

import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rlvr import hardware
from rlvr.files import read_json, write_json
from rlvr.notices import UserError, note
from rlvr.runs.folder import Run
from rlvr.settings.fields import Settings, plain

Dashboard = Callable[[int, dict[str, float]], None]
"""Takes a step and its figures, under the names that they have in `metrics.jsonl`."""


def open_dashboard(run: Run, settings: Settings, resumed_step: int | None) -> AbstractContextManager[Dashboard]:
    if settings.report_to == "none" or hardware.rank() != 0:
        return nullcontext(lambda step, figures: None)
    return _wandb(run, settings, resumed_step) if settings.report_to == "wandb" else _tensorboard(run, resumed_step)


@contextmanager
def _tensorboard(run: Run, resumed_step: int | None) -> Iterator[Dashboard]:
    from torch.utils.tensorboard import SummaryWriter

    def log(step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    note(f"To watch the figures: {shlex.join(['tensorboard', '--logdir', str(run.tensorboard)])}")
    time.sleep(-time.time() % 1)  # files are read in order of their names, which begin with the whole second
    # A killed run may have logged steps beyond its checkpoint. They are taken again, so the old ones are hidden.
    with SummaryWriter(str(run.tensorboard), purge_step=resumed_step + 1 if resumed_step else 0) as writer:
        yield log


@contextmanager
def _wandb(run: Run, settings: Settings, resumed_step: int | None) -> Iterator[Dashboard]:
    import wandb

    begun_by_user = wandb.run
    place = {"project": os.environ.get("WANDB_PROJECT", "rlvr")}
    if resumed_step is not None and run.wandb_record.exists():
        place = read_json(run.wandb_record) | {"resume": "allow"}
    try:
        tracked = begun_by_user or wandb.init(name=settings.trl.get("run_name"), **place)
    except wandb.Error as error:
        raise UserError(f"W&B could not start: {error} Run `wandb login`, or set WANDB_MODE=offline.") from None
    with nullcontext() if begun_by_user else tracked:
        if not tracked.disabled:  # a disabled run has a made-up project, which must not be recorded
            record = {"id": tracked.id, "project": tracked.project, "entity": tracked.entity or None}
            write_json(run.wandb_record, record)
        tracked.config.update(plain(dict(settings)), allow_val_change=True)
        # W&B drops a row whose own step is not the highest so far, and a resumed run may take steps again.
        tracked.define_metric("*", step_metric="step")
        yield lambda step, figures: tracked.log({"step": step, **figures})
