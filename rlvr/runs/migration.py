"""Converting what formats 1 and 2 saved as it is read, so that all other code sees today's shapes.

Each conversion goes by the contents, since a resumed run may mix formats. Nothing is written here.
`jobs/problems.py` recovers the problems of an old run.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rlvr.files import read_rows
from rlvr.notices import UserError
from rlvr.rewards.verifier import FIRST, file_part
from rlvr.rewards.verifiers import is_own
from rlvr.runs.figures import Basis, arms_in
from rlvr.runs.provenance import GRADED, PARTS, verifier_hash
from rlvr.runs.records import RunRecord
from rlvr.settings.fields import Settings, plain
from rlvr.types import Json

_FORMAT_1_BEHAVIOUR = {"chat_turns": "last", "cpu_bf16": False}
"""What the first release did, before there was a setting for it."""
_FORMAT_1_AUDIT = (
    "That audit is the first release's, which looked for no memorised questions, had two weak controls, "
    "and judged sharpening at k = 8. `rlvr audit` makes a stricter one."
)


def upgrade_record(record: Json) -> None:
    settings, prompt = record.get("settings"), record.get("prompt")
    if not (isinstance(settings, dict) and isinstance(prompt, dict)):
        return  # the caller says where the record is damaged
    if "limit" in settings:
        settings["train_limit"] = settings.pop("limit")
    defaults = plain(dict(Settings())) | _FORMAT_1_BEHAVIOUR
    record["settings"] = {name: settings.get(name, default) for name, default in defaults.items()}
    record["chosen"] = [name for name in _flags_in(str(record.get("command"))) if name in defaults]
    record.setdefault("world", [])
    record.setdefault("rules", FIRST)
    prompt.setdefault("format", "tags")  # the first release rewarded tags whatever its prompt said


def upgrade_result(result: Json, folder: Path, read_record: Callable[[], RunRecord | None]) -> list[str]:
    """Convert the result in place, and return the reasons why its figures are stale."""
    faults = list(_upgrade_evaluation(result, folder)) if result["kind"] == "eval" else []
    if result["kind"] == "perplexity" and "limit" in result["options"]:
        result["options"]["lines"] = result["options"].pop("limit")
        result["command"] = result["command"].replace(" --limit ", " --lines ")
    if "basis" not in result:
        result["basis"] = _presumed_basis(result, read_record())
        if result["kind"] == "audit":
            result["caveat"] = _FORMAT_1_AUDIT
            if "model" not in result:  # it met a dead adapter
                faults.append("it does not record which adapter it checked")
    return faults


def upgrade_rows(rows: list[Json]) -> list[Json]:
    """Format 1 gave no part credit, and kept repeated problems without naming them as a cluster."""
    ids = Counter(str(row.get("id")) for row in rows)
    for row in rows:
        if ids[str(row.get("id"))] > 1:
            row.setdefault("cluster", row.get("id"))
        for arm in arms_in(row):
            for attempt in row[arm] if isinstance(row[arm], list) else [row[arm]]:  # pass@k has a list of draws
                if isinstance(attempt, dict):
                    attempt.setdefault("value", float(bool(attempt.get("correct"))))
    return rows


def _flags_in(command: str) -> list[str]:
    names = (flag.replace("-", "_") for flag in re.findall(r" --(?:no-)?([\w-]+)", command))
    return list(dict.fromkeys("train_limit" if name == "limit" else name for name in names))


def _upgrade_evaluation(result: Json, folder: Path) -> Iterator[str]:
    result.setdefault("format", "tags")
    for arm in arms_in(result):
        result[arm].setdefault("mean_score", result[arm]["pass_at_1"])
    if "repeats" not in result:
        with suppress(UserError, OSError):  # whoever shows the rows says what is wrong with them
            ids = [str(row.get("id")) for row in read_rows(folder / "samples.jsonl")]
            if len(set(ids)) < len(ids):
                yield "it counted repeated problems more than once"
    if "unflagged" in result and result["flagged"] and (result["unflagged"] or {}).get("n") != result["n"]:
        result["flagged"] = 0  # today this counts the problems that are left out, and none was
        yield "it counted problems that training saw"


def _presumed_basis(result: Json, record: RunRecord | None) -> Basis:
    """Format 1 recorded only the weights. The task was the run's, unless the result's options chose another."""
    basis: Basis = {"parts": {}, "files": {}, "adapters": {}, "models": {}, "rules": FIRST}
    if model := result.get("model"):
        basis["parts"] |= {"model": model["revision"], "adapter": result["adapter"] or ""}
        if Path(model["name"]).is_absolute():
            basis["models"][model["name"]] = {"revision": model["revision"], "stamp": ""}
    if not record or result["kind"] not in (*GRADED, "contamination"):
        return basis
    if PARTS["problems"].chosen_by.isdisjoint(result["options"]):
        basis["parts"]["problems"] = record["data"]["test"]["hash"]
    verifier = record["verifier"]
    as_trained = "verifier" not in result["options"] and result.get("verifier", verifier["name"]) == verifier["name"]
    if as_trained and result["kind"] in GRADED:
        basis["parts"]["verifier"] = verifier_hash(verifier, record["settings"])
        if is_own(verifier["name"]) and verifier["digest"]:
            basis["files"][file_part(verifier["name"])] = verifier["digest"]
    return basis
