"""The checkout's model.py, data.py and rewards.py, read as one more layer of settings.

Unedited, they add nothing, so `python train.py` equals `rlvr train`. A function of the user's becomes a
`file.py:function` name, which the run records like any other verifier or reward.
"""

import inspect
from collections.abc import Callable
from types import ModuleType

from rlvr import rewards as built_in
from rlvr.config import Settings, build
from rlvr.errors import UserError
from rlvr.files import Json

CHOICES = ("MODEL", "INSTRUCTION", "SHOTS", "DATA", "QUESTION_COLUMN", "ANSWER_COLUMN", "VERIFIER", "FORMAT_WEIGHT")
"""Any other constant in those files is the user's own."""


def settings_of(model: ModuleType, data: ModuleType, rewards: ModuleType) -> Json:
    def spec(function: Callable) -> str:
        if not (inspect.isfunction(function) and function.__qualname__.isidentifier()):
            raise UserError(f"EXTRA_REWARDS holds {function!r}. Wrap it in a `def` at the top level of rewards.py.")
        return f"{inspect.getfile(function)}:{function.__name__}"

    layer = {
        name.lower(): value
        for module in (model, data, rewards)
        for name, value in vars(module).items()
        if name in CHOICES and value is not None
    }
    for name in ("extract_answer", "is_correct"):  # the second wins, and may call the first
        if getattr(rewards, name) is not getattr(built_in, name):
            layer["verifier"] = f"{rewards.__file__}:{name}"
    if extras := getattr(rewards, "EXTRA_REWARDS", ()):
        layer["reward"] = tuple(map(spec, extras))
    return build(Settings, layer, " in model.py, data.py or rewards.py").given
