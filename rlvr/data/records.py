"""A record is one row of a source in any format, with the place that it came from."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, Self

from rlvr.nested import path_to, value_at
from rlvr.notices import UserError
from rlvr.types import Problem

PROMPT_CHARACTERS = 1_000_000

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,1000})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\w.\]}])(\s++(?=['"\w\[{]|-\d))?""")
_BOOLEANS = {"true": True, "false": False}
# Not a raw string, so each command starts with its control character. \tau and \ne may be ordinary text.
_BROKEN_LATEX = re.compile(
    "(\alpha|\angle|\approx|\bar|\begin|\beta|\binom|\boxed|\forall|\frac|\nabla|\notin|\rangle|\rho|\right"
    "|\rightarrow|\textbf|\tfrac|\theta|\times|\triangle|\vec)(?![a-zA-Z])|\text(?=[{])|\neq(?<= \neq)(?= )"
)
_AS_TYPED = str.maketrans({"\a": r"\a", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v"})


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    """Such as "file.csv, row 7", ready to open a message."""
    fields: dict[str, Any]
    """Strings (every number is a `NumberText`), booleans, None, and lists and dicts of those."""
    native_row: dict[str, Any] | None = None
    """The row with its native values, where they cannot be derived from the fields."""
    separator: str | None = None
    """The delimiter of a CSV file. It is empty for a sheet, and None for a format whose values have types."""
    split: str = ""
    """Set in a file that holds several splits."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(problem.origin.where, as_field(problem.row))

    @property
    def row(self) -> dict[str, Any]:
        """Every column, with native values."""
        return self.native_row or as_native(self.fields)

    def column(self, *names: str) -> str | None:
        """The first of `names` that this row has, as the row spells it."""
        spellings = _spellings(tuple(self.fields), names)
        return next((name for name in spellings if name in self.fields or path_to(self.fields, name)), None)

    def get(self, name: str) -> Any:
        """The value under `name` in any case or spacing, or None. A name such as "a.b[0].c" reaches any depth."""
        if name in self.fields:
            return self.fields[name]
        return None if (column := self.column(name)) is None else value_at(self.fields, column)

    def native(self, name: str) -> Any:
        """Like `get`, but numbers are ints and floats, and a list in a CSV cell is a list."""
        value = as_field(value_at(self.native_row, self.column(name) or name)) if self.native_row else self.get(name)
        return as_native(value)

    def checked(self, name: str) -> Any:
        """Like `get`, but refuses a cell that a spreadsheet may have altered."""
        value = self.get(name)
        if isinstance(value, UnclearCell):
            raise UserError(f'{self.where}: "{name}" {value.fault}')
        return value

    def text(self, name: str) -> str:
        """The single value under `name`, as written. An empty one is an error, so that no row is silently lost."""
        value = self.checked(name)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, bool):
            return str(value).lower()
        if value is not None and not isinstance(value, str):
            raise UserError(f'{self.where}: "{name}" is not one piece of text or one number. Make it one.')
        if value is None or not value.strip():
            raise UserError(f'{self.where}: "{name}" is empty or missing. Fill it in, or delete the row.')
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise UserError(f'{self.where}: "{name}" holds half of a \\u escape pair. Complete or remove it.')
        return value

    def is_filled(self, name: str) -> bool:
        value = self.get(name)
        return bool(value.strip()) if isinstance(value, str) else value is not None

    def messages(self, name: str) -> list[dict[str, Any]]:
        """The chat messages under `name`, or an empty list if it holds anything else."""
        value = self.get(name)
        return value if isinstance(value, list) and all(isinstance(turn, dict) for turn in value) else []

    def require(self, name: str, fix: str) -> str:
        """The column `name`, as the row spells it. A row without it is refused."""
        if not (column := self.column(name)):
            raise self.column_error(f'no column "{name}"', fix)
        return column

    def column_error(self, fault: str, fix: str) -> UserError:
        present = ", ".join(f'"{name[:40]}"' for name in list(self.fields)[:20]) or "none"
        return UserError(f"{self.where} has {fault}. Its columns are: {present}. {fix}")


class NumberText(str):
    """A value that its format marks as a number, kept as text so that 1.10 and 2**53 + 1 survive."""

    __slots__ = ()


class UnclearCell(str):
    """A sheet's cell that may differ from what was typed. It is refused only if a problem uses it."""

    fault: str

    def __new__(cls, text: str, fault: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.fault = fault
        return cell


def as_field(value: Any) -> Any:
    """A value from Python, NumPy or Arrow, as the JSON reader would give it. NaN becomes None."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, Real | Decimal):
        return NumberText(value) if value == value else None
    if isinstance(value, list | tuple):
        return [as_field(member) for member in value]
    if isinstance(value, Mapping):
        return {str(key): as_field(member) for key, member in value.items()}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return None
    return as_field(value.tolist()) if hasattr(value, "tolist") else str(value)


def as_native(value: Any) -> Any:
    """A field with each `NumberText` as an int or a float. A number that is too long for `int` stays text."""
    if isinstance(value, NumberText):
        try:
            return int(value) if value.removeprefix("-").isdigit() else float(value)
        except ValueError:
            return str(value)
    if isinstance(value, dict):
        return {key: as_native(member) for key, member in value.items()}
    return [as_native(member) for member in value] if isinstance(value, list) else value


def with_native_values(records: Sequence[Record]) -> list[Record]:
    """Give CSV rows the types that JSON rows have. A single cell such as "007" or "NA" keeps its column text."""
    rows = [dict(record.fields) for record in records]
    for name in {name for row in rows for name in row}:
        try:
            values = [_parse_cell((row.get(name) or "").strip()) for row in rows]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return [replace(record, native_row=row) for record, row in zip(records, rows, strict=True)]


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """What "Final Answer ", "finalAnswer" and "final_answer" have in common."""
    return re.sub(r"[\s_\-:\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def count_known(names: Iterable[str], expected: Collection[str]) -> int:
    """How many of the column `names` are expected. An expected "outer.inner" or "outer[0]" also counts for "outer"."""
    outer = [name.partition(".")[0].partition("[")[0] for name in expected]
    return len(set(map(column_key, [*expected, *outer])).intersection(map(column_key, names)))


def check_length(where: str, *texts: str) -> None:
    """Refuse a huge prompt early, since a tokenizer needs hundreds of bytes of memory for each character."""
    if (size := sum(map(len, texts))) > PROMPT_CHARACTERS:
        raise UserError(
            f"{where} has {size:,} characters for a prompt, and the limit is {PROMPT_CHARACTERS:,}. "
            "Shorten it, or delete the row."
        )


def check_latex(where: str, value: Any) -> None:
    r"""Refuse LaTeX that was typed with one backslash in JSON or Python, where \frac becomes a form feed and "rac"."""
    for text in strings_in(value):
        if broken := _BROKEN_LATEX.search(text):
            command = broken[0].translate(_AS_TYPED)
            raise UserError(
                f"{where} has a control character in place of the start of {command}. In JSON, write each backslash "
                f'of LaTeX twice, as in "\\{command}". In Python, use a raw string, as in r"{command}".'
            )


def strings_in(value: Any) -> Iterator[str]:
    """Every string of a field, at any depth, except its numbers."""
    if isinstance(value, list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings_in(member)
    elif isinstance(value, str) and not isinstance(value, NumberText):
        yield value


@lru_cache(maxsize=1024)
def _spellings(columns: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """The `names` that are among the `columns`, in the columns' spelling, and those that may be paths into one."""
    keyed = {column_key(column): column for column in reversed(columns)}
    spelled = [name if name in columns else keyed.get(column_key(name), name) for name in names]
    return [name for name in spelled if name in columns or "." in name or "[" in name]


def _parse_cell(cell: str) -> Any:
    if not cell or cell.lower() in _BOOLEANS:
        return _BOOLEANS.get(cell.lower())
    if not (_NUMBER.fullmatch(cell) or cell[0] in "[{"):
        raise ValueError(cell)
    try:
        return json.loads(cell)
    except ValueError:  # pandas writes a list as Python does, and an array as NumPy does, with no commas: ['a' 'b']
        with_commas = _ITEM_END.sub(lambda item: item[1] + ("," if item[2] else ""), cell)
        return as_native(as_field(ast.literal_eval(with_commas)))
