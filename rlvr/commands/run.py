"""`rlvr run`: train, evaluate, and write the report."""

from pydantic import Field

from rlvr import hardware
from rlvr.commands import evaluate, report, train
from rlvr.commands.child import run_apart
from rlvr.config import build, only
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.task import CodeConsent


class Options(train.Options):
    limit: int | None = Field(default=None, ge=1)
    """Evaluate on only the first N test problems."""
    fresh: bool = False
    """Ignore saved completions and scores."""


def run(options: Options) -> Json:
    if hardware.world_size() > 1:
        raise UserError(
            "Only training runs on several processes. Use `accelerate launch train.py`, then `python eval.py`."
        )
    run_apart("train", only(train.Options, options.given) | {"limit": None})
    folder = {"run": options.folder.path}
    chosen = train.choose(options)[1]
    carried = {key: chosen[key] for key in ("backend", "dtype", "gpu_memory", "tensor_parallel") if key in chosen}
    # The user named the run's verifier in this very command.
    asked = {"limit": options.limit, "fresh": options.fresh or None} | (
        {"trust_run": True} if "verifier" in chosen else {}
    )
    values = folder | carried | asked | only(CodeConsent, options.given)
    try:
        result = evaluate.evaluate(
            build(evaluate.Options, {key: value for key, value in values.items() if value is not None})
        )
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Training is done. `rlvr eval` carries on from the saved completions.") from None
    report.report(build(report.Options, folder))
    return result | {"report": str(options.folder.report.resolve())}
