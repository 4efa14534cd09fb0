"""CSV and TSV, as the `csv` module reads them. The rows of a sheet become records in the same way.

A title may stand above the header. The header shows the separator, and whether cells are padded.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.data.readers.text import FILE_BYTES, ReadOptions, open_text
from rlvr.data.records import Record, column_key, count_known
from rlvr.notices import UserError, note

TOP_ROWS = 30
"""The header is among this many rows."""
_LINES_SAMPLED = 200


class GridRow(NamedTuple):
    where: str
    """Such as "file.csv, row 7", numbered as a spreadsheet shows it."""
    cells: list[str]
    separator: str = ""


def csv_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return grid_records(csv_rows(path, options.expected, options.encoding), options.expected)


def csv_rows(path: Path, expected: Collection[str] = (), encoding: str | None = None) -> Iterator[GridRow]:
    """Every row that is not empty, header or not. With no `expected` column names, the file has no header."""
    csv.field_size_limit(max(csv.field_size_limit(), FILE_BYTES))
    with open_text(path, encoding, newline="") as file:
        sample = list(islice(file, _LINES_SAMPLED))
        if sample and (declared := re.fullmatch(r'"?sep=([^"\r\n ])"?[,;\s]*', sample[0], re.IGNORECASE)):
            sample, separator = sample[1:], declared[1]
        else:
            separator = _detect_separator(sample, expected, "\t,;|" if ".tsv" in path.name.lower() else ",;\t|")
        top = _top_rows(sample, separator)
        header = top[_header_index(top, expected)] if top and expected else []
        padded_before = any(name.startswith(" ") for name in header)
        padded_after = any(name.endswith(" ") for name in header)
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": padded_before, "strict": True}
        if separator == "\t" and _is_unquoted_tsv(path, encoding, sample):
            dialect["quoting"] = csv.QUOTE_NONE
        fenced = bool(top) and _is_fence(top[0])
        number = 0
        try:
            for number, cells in enumerate(csv.reader(chain(sample, file), **dialect), 1):
                if count_filled(cells) and not (fenced and _is_fence(cells)):
                    cells = [cell.rstrip(" ") for cell in cells] if padded_after else cells
                    yield GridRow(f"{path}, row {number}", cells, separator)
        except csv.Error:
            raise UserError(
                f"{path}, row {number + 1} has a quote that is never closed, or text or spaces after a closing quote. "
                'Put the whole cell in quotes, and write each quote inside it as "".'
            ) from None


def grid_records(rows: Iterator[GridRow], expected: Collection[str], split: str = "") -> Iterator[Record]:
    """The rows under the header. `expected` column names help to tell the header from lines above it."""
    if not (top := list(islice(rows, TOP_ROWS))):
        return
    start = _header_index([row.cells for row in top], expected)
    header = top[start]
    if start:
        note(f"{header.where} is the header; skipped {start} {'rows' if start > 1 else 'row'} above it.")
    names = _column_names(header, expected)
    named = max(number for number, cell in enumerate(header.cells, 1) if cell.strip())
    for where, cells, separator in chain(top[start + 1 :], rows):
        # Files that were joined keep their byte-order marks, and `csv` keeps the quotes after one.
        if [cells[0].strip('\ufeff"'), *cells[1:]] == header.cells:
            continue
        has_unnamed = count_filled(cells[named:])
        if has_unnamed and len(cells) > len(names):
            if separator:
                raise UserError(
                    f"{where} has {len(cells)} cells, but the header has {len(names)}. "
                    "Put quotes around any cell that holds the separator."
                )
            names += [f"column {number + 1}" for number in range(len(names), len(cells))]
        width = len(names) if has_unnamed else named  # A spreadsheet can pad each row with thousands of empty cells.
        fields = dict(zip_longest(names[:width], cells[:width], fillvalue=""))
        yield Record(where, fields, separator=separator, split=split)


def _header_index(top: list[list[str]], expected: Collection[str]) -> int:
    """The first row with two expected names, or else the first that is as wide as most rows."""
    for index, cells in enumerate(top):
        if count_known(cells, expected) >= 2:
            return index
    usual = Counter(count_filled(cells) for cells in reversed(top)).most_common(1)[0][0]
    # An empty first cell counts as filled, because pandas leaves its index column unnamed.
    return next(index for index, cells in enumerate(top) if 1 + count_filled(cells[1:]) >= usual)


def count_filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in filter(None, cells) if cell.strip())


def _column_names(header: GridRow, expected: Collection[str]) -> list[str]:
    """Empty and repeated names are numbered. A repeat of an expected name is refused."""
    names: dict[str, str] = {}
    for number, cell in enumerate(header.cells, 1):
        name = cell.strip() or f"column {number}"
        while (key := column_key(name)) in names:
            if key in map(column_key, expected):
                raise UserError(f'{header.where} has two columns named "{name}". Rename one.')
            name = f"{name} ({number})"
        names[key] = name
    return list(names.values())


def _top_rows(sample: Iterable[str], separator: str) -> list[list[str]]:
    """The rows that may be the header, with their padding but without the quotes that `csv` keeps after a space."""
    rows = islice(filter(count_filled, csv.reader(sample, delimiter=separator)), TOP_ROWS)
    return [[cell.replace('"', "") for cell in cells] for cells in rows]


def _detect_separator(sample: list[str], expected: Collection[str], separators: str) -> str:
    """A header with a known name settles it, because CleverCSV is misled by cells that hold code or tables."""
    tops = {separator: _top_rows(sample, separator) for separator in separators}
    for index in range(TOP_ROWS):
        for separator, top in tops.items():
            if index < len(top) and len(top[index]) > 1 and count_known(top[index], expected):
                return separator
    if not (usual := tops[separators[0]]) or count_known(usual[0], expected):  # a single column
        return separators[0]
    possible = [separator for separator in separators if separator in sample[0]] or list(separators)
    return _sniff(sample, possible).get("delimiter") or possible[0]


def _is_unquoted_tsv(path: Path, encoding: str | None, sample: list[str]) -> bool:
    """Scripts often join cells with tabs and quote nothing. That only matters if `csv` then rejects the file."""
    with open_text(path, encoding, newline="") as file:
        try:
            for _ in csv.reader(file, delimiter="\t", strict=True):
                pass
        except csv.Error:
            return _sniff(sample, ["\t"]).get("quotechar") != '"'
    return False


def _sniff(sample: list[str], separators: list[str]) -> dict[str, Any]:
    import clevercsv  # It takes a third of a second to import.

    text = "".join(sample)[: 2**16].replace("\0", "")  # CleverCSV raises at a NUL.
    dialect = clevercsv.Sniffer().sniff(text, separators)
    return dialect.to_dict() if dialect else {}


def _is_fence(cells: list[str]) -> bool:
    return len(cells) == 1 and bool(re.fullmatch(r"```\w*", cells[0].strip()))
