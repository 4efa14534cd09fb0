"""CSV and TSV as spreadsheets save them: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from rlvr.console import note
from rlvr.data import limits
from rlvr.data.record import Record, column_key
from rlvr.data.text import open_text
from rlvr.errors import UserError

_LINES_SAMPLED = 200
_ROWS_ABOVE_HEADER = 30


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    """Such as "file.csv, row 7", numbered as a spreadsheet shows it."""
    cells: list[str]


def csv_rows(path: Path) -> Iterator[Row]:
    """Every row that is not empty or a Markdown fence, header or not, with its cells as written."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_CHARACTERS))
    with open_text(path) as file:
        lines = _lines(file, path)
        sample = list(islice(lines, _LINES_SAMPLED))
        if sample and (declared := re.fullmatch(r'"?sep=([^"\n ])"?[,;\s]*', sample[0], re.IGNORECASE)):
            sample, separators = sample[1:], declared[1]
        else:
            separators = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
        number = 0
        try:
            for number, cells in enumerate(csv.reader(chain(sample, lines), **_dialect(sample, separators)), 1):
                if _filled(cells) and not (len(cells) == 1 and re.fullmatch(r"```\w*", cells[0])):
                    yield Row(f"{path}, row {number}", cells)
        except csv.Error as error:
            where = f"{path}, row {number + 1}"
            if "field limit" in str(error):
                raise limits.field_too_long(where) from None
            raise UserError(
                f"{where} has a quote that is never closed, or text after a closing quote. "
                'Put the whole cell in quotes, and write each quote inside it as "".'
            ) from None


def csv_records(path: Path, expected: Collection[str] = ()) -> Iterator[Record]:
    """The rows under the header. `expected` column names help to tell the header from lines above it."""
    rows = csv_rows(path)
    top = list(islice(rows, _ROWS_ABOVE_HEADER))
    if not top:
        return
    keys = {column_key(name) for name in expected}
    start = _header_index(top, keys)
    header = top[start]
    names = _names(header, keys)
    named = max(index for index, cell in enumerate(header.cells, 1) if cell.strip())
    if start:
        note(f"{header.where} is the header; skipped {start} row{'s' * (start > 1)} above it.")
    for row in chain(top[start + 1 :], rows):
        if row.cells == header.cells:
            note(f"{row.where} repeats the header; skipped it.")
        elif len(row.cells) > len(names) and _filled(row.cells[named:]):
            raise UserError(
                f"{row.where} has {len(row.cells)} cells, but the header has {len(names)}. "
                "Put quotes around any cell that holds the separator."
            )
        else:
            # A spreadsheet can pad every row with thousands of empty columns.
            width = len(names) if _filled(row.cells[named:]) else named
            yield Record(row.where, dict(zip_longest(names[:width], row.cells[:width], fillvalue="")))


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """Lines of bounded length, less any spaces after a last closing quote, which `csv` would refuse."""
    quotes = 0
    for number, line in enumerate(iter(lambda: file.readline(limits.ROW_CHARACTERS + 1), ""), 1):
        if len(line) > limits.ROW_CHARACTERS:
            raise limits.row_too_long(f"{path}, line {number}")
        if quotes % 2 == 0:
            line = line.lstrip("\ufeff")
        quotes += line.count('"')
        trimmed = line.rstrip(" \n")
        yield trimmed + "\n" if quotes % 2 == 0 and trimmed.endswith('"') else line


def _dialect(sample: list[str], separators: str) -> dict[str, Any]:
    """The separator that gives the most rows one width. `csv.Sniffer` is misled by titles and prose."""
    dialects: list[dict[str, Any]] = [
        {"delimiter": separator, "skipinitialspace": True, "strict": True} for separator in separators
    ]
    if "\t" in separators:  # Scripts often join cells with tabs and quote nothing.
        dialects.append({"delimiter": "\t", "quoting": csv.QUOTE_NONE})
    return max(dialects, key=lambda dialect: _regularity(sample, dialect))


def _regularity(sample: list[str], dialect: dict[str, Any]) -> float:
    widths: Counter[int] = Counter()
    reader = csv.reader(sample, **dialect)
    lines_read = 0
    with suppress(csv.Error):
        for cells in reader:
            # Counting lines, not rows, keeps a cell with line breaks from favouring a dialect that splits it.
            if len(cells) > 1:
                widths[len(cells)] += reader.line_num - lines_read
            lines_read = reader.line_num
    return max(widths.values(), default=0)


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in filter(None, cells) if cell.strip())


def _header_index(top: list[Row], keys: set[str]) -> int:
    known = [len(keys.intersection(map(column_key, row.cells))) for row in top]
    if max(known) >= 2:
        return next(index for index, count in enumerate(known) if count >= 2)
    usual = Counter(_filled(row.cells) for row in reversed(top)).most_common(1)[0][0]
    return next(
        index
        for index, row in enumerate(top)
        if _filled(row.cells) >= usual - (not row.cells[0].strip())  # pandas leaves its index column unnamed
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
