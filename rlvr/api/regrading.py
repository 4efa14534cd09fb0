"""Saying so when a verifier that looks the same no longer gives the same verdicts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlvr.api.resolve import Job
from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.files import digest
from rlvr.rewards.rules import FIRST, RULES, corrected_since
from rlvr.runs.figures import EvalRow, Result, arms_in, value_of
from rlvr.runs.folder import Run
from rlvr.runs.records import RunRecord
from rlvr.runs.results import ResultFolder, now, results_in
from rlvr.runs.staleness import same_verifier, with_bases


def last_regraded(job: Job[Any], result: Result, rows: Sequence[EvalRow]) -> str:
    """When an evaluation, this one included, last found other verdicts on the same completions. Empty if never."""
    new, earlier = ResultFolder(job.evals / result["name"], result, now(), result["basis"]), []
    with suppress(UserError):  # a damaged result must not cost the new one
        earlier = with_bases(results_in(job.evals), job.run or Run(job.evals))
    earlier = [each for each in earlier if each.kind == "eval" and same_verifier(each, new)]
    last = max((each.basis.get("regraded", "") for each in earlier), default="")
    verdicts = dict(_verdicts(rows))
    for saved in earlier:
        if saved.created >= last and _saw_the_same(saved, new) and (count := _overturned(saved, verdicts)):
            cause = (
                f"The verifier was corrected after {saved.name} was saved"
                if saved.basis["rules"] < RULES
                else f"The verifier is random, or something that it reads has changed since {saved.name} was saved"
            )
            warn(f"{cause}: {count} of the same completions now get another verdict. Its earlier results are stale.")
            return now()
    return last


def warn_if_corrected(record: RunRecord) -> None:
    """For a run that is resumed."""
    rules, name = record.get("rules", FIRST), record["verifier"]["name"]
    effect = "so from here on some completions may get another verdict, in training and in validation"
    if corrected_since(rules, name):
        warn(f"The {name} verifier was corrected after this run was trained, {effect}.")
    elif rules < RULES and (file := Path(name.rpartition(":")[0])).is_file() and b"rlvr" in file.read_bytes():
        warn(f"A built-in verifier was corrected after this run was trained, and {file.name} may use it, {effect}.")


def _saw_the_same(first: ResultFolder, second: ResultFolder) -> bool:
    """A verdict may also follow from a row's other columns, or from an environment."""
    one, other = first.basis["parts"], second.basis["parts"]
    return all(one.get(key, other[key]) == other[key] for key in ("rows", "world"))


def _overturned(saved: ResultFolder, verdicts: dict[str, tuple[bool, float]]) -> int:
    with suppress(UserError):
        return sum(verdicts.get(key, verdict) != verdict for key, verdict in dict(_verdicts(saved.rows())).items())
    return 0


def _verdicts(rows: Sequence[EvalRow]) -> Iterator[tuple[str, tuple[bool, float]]]:
    """By all that the verifier was shown. A failure of the verifier is no verdict."""
    for index, row in enumerate(rows):
        for arm in arms_in(row):
            attempt = row[arm]
            if attempt["error"] is None:
                shown = [index, row["id"], arm, attempt["completion"], attempt["finish"], attempt.get("turns")]
                yield digest(shown), (attempt["correct"], round(value_of(attempt), 6))
