"""`rlvr run`: train, evaluate, and write the report."""

from pydantic import Field

from rlvr import hardware
from rlvr.commands import evaluate, report, train
from rlvr.commands.child import run_apart
from rlvr.config import Switch, build, only
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.task import CodeConsent

CARRIED = ("backend", "dtype", "gpu_memory", "tensor_parallel", "fresh", *CodeConsent.model_fields)
"""Evaluation takes these from the command, and the rest from the run."""


class Options(train.Options):
    limit: int | None = Field(default=None, ge=1)
    """Evaluate on only the first N test problems."""
    fresh: Switch = False
    """Ignore saved completions and scores."""


def run(options: Options) -> Json:
    if hardware.world_size() > 1:
        raise UserError(
            "Only training runs on several processes. Use `accelerate launch train.py`, then `python eval.py`."
        )
    run_apart("train", only(train.Options, options.given) | {"limit": None})
    folder, chosen = {"run": options.folder.path}, train.choose(options)[1]
    values = folder | {key: value for key, value in (chosen | options.given).items() if key in CARRIED}
    values |= {"limit": options.limit, "trust_run": "verifier" in chosen}  # the user named it in this very command
    try:
        result = evaluate.evaluate(build(evaluate.Options, {key: value for key, value in values.items() if value}))
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Training is done. `rlvr eval` carries on from the saved completions.") from None
    report.report(build(report.Options, folder))
    return result | {"report": str(options.folder.report.resolve())}
