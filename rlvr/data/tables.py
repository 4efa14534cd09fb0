"""Opens a source (rows in memory, a file, a folder or a data set on the hub) as tables of records, split by split."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.data.readers import format_of, read_records
from rlvr.data.readers.folders import split_files
from rlvr.data.readers.hub import hub_records
from rlvr.data.readers.text import ReadOptions, open_text
from rlvr.data.records import Record, as_field, as_native
from rlvr.data.splits import SPLIT_NAMES, lone_split
from rlvr.files import digest
from rlvr.notices import UserError

_HUB_TEXTS = {"wikitext2": "Salesforce/wikitext:wikitext-2-raw-v1"}
_PIECE_CHARACTERS = 2**14


class RecordTable(NamedTuple):
    """One file, or one split of a source that has no files. Its records are read when they are first needed."""

    name: str
    records: Iterator[Record]
    path: Path | None = None


Tables = dict[str, list[RecordTable]]


class RowsInMemory:
    """An iterable of dicts, a `datasets.Dataset`, a pandas DataFrame, or a mapping from split names to those."""

    def __init__(self, given: Any, name: str = "") -> None:
        self.name = name
        self.splits: dict[str, list[dict[str, Any]]] = {}
        if not (isinstance(given, Mapping) and given):
            self.splits["train"] = _as_dicts(given, "The data")
            return
        for key, rows in given.items():
            split = SPLIT_NAMES.get(str(key).lower(), str(key))
            if split in self.splits:
                raise UserError(f'The data has two {split} splits, one of them "{key}". Keep one.')
            self.splits[split] = _as_dicts(rows, f'The split "{key}"')

    def __str__(self) -> str:
        """The label that a run records. Equal rows give equal labels."""
        return self.name or f"<{sum(map(len, self.splits.values()))} rows {self._digest}>"

    def records(self, split: str) -> Iterator[Record]:
        place = f"{self}, {split}" if len(self.splits) > 1 else self
        for number, row in enumerate(self.splits[split], 1):
            yield Record(f"{place}, row {number}", as_field(row), row)

    @cached_property
    def _digest(self) -> str:
        return digest({split: [digest(_without_gaps(row)) for row in rows] for split, rows in self.splits.items()})


def open_tables(
    source: str | RowsInMemory, options: ReadOptions, hub_names: Mapping[str, str], *other_names: str
) -> Tables:
    """`hub_names` are short names for hub ids. If the source is not found, the error lists them and `other_names`."""
    if isinstance(source, RowsInMemory):
        return {split: [RecordTable(str(source), source.records(split))] for split in source.splits}
    # pathlib would raise on a name that is too long for the system, or on an unknown ~user.
    local = os.path.expanduser(source)  # noqa: PTH111
    exists, is_folder = os.path.exists, os.path.isdir
    name, _, part = (local, "", "") if exists(local) else local.rpartition(":")
    if is_folder(name):
        files = split_files(Path(name), part or None)
        (split, paths), *others = files.items()
        if not others and len(paths) == 1:
            return _lone_file(paths[0], split, options)
        return {split: [file_table(path, split, options) for path in paths] for split, paths in files.items()}
    if exists(local) or (exists(name) and format_of(Path(name)) in ("xlsx", "json")):
        return _lone_file(Path(name), lone_split(Path(name).name), replace(options, part=part))
    if source in hub_names or is_hub_id(local):
        return hub_tables(hub_names.get(source, source), options.encoding)
    names = f" Built in: {', '.join([*other_names, *hub_names])}." if hub_names else ""
    raise UserError(f"{source}: no such file or folder. --data takes a path, or a hub id as in owner/name.{names}")


def tables_to_test(source: str | RowsInMemory, options: ReadOptions, hub_names: Mapping[str, str]) -> list[RecordTable]:
    """The test split, or the only split."""
    tables = open_tables(source, options, hub_names)
    if len(tables) == 1:
        return next(iter(tables.values()))
    if "test" not in tables:
        raise UserError(f"{source} has the splits {', '.join(tables)}, and none is named test. Pass one of them alone.")
    return tables["test"]


def read_text(source: str | RowsInMemory, limit: int | None = None, encoding: str | None = None) -> Iterator[str]:
    """Stream the first `limit` lines of a text file, or rows of any other source's `text` column."""
    tables = tables_to_test(source, ReadOptions(["text"], encoding, any_size=True), _HUB_TEXTS)
    path = tables[0].path if len(tables) == 1 else None
    if path and not format_of(path):
        with open_text(path, encoding) as file:
            lines = 0
            while lines != limit and (piece := file.readline(_PIECE_CHARACTERS)):
                lines += piece.endswith("\n")
                yield piece
        return
    for record in islice(chain.from_iterable(table.records for table in tables), limit):
        text = record.get("text")
        if not isinstance(text, str):
            raise UserError(f'{record.where} has no "text" column. Add one, or pass a plain text file.')
        yield text if text.endswith("\n") else text + "\n"


def file_table(path: Path, split: str, options: ReadOptions) -> RecordTable:
    """A file that holds one split of a folder."""

    def records() -> Iterator[Record]:
        for record in read_records(path, options):
            if record.split not in ("", split):
                raise UserError(f"{path} holds splits of its own, which differ from its folder's. Pass the file alone.")
            yield record

    return RecordTable(str(path), records(), path)


def hub_tables(name: str, encoding: str | None = None) -> Tables:
    id, _, config = name.partition(":")
    splits = hub_records(id, config or None, encoding)
    return {split: [RecordTable(f"{id}, {split}", records)] for split, records in splits.items()}


def is_hub_id(source: str) -> bool:
    """Whether a name that is not a local path looks like owner/name[:config], and not like a mistyped path."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(:.+)?", source, re.ASCII)
    if not match or format_of(Path(source)) or source.endswith((".txt", ".raw")):
        return False
    return not os.path.isdir(match[1])  # noqa: PTH112


def _lone_file(path: Path, split: str, options: ReadOptions) -> Tables:
    """The splits that the file holds, or else the whole file as `split`."""
    records = read_records(path, options)
    # Other formats hold no splits and are left unread, since the caller may read them as plain text or with no header.
    first = next(records, None) if format_of(path) in ("json", "xlsx") else None
    records = chain([first], records) if first else records
    if not (first and first.split):
        return {split: [RecordTable(str(path), records, path)]}
    splits: dict[str, list[Record]] = {}
    for record in records:
        splits.setdefault(record.split, []).append(record)
    return {name: [RecordTable(f"{path}, {name}", iter(rows))] for name, rows in splits.items()}


def _as_dicts(given: Any, name: str) -> list[dict[str, Any]]:
    if hasattr(given, "itertuples"):  # Iterating over a DataFrame gives its column names.
        given = given.to_dict("records")
    if isinstance(given, Iterable):
        rows = [dict(row) if isinstance(row, Mapping) else row for row in given]
        if rows and all(isinstance(row, dict) for row in rows):
            return rows
    raise UserError(
        f"{name} is empty, or holds something other than rows. Pass a list of dicts such as "
        '[{"question": "2 + 2?", "answer": 4}], a Dataset, a DataFrame, or {"train": rows, "test": rows}.'
    )


def _without_gaps(row: dict[str, Any]) -> dict[str, Any]:
    """A DataFrame holds None or NaN where a dict lacks the key, and both must give the same digest."""
    return {name: as_native(value) for name, value in as_field(row).items() if value is not None}
