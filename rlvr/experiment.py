"""The settings that a checkout's model.py, data.py and rewards.py choose.

Only edits count. A value that is still the preset's, or a function that is still as it was shipped, chooses nothing.
So the unedited files equal the `rlvr` command, and their runs open anywhere without --trust-run.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import rlvr.rewards
from rlvr import hardware
from rlvr.notices import UserError
from rlvr.rewards import Verifier, load_verifier
from rlvr.rewards.custom import function_in
from rlvr.rewards.format import FORMATS
from rlvr.rewards.verifier import IN_USE
from rlvr.runs.folder import DEFAULT, Run
from rlvr.settings.fields import Settings
from rlvr.settings.presets import PRESETS, preset_name
from rlvr.types import Json

ON_GPU = bool(hardware.gpus())

Names = Mapping[str, Any]
"""The globals of one of the files."""


def settings_of(model: ModuleType, data: ModuleType, rewards: ModuleType) -> Json:
    """The three files' edits, under the names that `rlvr.train` takes. Their other constants are the user's own."""
    constants = [
        (model, ["MODEL", "INSTRUCTION", "SHOTS"]),
        (data, ["DATA", "QUESTION_COLUMN", "ANSWER_COLUMN"]),
        (rewards, ["FORMAT_WEIGHT"]),
    ]
    settings = {name.lower(): vars(file).get(name) for file, names in constants for name in names}
    settings |= vars(model).get("LORA", {})
    for name, shipped in _shipped_values().items():
        if isinstance(settings.get(name), str | int) and settings[name] == shipped:
            del settings[name]
    settings |= {"verifier": chosen_verifier(rewards), "reward": vars(rewards).get("EXTRA_REWARDS") or None}
    if _is_edited(vars(data).get("to_problem"), _to_problem, lambda row: row):
        settings["to_problem"] = function_in(vars(data), "to_problem")
    own_format = vars(rewards).get("format_reward")
    is_extra = own_format in (settings["reward"] or ())
    if not is_extra and _is_edited(own_format, _format_reward, rlvr.rewards.format_reward):
        settings["format_reward"] = function_in(vars(rewards), "format_reward")
    return {name: value for name, value in settings.items() if value is not None}


def chosen_verifier(rewards: ModuleType) -> Any:
    """An `is_correct` of the user's own, else their `extract_answer`, else `VERIFIER`, which may be None."""
    names = vars(rewards)
    return function_in(names, "is_correct") if _has_own_is_correct(names) else _underlying_verifier(names)


def verifier_of(names: Names) -> Verifier:
    """The verifier that `is_correct` calls. If rewards.py names none, it is that of the training or the default run."""
    chosen = _underlying_verifier(names)
    if chosen is None and not _has_own_is_correct(names):
        if running := IN_USE.get():
            return running
        if Run(DEFAULT).exists:
            chosen = _recorded_verifier(names, Run(DEFAULT).read()["verifier"]["name"])
    return _load_by_name(chosen or "number") if isinstance(chosen, str | None) else load_verifier(chosen)


def _shipped_values() -> Json:
    """What model.py and data.py say on this machine before any edit."""
    preset = dict(Settings()) | PRESETS[preset_name()] | {"instruction": FORMATS["tags"].instruction}
    return {name: preset[name] for name in ("model", "rank", "alpha", "instruction", "data")}


def _recorded_verifier(names: Names, verifier: str) -> Any:
    file, _, function = verifier.rpartition(":")
    if file == str(Path(names["__file__"]).resolve()):
        return None if function in ("is_correct", "extract_answer") else function_in(names, function)
    if verifier not in ("number", "text", "choice", "math"):
        raise UserError(f"is_correct cannot call the run's verifier, {verifier}. Set VERIFIER in rewards.py.")
    return verifier


def _underlying_verifier(names: Names) -> Any:
    if names.get("extract_answer") not in (None, rlvr.rewards.extract_answer):
        return function_in(names, "extract_answer")
    return names.get("VERIFIER")


def _has_own_is_correct(names: Names) -> bool:
    return _is_edited(names.get("is_correct"), _is_correct, rlvr.rewards.is_correct)


def _is_edited(function: Any, *shipped: Callable[..., Any]) -> bool:
    """Compares the compiled code, so only a change to a docstring or a comment is no edit."""

    def body(function: Any) -> object:
        code = getattr(function, "__code__", None)
        return code and (code.co_code, code.co_names, code.co_consts[1:])  # the first constant is the docstring

    return function is not None and body(function) not in map(body, shipped)


def _to_problem(row: Json) -> Json:
    """As shipped in data.py."""
    return {"question": row["question"], "answer": row["answer"]}


def _is_correct(completion: str, gold: str, cut_off: bool = False) -> bool:
    """As shipped in rewards.py."""
    return verifier_of(globals()).check(completion, str(gold), cut_off).correct


def _format_reward(completion: str) -> float:
    """As shipped in rewards.py."""
    return rlvr.rewards.format_reward(completion)


_load_by_name = cache(load_verifier)
