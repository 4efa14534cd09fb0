"""Rows of cells, from a CSV file or a sheet, as records: a title may stand above the header."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

from rlvr.console import note
from rlvr.data.record import Record, column_key
from rlvr.errors import UserError

ROWS_ABOVE_HEADER = 30


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    """Such as "file.csv, row 7", numbered as a spreadsheet shows it."""
    cells: list[str]
    separator: str = ""
    text: str = ""
    """As a text file has it, with its quotes."""


def filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in filter(None, cells) if cell.strip())


def known_names(row: Row, expected: Collection[str]) -> int:
    return len(set(map(column_key, expected)).intersection(map(column_key, row.cells)))


def from_header(rows: Iterator[Row], expected: Collection[str]) -> Iterator[Row]:
    """The header, then the rows under it. `expected` column names help to tell it from lines above it."""
    if not (top := list(islice(rows, ROWS_ABOVE_HEADER))):
        return
    start = _header_index(top, expected)
    header, repeated = top[start], False
    if start:
        note(f"{header.where} is the header; skipped {start} row{'s' * (start > 1)} above it.")
    yield header
    for row in chain(top[start + 1 :], rows):
        if row.cells != header.cells:
            yield row
        elif not repeated:
            repeated = True
            note(f"{row.where} repeats the header; skipped it, and any later copy.")


def grid_records(rows: Iterator[Row], expected: Collection[str]) -> Iterator[Record]:
    """The first row is the header."""
    if not (header := next(rows, None)):
        return
    names = _names(header, set(map(column_key, expected)))
    named = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
    for row in rows:
        beyond = filled(row.cells[named:])
        if beyond and len(row.cells) > len(names):
            if row.separator:
                raise UserError(
                    f"{row.where} has {len(row.cells)} cells, but the header has {len(names)}. "
                    "Put quotes around any cell that holds the separator."
                )
            names += [f"column {number + 1}" for number in range(len(names), len(row.cells))]
        # A spreadsheet can pad every row with thousands of empty columns.
        width = len(names) if beyond else named
        fields = dict(zip_longest(names[:width], row.cells[:width], fillvalue=""))
        yield Record(row.where, fields, separator=row.separator)


def _header_index(top: list[Row], expected: Collection[str]) -> int:
    known = [known_names(row, expected) for row in top]
    if max(known) >= 2:
        return next(index for index, count in enumerate(known) if count >= 2)
    usual = Counter(filled(row.cells) for row in reversed(top)).most_common(1)[0][0]
    return next(
        index
        for index, row in enumerate(top)
        if filled(row.cells) >= usual - (not row.cells[0].strip())  # pandas leaves its index column unnamed
    )


def _names(header: Row, keys: set[str]) -> list[str]:
    names: dict[str, str] = {}
    for number, cell in enumerate(header.cells, 1):
        name = cell.strip() or f"column {number}"
        while (key := column_key(name)) in names:
            if key in keys:
                raise UserError(f'{header.where} has two columns named "{name}". Rename one.')
            name = f"{name} ({number})"
        names[key] = name
    return list(names.values())
