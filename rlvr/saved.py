"""Finding the results that commands saved under `evals/`, and telling which belong together.

Only JSON is read here, so a folder from anyone is safe to open.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlvr.errors import UserError
from rlvr.files import Json, read_json, read_rows
from rlvr.run import Run

HEADLINE = "eval"
WITHOUT_RUN = Path("evals")
"""Where the results of a model with no run go."""

_ROW_KEYS = {"id", "question", "gold", "base"}
_ARM_KEYS = {"completion", "answer", "correct", "finish"}


@dataclass(frozen=True)
class Saved:
    folder: Path
    result: Json

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def kind(self) -> str:
        return self.result["kind"]

    @property
    def arms(self) -> list[str]:
        return [arm for arm in ("base", "tuned") if arm in self.result]

    @property
    def weights(self) -> tuple[str, str | None] | None:
        """What was measured: the adapter by its contents, else the model. None for a check of data alone."""
        if "model" not in self.result:
            return None
        adapter = self.result.get("adapter")
        return ("adapter", adapter) if adapter else ("model", self.result["model"]["name"])

    def stale_beside(self, other: "Saved | None") -> bool:
        if other is None:
            return False
        if self.kind == "audit" and self.weights is None:  # it met a dead adapter, which gets no digest
            return _written(self.folder) < _written(other.folder)
        return self.weights not in (None, other.weights)

    def rows(self) -> list[Json]:
        path, again = self.folder / "samples.jsonl", f"Repeat `{self.result.get('command', 'rlvr eval')}`."
        if not path.is_file():
            raise UserError(f"{path} is missing. {again}")
        rows = read_rows(path)
        if len(rows) != self.result["n"] or not all(map(self._is_whole, rows)):
            raise UserError(f"{path} does not hold the {self.result['n']} problems evaluated. {again}")
        return rows

    def _is_whole(self, row: Json) -> bool:
        return row.keys() >= _ROW_KEYS and all(
            isinstance(row.get(arm), dict) and row[arm].keys() >= _ARM_KEYS for arm in self.arms
        )


def open_saved(folder: Path) -> Saved:
    result = read_json(folder / "results.json")
    if "kind" not in result:
        raise UserError(f"{folder / 'results.json'} was not written by rlvr. Move it out of {folder.parent}.")
    return Saved(folder, result)


def saved_in(evals: Path) -> list[Saved]:
    """Newest first."""
    folders = sorted(path.parent for path in evals.glob("*/results.json"))
    return [open_saved(folder) for folder in sorted(folders, key=_written, reverse=True)]


def _written(folder: Path) -> int:
    return (folder / "results.json").stat().st_mtime_ns


def results_of(run: Run, named: bool) -> list[Saved]:
    """A run's results; or those in ./evals, if no run was named and the default one does not exist."""
    if not named and not run.exists and (alone := saved_in(WITHOUT_RUN)):
        return alone
    run.read()
    return saved_in(run.evals)


def main_evaluation(results: Sequence[Saved], of_run: bool) -> Saved | None:
    """The evaluation to lead with: a run's headline unless a newer adapter outdated it, else the newest."""
    evaluations = [saved for saved in results if saved.kind == "eval"]
    if not of_run:
        return next(iter(evaluations), None)
    # A look at a checkpoint through --adapter says nothing about which adapter the run holds.
    own = [saved for saved in evaluations if "adapter" not in saved.result["options"]] or evaluations
    headline = (saved for saved in own if saved.name == HEADLINE and not saved.stale_beside(own[0]))
    return next(headline, next(iter(own), None))


def outcome(row: Json) -> str:
    """fixed, broken, both_right or both_wrong; right or wrong for a model alone."""
    base = row["base"]["correct"]
    if "tuned" not in row:
        return "right" if base else "wrong"
    if base == row["tuned"]["correct"]:
        return "both_right" if base else "both_wrong"
    return "broken" if base else "fixed"


def was_cut_off(row: Json) -> bool:
    return any(row[arm]["finish"] == "length" for arm in ("base", "tuned") if arm in row)
