"""The problems that a run keeps, so that its source is never split a second time.

`problems.jsonl` has one line about the set, and then a line for each problem with its row.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from rlvr.data.records import as_field, as_native
from rlvr.files import digest, file_digest, read_rows, stamps, write_rows
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.runs.records import DataRecord, fingerprint
from rlvr.types import Json, Origin, Problem, Splits

SPLITS = "train", "validation", "test"


@dataclass(frozen=True)
class KeptProblems:
    as_read: Splits
    """The splits as the source gave them. `train` is empty if only the test set of an old run was recovered."""
    left_out: frozenset[str] = frozenset()
    """The ids of the train and validation problems that overlap a test problem, and that the run does not use."""
    seen: frozenset[str] | None = frozenset()
    """The ids of the test problems that training saw, which only old runs have. None if that is unknown."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The hash of each local file that the problems were made from."""
    exact_rows: bool = True
    """False if the rows lack columns, or if saving them as JSON changed a value's type, as it does a date's."""

    @cached_property
    def splits(self) -> Splits:
        """What the run trains, validates and is tested on."""
        train, validation = (
            tuple(problem for problem in split if not (self.left_out and problem.id in self.left_out))
            for split in (self.as_read.train, self.as_read.validation)
        )
        return replace(self.as_read, train=train, validation=validation)

    @property
    def changed_files(self) -> list[str]:
        """A file that is gone may only have moved, and so does not count."""
        return [name for name, then in self.files.items() if Path(name).is_file() and file_digest(Path(name)) != then]


def write_problems(run: Run, kept: KeptProblems) -> None:
    about = {
        "left_out": sorted(kept.left_out),
        "seen": None if kept.seen is None else sorted(kept.seen),
        "files": dict(kept.files),
        "exact_rows": kept.exact_rows and all(_is_json(problem.row) for problem in kept.as_read.problems),
    }
    write_rows(run.problems, chain([about], _lines(kept.as_read)))


def read_problems(run: Run, data: DataRecord) -> KeptProblems | None:
    """None if the file is missing or damaged, or does not hold the problems that `data` describes."""
    with suppress(OSError, UserError, LookupError, TypeError, ValueError):
        kept, found = _read(run.problems, data["kind"], stamps([run.problems])[run.problems])
        if found["test"] == data["test"] and (not kept.as_read.train or found.items() <= data.items()):
            return kept
    return None


def column_hashes(splits: Splits, columns: Iterable[str]) -> dict[str, str]:
    return {name: digest([as_json(problem.row.get(name)) for problem in splits.problems]) for name in columns}


def as_json(value: Any) -> Any:
    return value if _is_json(value) else as_native(as_field(value))


@lru_cache(maxsize=2)
def _read(path: Path, kind: Any, stamp: object) -> tuple[KeptProblems, Json]:
    """Cached, since one command asks several times. `stamp` is in the key because it changes whenever the file does."""
    about, *lines = read_rows(path)
    splits: dict[str, list[Problem]] = {name: [] for name in SPLITS}
    for line in lines:
        split = line.pop("split")
        line |= {"history": tuple(line["history"]), "origin": Origin(**line["origin"])}
        splits[split].append(Problem(**line))
    as_read = Splits(tuple(splits["train"]), tuple(splits["validation"]), tuple(splits["test"]), kind)
    seen = None if about["seen"] is None else frozenset(about["seen"])
    kept = KeptProblems(as_read, frozenset(about["left_out"]), seen, about["files"], about["exact_rows"])
    return kept, {name: fingerprint(problems) for name, problems in splits.items()}


def _lines(splits: Splits) -> Iterator[Json]:
    for name in SPLITS:
        for problem in getattr(splits, name):
            values = {each.name: getattr(problem, each.name) for each in fields(problem)}
            converted = {"structure": as_json(problem.structure), "row": as_json(problem.row)}
            yield {"split": name, **values, **converted, "origin": problem.origin._asdict()}


def _is_json(value: Any) -> bool:
    """Whether JSON gives this value back with the same types."""
    if type(value) is dict:
        return all(type(key) is str and _is_json(member) for key, member in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
