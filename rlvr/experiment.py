"""The checkout's model.py, data.py and rewards.py, read as one more layer of settings.

Unedited, they add nothing, so `python train.py` equals `rlvr train`. A function of the user's becomes a
`file.py:function` name, which the run records like any other verifier or reward.
"""

import inspect
from collections.abc import Callable
from types import ModuleType

from rlvr import rewards as built_in
from rlvr.config import Settings, build
from rlvr.files import Json


def settings_of(model: ModuleType, data: ModuleType, rewards: ModuleType) -> Json:
    def spec(function: Callable) -> str:
        return f"{inspect.getfile(function)}:{function.__name__}"

    layer = {
        name.lower(): value
        for module in (model, data, rewards)
        for name, value in vars(module).items()
        if name.isupper() and name.lower() in Settings.model_fields and value is not None
    }
    for name in ("extract_answer", "is_correct"):  # the second wins, and may call the first
        if getattr(rewards, name) is not getattr(built_in, name):
            layer["verifier"] = f"{rewards.__file__}:{name}"
    if extras := getattr(rewards, "EXTRA_REWARDS", ()):
        layer["reward"] = tuple(map(spec, extras))
    return build(Settings, layer, " in model.py, data.py or rewards.py").given
