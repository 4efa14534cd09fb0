"""Saving results under `evals/`, finding them again, and telling which belong together.

Only JSON is read here, so a folder from anyone is safe to open.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from rlvr.console import note
from rlvr.errors import UserError
from rlvr.files import read_json, read_rows, write_json, write_rows
from rlvr.model.adapter import adapter_digest
from rlvr.runs.figures import KINDS, EvalRow, Result, arms_in
from rlvr.runs.folder import Run
from rlvr.runs.records import checked

R = TypeVar("R", bound=Result)

HEADLINE = "eval"
WITHOUT_RUN = Path("evals")
"""Where the results of a model with no run go."""


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    result: Result
    created: str
    """In ISO 8601. Format 1 did not record it, so its results count as older than any other."""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def kind(self) -> str:
        return self.result["kind"]

    @property
    def weights(self) -> tuple[str, str] | None:
        """What was measured: the adapter by its contents, else the model. None for a check of data alone."""
        if "model" not in self.result:
            return None
        adapter = self.result["adapter"]
        return ("adapter", adapter) if adapter else ("model", self.result["model"]["name"])

    def stale_beside(self, other: "ResultFolder | None") -> bool:
        if other is None:
            return False
        if self.kind == "audit" and self.weights is None:  # it met a dead adapter, which gets no digest
            return self.created <= other.created
        return self.weights not in (None, other.weights)

    def rows(self) -> list[EvalRow]:
        """Of an evaluation."""
        path, again = (
            self.path / "samples.jsonl",
            f"Repeat `{Run(self.path.parent.parent).command(self.result['command'])}`.",
        )
        if not path.is_file():
            raise UserError(f"{path} is missing. {again}")
        rows, n = checked(list[EvalRow], read_rows(path), path, again), self.result.get("n")
        if len(rows) != n or any(arms_in(row) != arms_in(self.result) for row in rows):
            raise UserError(f"{path} does not hold the {n} problems evaluated. {again}")
        return rows


def save_result(evals: Path, result: R, rows: Iterable[Mapping[str, Any]]) -> R:
    """Returns the result with the path of its rows. The saved one names them relatively, so the folder can move."""
    folder, created = evals / result["name"], datetime.now(UTC).isoformat(timespec="microseconds")
    write_rows(folder / "samples.jsonl", rows)
    write_json(folder / "results.json", {**result, "samples": "samples.jsonl", "created": created})
    result["samples"] = str((folder / "samples.jsonl").resolve())
    return result


def open_result(folder: Path) -> ResultFolder:
    path = folder / "results.json"
    result, away = read_json(path), f"Move it out of {folder.parent}."
    if result.get("kind") not in KINDS or not {"name", "command", "options"} <= result.keys():
        raise UserError(f"{path} was not written by rlvr. {away}")
    created = str(result.pop("created", ""))
    return ResultFolder(folder, checked(KINDS[result["kind"]], result, path, away), created)


def results_in(evals: Path) -> list[ResultFolder]:
    """Newest first."""
    found = [open_result(path.parent) for path in sorted(evals.glob("*/results.json"))]
    return sorted(found, key=lambda each: each.created, reverse=True)


def results_of(run: Run, named: bool) -> list[ResultFolder]:
    """A run's results; or those in ./evals, if no run was named and the default one does not exist."""
    if not named and not run.exists and (alone := results_in(WITHOUT_RUN)):
        if len(undated := [each for each in alone if each.kind == "eval"]) > 1 and not undated[0].created:
            note(f"The evaluations in ./{WITHOUT_RUN} have no dates, so {undated[0].name} leads by its name.")
        return alone
    run.read()
    return results_in(run.evals)


def main_evaluation(results: Sequence[ResultFolder], run: Run) -> ResultFolder | None:
    """The one to lead with. For a run, the headline of the adapter that it holds, or of the one last evaluated."""
    evaluations = [each for each in results if each.kind == "eval"]
    if not (evaluations and run.exists):
        return next(iter(evaluations), None)
    # A look at a checkpoint through --adapter says nothing about which adapter the run holds.
    own = [each for each in evaluations if "adapter" not in each.result["options"]] or evaluations
    held = adapter_digest(run.lora)
    latest = next((each for each in own if each.result["adapter"] == held), own[0])
    return next((each for each in own if each.name == HEADLINE and not each.stale_beside(latest)), latest)


def outcome(row: EvalRow) -> str:
    """fixed, broken, both_right or both_wrong; right or wrong for a model alone."""
    base = row["base"]["correct"]
    if "tuned" not in row:
        return "right" if base else "wrong"
    if base == row["tuned"]["correct"]:
        return "both_right" if base else "both_wrong"
    return "broken" if base else "fixed"


def was_cut_off(row: EvalRow) -> bool:
    return any(row[arm]["finish"] == "length" for arm in arms_in(row))
