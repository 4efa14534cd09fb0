"""A column that says which split each row belongs to. A row that it marks test is never trained on."""

from collections import defaultdict
from typing import NamedTuple

from rlvr.console import note, warn
from rlvr.data.columns import Entry
from rlvr.data.doubts import doubt
from rlvr.data.record import column_key
from rlvr.data.split_names import splits_named
from rlvr.errors import UserError

SPLIT_COLUMNS = "split", "data_split", "dataset_split", "split_name", "partition", "subset", "set", "extra_info.split"


class _Marks(NamedTuple):
    column: str
    labels: list[str]
    """One a row."""
    splits: dict[str, str]
    """For the labels that name one."""


def by_column(entries: list[Entry], source: str, reader: int) -> dict[str, list[Entry]]:
    """The rows of a source that has no splits of its own. Without such a column, all are train."""
    if not (marks := _marks(entries)):
        if column := entries[0].record.column("split"):
            note(f'{source}: the column "{column}" marks no row train or test, so it does not decide the splits.')
        return {"train": entries}
    if reader == 1:
        if set(marks.splits.values()) != {"train"}:
            doubt(f'{source}: the column "{marks.column}" is ignored, so rows marked test may be trained on.', reader)
        return {"train": entries}
    splits = defaultdict(list)
    for entry, label in zip(entries, marks.labels, strict=True):
        if label not in marks.splits:
            found = repr(label[:40]) if label else "empty"
            raise UserError(
                f'{entry.record.where}: "{marks.column}" is {found}, and other rows have {next(iter(marks.splits))!r}. '
                "Mark every row train, validation or test, or rename the column if it means something else."
            )
        splits[marks.splits[label].replace("dev", "validation")].append(entry)
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in splits.items())
    note(f'{source}: the column "{marks.column}" marks {sizes}.')
    return splits


def less_marked_test(entries: list[Entry], source: str, reader: int) -> list[Entry]:
    """The train or validation rows of a source that has its own test split, which stays as it is."""
    if not (marks := _marks(entries)):
        return entries
    tests = {label for label, split in marks.splits.items() if split == "test" and "eval" not in label.lower()}
    kept = [entry for entry, label in zip(entries, marks.labels, strict=True) if label not in tests]
    if len(kept) == len(entries):
        return entries
    found = f'{source}: "{marks.column}" marks {len(entries) - len(kept):,} rows outside the test split as test'
    if reader == 1:
        doubt(f"{found}, and they are used.", reader)
        return entries
    warn(f"{found}, so they are left out. Rename the column if it means something else.")
    return kept


def _marks(entries: list[Entry]) -> _Marks | None:
    """From the first column of a usual name in which any row names a split."""
    names = {name for entry in entries for name in entry.record.fields} - {entries[0].problem.origin.gold_column}
    keys = {column_key(name): name for name in sorted(names)}
    for usual in SPLIT_COLUMNS:
        outer, dot, _ = usual.partition(".")
        if found := keys.get(column_key(outer)):
            column = usual if dot else found
            values = (entry.record.get(column) for entry in entries)
            labels = ["" if value is None else str(value).strip() for value in values]
            if splits := splits_named(dict.fromkeys(labels)):
                return _Marks(column, labels, splits)
    return None
