"""What has changed between two runs, or between two results.

The provenance of either is a mapping from each thing that it depends on to that thing's value or hash. A run's
follows from its record, and a result saves its own as `basis["parts"]`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.files import digest
from rlvr.notices import warn
from rlvr.rewards.verifier import RULES, corrected_since, file_part, function_part
from rlvr.runs.figures import SavedResult
from rlvr.runs.records import FunctionRecord, RunRecord
from rlvr.settings.fields import DataSettings, Role, Settings, flag, label
from rlvr.types import Json


class Part(NamedTuple):
    """One thing that results depend on."""

    name: str
    chosen_by: set[str]
    """Results that differ in one of these options differ in this part on purpose."""


_MODEL = {"model", "revision", "preset"}
_DATA = {*DataSettings.model_fields, "verifier", "sets", "env", "preset", "split"}
PARTS = {
    "model": Part("the model", _MODEL),
    "adapter": Part("the adapter", _MODEL | {"adapter"}),
    "start": Part("the starting adapter", _MODEL),
    "problems": Part("the test set", _DATA),
    "rows": Part("the test set", _DATA),
    "prompt": Part("the prompt", {*_MODEL, *_DATA, *Settings.named(Role.PROMPT), "tools", "seed"}),
    "verifier": Part("the verifier", _DATA | {"pass_mark", "live_objects"}),
    "world": Part("a tool or the environment", {"tools", "env", "max_turns"}),
}
GRADED = "eval", "passk", "audit"
"""The kinds of result that a verifier grades."""
FREE = Settings.named(Role.MACHINE, Role.UPKEEP)
"""The settings that may change when a run resumes."""


def differences(then: RunRecord, now: RunRecord) -> dict[str, str]:
    """A phrase for each setting in which two runs differ. One that names a file differs only if the contents do."""
    found = {name: _phrase(name, then, now) for name in _changed(_provenance(then), _provenance(now))}
    columns = _changed(then["data"].get("columns", {}), now["data"].get("columns", {}))
    if columns and "data" not in found:
        found["data"] = f"the column {', '.join(columns)} of --data changed"
    return found


def changed_parts(first: SavedResult, second: SavedResult) -> list[str]:
    """The keys of the `PARTS` in which two results differ."""
    return [part for part in _changed(first["basis"]["parts"], second["basis"]["parts"]) if part in PARTS]


def chosen_alike(first: SavedResult, second: SavedResult, part: str) -> bool:
    """Whether two results have the same value for every option that decides this part."""
    return all(first["options"].get(name) == second["options"].get(name) for name in PARTS[part].chosen_by)


def same_verifier(first: SavedResult, second: SavedResult) -> bool:
    """Whether both were graded by a verifier with the same name, file and pass mark."""
    if first["kind"] not in GRADED or second["kind"] not in GRADED:
        return False
    one, other = (each["basis"]["parts"].get("verifier") for each in (first, second))
    return one == other if one and other else chosen_alike(first, second, "verifier")


def was_corrected(older: SavedResult, newer: SavedResult) -> bool:
    """Whether both were graded by one built-in verifier, whose rules changed between them."""
    rules, name = older["basis"]["rules"], newer["basis"].get("verifier", "")
    return rules < newer["basis"]["rules"] and corrected_since(rules, name) and same_verifier(older, newer)


def warn_if_corrected(record: RunRecord) -> None:
    """Warn that a resumed run may now be graded by other rules than its earlier steps were."""
    rules, name = record["rules"], record["verifier"]["name"]
    effect = "so from here on some completions may get another verdict, in training and in validation"
    if corrected_since(rules, name):
        warn(f"The {name} verifier was corrected after this run was trained, {effect}.")
    elif rules < RULES and (file := Path(file_part(name))).is_file():
        warn(f"A built-in verifier was corrected after this run was trained, and {file.name} may use it, {effect}.")


def code_record(function: Any) -> FunctionRecord:
    """The record of a verifier, a reward, a tool or an environment."""
    record: FunctionRecord = {"name": function.name, "digest": function.digest}
    parts = {name: code_record(part) for name, part in getattr(function, "parts", {}).items()}
    return {**record, "sets": parts} if parts else record


def code_identity(function: FunctionRecord) -> tuple[str, str | None]:
    """The function's name and hash. Its file's path is left out, since a file may move."""
    return function_part(function["name"]), function["digest"]


def verifier_hash(verifier: FunctionRecord, settings: Mapping[str, Any]) -> str:
    return digest([*code_identity(verifier), float(settings["pass_mark"]), settings["live_objects"]])


def code_files(record: RunRecord) -> list[Path]:
    """The user's Python files that the run names."""
    verifiers = record["verifier"], *record["verifier"].get("sets", {}).values()
    names = [each["name"] for each in (*verifiers, *record["rewards"], *record["world"])]
    files = (Path(file_part(name)) for name in (*names, record["settings"]["to_problem"] or ""))
    return [file for file in dict.fromkeys(files) if file.is_file()]


def _changed(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys whose values differ. A key that only one mapping has is ignored."""
    return [name for name in now if name in then and then[name] != now[name]]


def _provenance(record: RunRecord) -> Json:
    settings, environment = record["settings"], list(map(code_identity, record["world"]))
    by_value = Settings.model_fields.keys() - FREE - Settings.named(Role.CONTENT)
    return {name: value for name, value in settings.items() if name in by_value} | {
        "model": record["model"]["revision"],
        "dtype": record["model"]["dtype"],
        "start_adapter": record.get("start_adapter"),
        "data": [record["data"].get(key) for key in ("kind", "train", "validation", "test")],
        "verifier": code_identity(record["verifier"]),
        "reward": list(map(code_identity, record["rewards"])),
        "tools": environment if settings["tools"] else [],
        "env": environment if settings["env"] else [],
    }


def _phrase(name: str, then: RunRecord, now: RunRecord) -> str:
    was, present = (each["model"]["dtype"] if name == "dtype" else each["settings"][name] for each in (then, now))
    if was == present:
        return f"the contents of {flag(name)} changed"
    return f"{flag(name)} was {label(was) or 'empty'}, now {label(present) or 'empty'}"
