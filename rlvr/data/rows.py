"""Rows that a program passes in place of a file."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from rlvr.data.record import Record, as_field, as_native
from rlvr.data.split_names import SPLIT_NAMES
from rlvr.errors import UserError
from rlvr.files import digest

_FIX = (
    'Pass a list of dicts such as [{"question": "2 + 2?", "answer": 4}], a Dataset, a DataFrame, '
    'or {"train": rows, "test": rows}.'
)


class Rows:
    """An iterable of dicts, a `datasets.Dataset`, a pandas DataFrame, or a mapping from split names to those."""

    def __init__(self, given: Any) -> None:
        self.splits: dict[str, list[dict[str, Any]]] = {}
        if not (isinstance(given, Mapping) and given):
            self.splits["train"] = _listed(given, "The data")
            return
        for name, rows in given.items():
            split = SPLIT_NAMES.get(str(name).lower(), str(name))
            if split in self.splits:
                raise UserError(f'The data has two {split} splits, one of them "{name}". Keep one.')
            self.splits[split] = _listed(rows, f'The split "{name}"')

    def __str__(self) -> str:
        """What a run records. Equal rows give equal labels."""
        return f"<{sum(map(len, self.splits.values()))} rows {self._digest}>"

    def records(self, split: str) -> Iterator[Record]:
        place = f"{self}, {split}" if len(self.splits) > 1 else self
        for number, row in enumerate(self.splits[split], 1):
            yield Record(f"{place}, row {number}", as_field(row), row)

    @cached_property
    def _digest(self) -> str:
        return digest({split: [digest(_content(row)) for row in rows] for split, rows in self.splits.items()})


def _listed(given: Any, name: str) -> list[dict[str, Any]]:
    if hasattr(given, "itertuples"):  # Iterating over a DataFrame gives its column names.
        given = given.to_dict("records")
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise UserError(f"{name} is of type {type(given).__name__}, not rows. {_FIX}")
    rows = []
    for number, row in enumerate(given, 1):
        if not isinstance(row, Mapping):
            raise UserError(f"{name} has a value of type {type(row).__name__} as row {number}. {_FIX}")
        rows.append(dict(row))
    if not rows:
        raise UserError(f"{name} has no rows. {_FIX}")
    return rows


def _content(row: dict[str, Any]) -> dict[str, Any]:
    """Less its gaps, because a table holds None or NaN where a dict lacks the key."""
    return {name: as_native(value) for name, value in as_field(row).items() if value is not None}
