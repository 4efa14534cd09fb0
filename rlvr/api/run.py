"""`rlvr run`: train, evaluate, and write the report."""

from collections.abc import Callable

from rlvr import hardware
from rlvr.api.evaluate import evaluate
from rlvr.api.options import EvalOptions, RunOptions, TrainOptions, takes
from rlvr.api.report import report
from rlvr.api.resolve import configured
from rlvr.api.train import train
from rlvr.config import CODE, Role, only
from rlvr.errors import UserError
from rlvr.runs.figures import Evaluation


@takes(RunOptions)
def run(options: RunOptions) -> Evaluation:
    """Train, evaluate and write the report."""
    return run_with(train, evaluate, options)


def run_with(train: Callable[..., object], evaluate: Callable[..., Evaluation], options: RunOptions) -> Evaluation:
    if hardware.world_size() > 1:
        raise UserError(
            "Only training runs on several processes. Use `accelerate launch train.py`, then `python eval.py`."
        )
    options = configured(options)
    given = options.given
    train(**only(TrainOptions.model_fields.keys() - {"limit", "config", "as_json"}, given))
    # Evaluation takes the rest from the run. Code and data may be objects, which no run can hold.
    again = {"limit", "fresh", "data", *CODE, *EvalOptions.named(Role.MACHINE, Role.CONSENT)}
    try:
        result = evaluate(**only(again, given) | {"run": options.folder.path})
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Training is done. `rlvr eval` carries on from the saved completions.") from None
    return {**result, "report": report(run=[options.folder.path])["report"]}
