"""Writing rows as JSON Lines, CSV or Parquet, according to the file's name."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

from rlvr.files import replacing
from rlvr.notices import UserError
from rlvr.types import Json

_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def check_writable(path: Path, rows: Sequence[Json]) -> None:
    """Refuse now what `write_table` would refuse after a long job."""
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"The name of {path} gives no format that rlvr writes. End it with {', '.join(_WRITERS)}.")
    if path.suffix.lower() == ".parquet":
        _arrow_table(rows)


def write_table(path: Path, rows: Sequence[Json]) -> None:
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, rows)


def _write_json_lines(file: TextIO, rows: Sequence[Json]) -> None:
    file.writelines(_as_json(row) + "\n" for row in rows)


def _write_csv(file: TextIO, rows: Sequence[Json]) -> None:
    file.write("\ufeff")  # without this mark, Excel does not read UTF-8
    columns, writer = _columns(rows), csv.writer(file)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, list | dict | bool):
        return _as_json(value)
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _write_parquet(file: TextIO, rows: Sequence[Json]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(_arrow_table(rows), file.buffer)


def _arrow_table(rows: Sequence[Json]) -> Any:
    import pyarrow

    columns = {}
    for name in _columns(rows):
        try:
            columns[name] = pyarrow.array([row.get(name) for row in rows])
        except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
            raise UserError(f'Parquet cannot hold the column "{name}": {error}. Write .jsonl or .csv.') from None
    return pyarrow.table(columns)


def _columns(rows: Sequence[Json]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


_WRITERS = {".jsonl": _write_json_lines, ".csv": _write_csv, ".parquet": _write_parquet}
