"""Excel workbooks, through `openpyxl`, with each cell as it was typed wherever that can be told."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rlvr.data.readers.csv import TOP_ROWS, GridRow, count_filled, grid_records
from rlvr.data.readers.text import ReadOptions, check_size, choose_tables, open_bytes
from rlvr.data.records import NumberText, Record, UnclearCell, count_known
from rlvr.notices import UserError

_RETYPE = "Format the column as Text, and type the value again."
_DIGITS = 15
"""Excel keeps this many digits of a number."""


class _Sheet(NamedTuple):
    """`openpyxl` gives a formula or its saved value, never both, so each sheet is opened twice."""

    values: Any
    formulas: Any
    uncalculated: bool
    """XlsxWriter, which pandas uses, saves 0 for every formula and asks Excel to calculate on opening."""


def sheet_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    with _open_sheets(path) as sheets:
        tops = {name: top for name, sheet in sheets.items() if (top := list(islice(_rows(path, sheet), TOP_ROWS)))}
        known = {
            name: min(2, max(count_known(row.cells, options.expected) for row in top))
            for name, top in tops.items()
            if sheets[name].values.sheet_state == "visible"
        }
        for name, split in choose_tables(path, "sheet", tops, known, options.part).items():
            yield from grid_records(_rows(path, sheets[name]), options.expected, split)


def sheet_rows(path: Path) -> Iterator[GridRow]:
    """Every row of every sheet that is not empty, header or not."""
    with _open_sheets(path) as sheets:
        for sheet in sheets.values():
            yield from _rows(path, sheet)


@contextmanager
def _open_sheets(path: Path) -> Iterator[dict[str, _Sheet]]:
    import openpyxl

    with open_bytes(path) as file:
        try:
            archive = zipfile.ZipFile(file)
            check_size(path, sum(member.file_size for member in archive.infolist()))
            for name in archive.namelist():  # In read-only mode, `openpyxl` drops the formats of inline strings.
                if name.startswith("xl/worksheets/") and b'vertAlign val="su' in archive.read(name):
                    raise UserError(
                        f"{path} has a superscript or subscript in an inline string, where 10² would be read as 102. "
                        "Open the workbook in a spreadsheet and save it, or write the value as 10^2."
                    )
            uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
            with warnings.catch_warnings(action="ignore"):  # They only concern saving the workbook again.
                values = openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True)
                formulas = openpyxl.load_workbook(file, read_only=True)
            yield {each.title: _Sheet(each, formulas[each.title], uncalculated) for each in values.worksheets}
        except UserError:
            raise
        except Exception as error:  # `openpyxl` passes on whatever the archive and its XML raise.
            raise UserError(
                f"{path} is not a readable Excel workbook ({str(error)[:120]}). "
                "Open it, and save it as .xlsx with no password."
            ) from error


def _rows(path: Path, sheet: _Sheet) -> Iterator[GridRow]:
    for view in sheet.values, sheet.formulas:
        view.reset_dimensions()  # Some programs declare a smaller size than they write.
    for number, (values, formulas) in enumerate(zip(sheet.values.rows, sheet.formulas.rows, strict=True), 1):
        cells = [_cell(*views, sheet.uncalculated) for views in zip(values, formulas, strict=True)]
        while cells and not cells[-1]:
            cells.pop()
        if count_filled(cells):
            yield GridRow(f"{path}, sheet {sheet.values.title}, row {number}", cells)


def _cell(cell: Any, formula: Any, uncalculated: bool) -> str:
    value = cell.value
    if formula.data_type == "f" and ((value is None and cell.data_type != "str") or (uncalculated and value == 0)):
        fix = "Open the workbook in a spreadsheet, calculate it, and save it."
        return UnclearCell(str(formula.value), f"is a formula with no saved value. {fix}")
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | list):
        return _text(value)
    # The number format, without its literal text, its colours and its variants for negative numbers.
    style = re.sub(r'"[^"]*"|[\\_*].|\[[^\]]*\]', "", cell.number_format.replace(r"\-", "-")).lower().partition(";")[0]
    return _date_or_time(value, style) if isinstance(value, date | time | timedelta) else _number(value, style)


def _text(value: str | list[Any]) -> str:
    """A 2 that is formatted as a superscript must not turn 10² into 102."""
    from openpyxl.utils.escape import unescape

    parts = []
    for run in [value] if isinstance(value, str) else value:
        mark = "" if isinstance(run, str) else {"superscript": "^", "subscript": "_"}.get(run.font.vertAlign, "")
        parts.append(f"{mark}{{{run}}}" if mark else str(run))
    return re.sub(r"\r\n?", "\n", unescape("".join(parts)))


def _date_or_time(value: date | time | timedelta, style: str) -> str:
    if isinstance(value, time) and style in ("h:mm", "hh:mm") and not value.second:
        return f"{value.hour:0{style.count('h')}}:{value.minute:02}"
    text = str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)
    if style.startswith("yyyy-mm-dd"):
        return text
    return UnclearCell(text, f"is the date or time {text}, which is what a spreadsheet makes of 3/4 or 1-2. {_RETYPE}")


def _number(value: float, style: str) -> str:
    exact = Decimal(f"{value:.{_DIGITS}g}")
    if abs(value) >= 10**_DIGITS:
        return UnclearCell(f"{exact:f}", f"is a number of more than the {_DIGITS} digits that Excel keeps. {_RETYPE}")
    if "%" in style:
        return f"{(exact * 100).normalize():f}%"
    if "?/" in style or "#/" in style:
        fraction = Fraction(value).limit_denominator(10_000)
        if Decimal(f"{float(fraction):.{_DIGITS}g}") == exact:
            return str(fraction)
    if re.fullmatch("00+", style) and value == int(value):
        return f"{int(value):0{len(style)}}"
    return NumberText(f"{exact:f}")
