"""`rlvr check`: find out in minutes whether a task can be trained, with which settings, and at what cost."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from rlvr import hardware
from rlvr.commands.train import train
from rlvr.jobs.options import RunOptions, TrainOptions, takes
from rlvr.jobs.resolve import configured, resolve
from rlvr.jobs.saving import command_line
from rlvr.jobs.tuning import check_base
from rlvr.jobs.warm_start import warm_steps
from rlvr.notices import note
from rlvr.runs.folder import Run
from rlvr.settings.fields import Role, Settings, build, only
from rlvr.training.backends import choose_backend
from rlvr.types import Json


@takes(RunOptions)
def check(options: RunOptions) -> Json:
    """Try the base on the task, and choose settings. Nothing is kept."""
    configured(options)  # which checks the config file's keys for evaluation too
    with TemporaryDirectory(prefix="rlvr-check-") as scratch:
        run = Run(Path(scratch))
        flags = only(TrainOptions, options.given) | {"run": run.path}
        job = resolve(build(TrainOptions, flags))
        found = check_base(job, choose_backend(job.settings))
        settings = job.settings.model_copy(update=found["settings"])

        note("Timing a step")
        trial: Json = flags | found["settings"] | _timed_run(settings)
        train(**trial)
        step, warm_start = run.history()[-1], run.warm_start.history()
    seconds = settings.steps * step["seconds"]
    if warm_start:
        seconds += warm_steps(settings, found["train_size"]) * median(row["seconds"] for row in warm_start)
    repeated = {name: value for name, value in options.given.items() if name not in options.named(Role.ONCE)}
    return {
        **found,
        "step_seconds": step["seconds"],
        "seconds": min(seconds, 60 * (settings.minutes or seconds)),
        "memory_gib": step["memory_gib"],
        "command": command_line("run", repeated | {"auto": None} | found["settings"]),
    }


def _timed_run(settings: Settings) -> Json:
    """A GPU's first step includes compiling its kernels, so there the second is timed."""
    short = {"steps": 2 if hardware.gpus() else 1, "warm_steps": 4, "minutes": 24 * 60}
    unwatched = {"validate_every": 0, "keep": "last", "report_to": "none", "on_trouble": "warn"}
    return {"auto": False, "warm_start": "gold" if settings.warm_start == "gold" else "none", **short, **unwatched}
