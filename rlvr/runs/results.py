"""Saving results under `evals/`, finding them again, and deciding which no longer describe their run.

A result is checked against the files on disk, and against newer results. Those also see changes that no local file
shows: in a hub's data, the prompt or a verifier's verdicts. Nothing that a run names is executed, so a folder from
anyone is safe to open.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from rlvr.files import digest, file_digest, read_json, read_rows, write_json, write_rows
from rlvr.model.adapters import adapter_digest
from rlvr.model.source import folder_revision, folder_stamp
from rlvr.notices import UserError, warn
from rlvr.runs.figures import KINDS, Basis, EvalRow, SavedResult, arms_in
from rlvr.runs.folder import DEFAULT, Run
from rlvr.runs.migration import upgrade_result, upgrade_rows
from rlvr.runs.ownership import check_results, reads_as_ours
from rlvr.runs.provenance import PARTS, changed_parts, chosen_alike, same_verifier, was_corrected
from rlvr.runs.records import validated

Hasher = Callable[[Path], str | None]
R = TypeVar("R", bound=SavedResult)

WITHOUT_RUN = Path("evals")
"""Where the results of a model with no run go."""
CORRECTED = "the verifier was corrected after it graded this"
REGRADED = "the verifier has since given the same completions other verdicts"


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    result: SavedResult
    created: str
    """In ISO 8601. It is empty in format 1, whose results therefore count as the oldest."""
    stale: tuple[str, ...]
    """Why it no longer describes the run."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def kind(self) -> str:
        return self.result["kind"]

    @property
    def basis(self) -> Basis:
        return self.result["basis"]

    @property
    def weights(self) -> tuple[str, str | None] | None:
        """The hashes of the model and the adapter that were measured. None for a check of data alone."""
        return (self.result["model"]["revision"], self.result["adapter"]) if "model" in self.result else None

    @property
    def words(self) -> list[str]:
        """The words of its command, without --run, since the run may have been moved or copied."""
        words = shlex.split(self.result["command"])
        if "--run" in words:
            del words[words.index("--run") : words.index("--run") + 2]
        return words

    @property
    def command(self) -> str:
        """The command that repeats it. An adapter inside the run has moved with the run."""
        run, recorded = Run(self.path.parent.parent), self.result["command"]
        if not run.exists:
            return recorded
        words, values = self.words, dict(pairwise(shlex.split(recorded)))
        then = values.get("--run", DEFAULT)
        if "--adapter" in values and (adapter := Path(values["--adapter"])).is_relative_to(then):
            words[words.index("--adapter") + 1] = str(run.path / adapter.relative_to(then))
        return shlex.join([*words, "--run", str(run.path)])

    def was_regraded(self, witness: "ResultFolder") -> bool:
        """Whether `witness` records that their common verifier changed its verdicts after this result was graded."""
        return self.created < witness.basis.get("regraded", "") and same_verifier(self.result, witness.result)

    def has_other_weights(self, other: "ResultFolder") -> bool:
        if self.weights is None:  # the audit of a dead adapter has no model, but its basis names the adapter
            return self.basis["parts"].get("adapter") not in (None, other.result["adapter"]) and not other.stale
        return self.weights != other.weights

    def rows(self) -> list[EvalRow]:
        """The rows of an evaluation."""
        path, fix = self.path / "samples.jsonl", f"Repeat `{self.command}`."
        if not path.is_file():
            raise UserError(f"{path} is missing. {fix}")
        rows, n = validated(list[EvalRow], upgrade_rows(read_rows(path)), path, fix), self.result.get("n")
        if len(rows) != n or any(arms_in(row) != arms_in(self.result) for row in rows):
            raise UserError(f"{path} does not hold the {n} problems evaluated. {fix}")
        return rows


def save_result(evals: Path, result: R, rows: Iterable[Mapping[str, Any]] | None) -> R:
    """With no `rows`, the saved ones stay. Their path is returned in full, but saved relative, so the run can move."""
    folder = evals / result["name"]
    if rows is not None:
        check_results(folder)
        write_rows(folder / "samples.jsonl", rows)
    write_json(folder / "results.json", {**result, "samples": "samples.jsonl", "created": _timestamp()})
    result["samples"] = str((folder / "samples.jsonl").resolve())
    return result


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def open_result(folder: Path) -> ResultFolder:
    path, run = folder / "results.json", Run(folder.parent.parent)
    saved, fix = read_json(path), f"Move it out of {folder.parent}."
    if saved.get("kind") not in KINDS or not {"name", "command", "options"} <= saved.keys():
        raise UserError(f"{path} was not written by rlvr. {fix}")
    created = str(saved.pop("created", ""))
    result = validated(KINDS[saved["kind"]], saved, path, fix)
    try:
        shlex.split(result["command"])
    except ValueError as error:
        raise UserError(f"{path} is damaged at command: {error}. {fix}") from None
    faults = upgrade_result(saved, folder, lambda: run.read() if run.exists else None)
    return ResultFolder(folder, result, created, tuple(faults))


def results_in(evals: Path) -> list[ResultFolder]:
    """The results in a folder, newest first, each with the reasons why it is `stale`."""
    results, hashed = _open_all(evals), cache(_hash_or_none)
    checked: list[ResultFolder] = []
    for saved in results:
        # A stale result proves nothing about the present, since its change may have been undone.
        newer = [each for each in checked if each.created > saved.created and not each.stale]
        reasons = list(_changes_on_disk(saved, Run(evals.parent), hashed))
        reasons = reasons or [reason for each in newer for reason in _changes_found_by(each, saved)]
        if any(map(saved.was_regraded, results)):
            reasons.append(REGRADED)
        checked.append(replace(saved, stale=tuple(dict.fromkeys([*reasons, *saved.stale]))))
    return checked


def results_of(run: Run, named: bool) -> list[ResultFolder]:
    """A run's results; or those in ./evals, if no run was named and the default one does not exist."""
    if not named and not run.exists and (alone := results_in(WITHOUT_RUN)):
        return alone
    run.read()  # raises if there is no run
    return results_in(run.evals)


def main_evaluation(results: Sequence[ResultFolder], run: Run) -> ResultFolder | None:
    """The evaluation to lead with: the current one that has the run's own settings, or else the newest current one."""
    held = adapter_digest(run.adapter)

    def rank(saved: ResultFolder) -> tuple[bool, ...]:
        if not run.exists:
            return (bool(saved.stale),)
        options = saved.result["options"]  # results with these two are for choosing weights, so they rank last
        is_for_choosing = "adapter" in options or options.get("split") == "validation"
        return is_for_choosing, bool(saved.stale), saved.result["adapter"] != held, saved.name != "eval"

    return min((saved for saved in results if saved.kind == "eval"), key=rank, default=None)


def outcome(row: EvalRow) -> str:
    """One of fixed, broken, both_right and both_wrong; or right or wrong, for a model alone."""
    base = row["base"]["correct"]
    if "tuned" not in row:
        return "right" if base else "wrong"
    if base == row["tuned"]["correct"]:
        return "both_right" if base else "both_wrong"
    return "broken" if base else "fixed"


def was_cut_off(row: EvalRow) -> bool:
    return any(row[arm]["finish"] == "length" for arm in arms_in(row))


def last_regraded(evals: Path, new: SavedResult, rows: Sequence[EvalRow]) -> str:
    """When an evaluation, the `new` one included, last found other verdicts on the same completions. Empty if never."""
    earlier = []
    with suppress(UserError):  # a damaged result must not cost the new one
        earlier = [each for each in _open_all(evals) if each.kind == "eval" and same_verifier(each.result, new)]
    last = max((each.basis.get("regraded", "") for each in earlier), default="")
    verdicts = _verdicts(rows)
    for saved in earlier:
        # A verdict may also follow from a row's other columns, or from an environment.
        same_inputs = {"rows", "world"}.isdisjoint(changed_parts(saved.result, new))
        if saved.created >= last and same_inputs and (count := _count_overturned(saved, verdicts)):
            warn(
                f"{count} of the same completions now get another verdict than in {saved.name}, so the verifier's "
                "earlier results are stale. It was corrected, is random, or reads something that has changed."
            )
            return _timestamp()
    return last


def _open_all(evals: Path) -> list[ResultFolder]:
    """Newest first. Another tool's results are skipped."""
    paths = filter(reads_as_ours, sorted(evals.glob("*/results.json")))
    return sorted((open_result(path.parent) for path in paths), key=lambda each: each.created, reverse=True)


def _changes_on_disk(saved: ResultFolder, run: Run, hashed: Callable[[Hasher, Path], str | None]) -> Iterator[str]:
    def differs(hasher: Hasher, path: str | Path, then: str | None) -> bool:
        """What is gone may only have moved, and so counts as unchanged."""
        return then is not None and hashed(hasher, Path(path)) not in (None, then)

    basis, measured_own_adapter = saved.basis, "adapter" not in saved.result["options"]
    if run.exists and measured_own_adapter and differs(adapter_digest, run.adapter, basis["parts"].get("adapter")):
        yield "it measured another adapter than the run now holds"
    if run.exists and differs(adapter_digest, run.start, basis["parts"].get("start")):
        yield "the starting adapter has changed"
    for path, then in basis["adapters"].items():
        if differs(adapter_digest, path, then):
            yield f"the adapter in {path} has changed"
    for path, model in basis["models"].items():
        # Weights are large, so they are read only if a size or a time has changed.
        if differs(folder_stamp, path, model["stamp"]) and hashed(folder_revision, Path(path)) != model["revision"]:
            yield f"the model in {path} has changed"
    for path, then in basis["files"].items():
        if differs(file_digest, path, then):
            yield f"{path} has changed"


def _hash_or_none(hasher: Hasher, path: Path) -> str | None:
    with suppress(OSError, ValueError, UserError):
        if path.is_file() or path.is_dir():  # reading a pipe or a device might never end
            return hasher(path)
    return None


def _changes_found_by(newer: ResultFolder, older: ResultFolder) -> Iterator[str]:
    for part in changed_parts(older.result, newer.result):
        if chosen_alike(older.result, newer.result, part):
            yield f"{PARTS[part].name} has changed, as {newer.name} found"
    if was_corrected(older.result, newer.result):
        yield CORRECTED


def _count_overturned(saved: ResultFolder, verdicts: dict[str, tuple[bool, float]]) -> int:
    with suppress(UserError):
        return sum(verdicts.get(key, verdict) != verdict for key, verdict in _verdicts(saved.rows()).items())
    return 0


def _verdicts(rows: Sequence[EvalRow]) -> dict[str, tuple[bool, float]]:
    """Each verdict, under a hash of all that the verifier was shown. A failure of the verifier is no verdict."""
    verdicts = {}
    for index, row in enumerate(rows):
        for arm in arms_in(row):
            attempt = row[arm]
            if attempt["error"] is None:
                key = digest([index, row["id"], arm, attempt["completion"], attempt["finish"], attempt.get("turns")])
                verdicts[key] = attempt["correct"], round(attempt["value"], 6)
    return verdicts
