"""Multiple-choice questions: MMLU's headerless CSV files and folders, the hub's layout, or rows with options.

An answer such as "2" or "A" can be a letter, an index or an option's text, so a whole file decides its notation.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple, get_args

from rlvr.data.readers import format_of
from rlvr.data.readers.csv import csv_rows
from rlvr.data.readers.text import ReadOptions, check_size
from rlvr.data.records import Record, check_latex, check_length, count_known
from rlvr.data.tables import RecordTable, RowsInMemory, file_table, open_tables, tables_to_test
from rlvr.notices import UserError

AnswerNotation = Literal["letter", "index-from-0", "index-from-1", "text"]

_NOTATIONS: tuple[AnswerNotation, ...] = get_args(AnswerNotation)
_HUB_NAMES = {"mmlu": "cais/mmlu:all"}
_QUESTION = "question", "prompt"
_OPTIONS = "choices", "options"
_ANSWER = "answer", "label", "gold", "answerKey"
_COLUMNS = *_QUESTION, *_OPTIONS, *_ANSWER
_MMLU_FILE = re.compile(r"(?P<subject>.+)_(test|dev|val)\.csv", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ChoiceQuestion:
    where: str
    subject: str
    text: str
    options: tuple[str, ...]
    gold: int


class _ChoiceRow(NamedTuple):
    """A question whose answer is still as the file wrote it."""

    where: str
    subject: str
    text: str
    options: Sequence[str]
    answer: str
    labels: Sequence[str] = ()
    """The row's own names for its options. They may be numbers, as some of ARC's are."""

    def matches(self, notation: AnswerNotation) -> list[int]:
        """The options that the answer names in this notation."""
        answer, size = self.answer, len(self.options)
        names: Sequence[str]
        if notation == "text":
            names = [option.strip() for option in self.options]
        elif notation != "letter":
            first = 1 if notation == "index-from-1" else 0
            names = [str(first + index) for index in range(size)]
        elif answer in self.labels:
            names = self.labels[:size]
        else:
            names, answer = [letter(index) for index in range(size)], answer.upper()
        return [index for index, name in enumerate(names) if name == answer]

    def question(self, notation: AnswerNotation) -> ChoiceQuestion:
        if len(matches := self.matches(notation)) != 1:
            raise UserError(
                f"{self.where}: read as {notation}, the answer {self.answer[:40]!r} names "
                f"{len(matches) or 'none'} of its {len(self.options)} options. Correct it. All of a file's answers are "
                f"read in one way, which --answer-is can set: {', '.join(_NOTATIONS)}."
            )
        return ChoiceQuestion(self.where, self.subject, self.text, tuple(self.options), matches[0])


def load_questions(
    source: str | RowsInMemory, split: str, notation: AnswerNotation | None = None, encoding: str | None = None
) -> list[ChoiceQuestion]:
    """The "test" questions, or the "dev" questions, of which there may be none."""
    files = _read_split(source, split, encoding)
    test_files = _read_split(source, "test", encoding) if files and split != "test" else []
    fit_all = set(_NOTATIONS).intersection(*map(_fitting_notations, files + test_files))
    questions = []
    for rows in files:
        chosen = notation or _detect_notation(rows, fit_all)
        questions += [row.question(chosen) for row in rows]
    return questions


def letter(index: int) -> str:
    """A to Z, then AA, AB and so on."""
    return (letter(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


def _fitting_notations(rows: Sequence[_ChoiceRow]) -> list[AnswerNotation]:
    """The notations in which every answer names an option."""
    labelled = all(row.answer in row.labels for row in rows)  # Then a number is a label, and not an index.
    possible: Collection[AnswerNotation] = ("letter", "text") if labelled else _NOTATIONS
    return [notation for notation in possible if all(row.matches(notation) for row in rows)]


def _detect_notation(rows: Sequence[_ChoiceRow], fit_all: Collection[AnswerNotation]) -> AnswerNotation:
    """A short file may fit several notations, so those that fit all the files of its source are preferred."""
    fits = _fitting_notations(rows)
    if not fits:  # Take the one that fits most rows, so that the error names the odd row out.
        return max(_NOTATIONS, key=lambda notation: sum(bool(row.matches(notation)) for row in rows))
    fits = [notation for notation in fits if notation in fit_all] or fits
    for row in rows:
        if len({row.matches(notation)[0] for notation in fits}) > 1:
            flags = " or ".join(f"--answer-is {notation}" for notation in fits)
            raise UserError(f"{row.where}: the answer {row.answer[:40]!r} is ambiguous. Pass {flags}.")
    return fits[0]


def _read_split(source: str | RowsInMemory, split: str, encoding: str | None) -> list[list[_ChoiceRow]]:
    """The rows of each of the split's files."""
    options = ReadOptions(_COLUMNS, encoding)
    if split == "test":
        tables = tables_to_test(source, options, _HUB_NAMES)
    elif isinstance(source, str) and (beside := _dev_files_beside(Path(source).expanduser())):
        tables = [file_table(file, split, options) for file in beside]
    else:
        tables = open_tables(source, options, _HUB_NAMES).get(split, [])
    return [_read_table(table, encoding) for table in tables]


def _dev_files_beside(path: Path) -> list[Path]:
    """MMLU keeps dev/ beside test/, and algebra_dev.csv goes with algebra_test.csv."""
    if path.is_dir() and path.resolve().name == "test":
        return sorted(file for file in (path.resolve().parent / "dev").glob("*") if format_of(file))
    if path.is_file() and "test" in path.name:
        name = path.name.replace("test", "dev")
        nearby = path.resolve().parent.parent / "dev" / name, path.with_name(name)
        return [file for file in nearby if file.is_file()][:1]
    return []


def _read_table(table: RecordTable, encoding: str | None) -> list[_ChoiceRow]:
    path = table.path
    named = _MMLU_FILE.fullmatch(path.name) if path else None
    subject = named["subject"] if named else ""
    if path and format_of(path) == "csv" and not _has_header(path, encoding):
        check_size(path)
        lines = csv_rows(path, encoding=encoding)
        rows = [_ChoiceRow(where, subject, cells[0], cells[1:-1], cells[-1]) for where, cells, _ in lines]
        if odd := next((row for row in rows if len(row.options) != len(rows[0].options)), None):
            fix = "Add the missing cells, or put quotes around those that hold commas."
            raise UserError(f"{odd.where} has a different number of cells than the first row. {fix}")
    else:
        rows = [_from_record(record, subject) for record in table.records]
    if not rows:
        raise UserError(f"{table.name} holds no questions. Fill it, or remove it.")
    for row in rows:
        if not (row.text.strip() and len(row.options) > 1 and row.answer.strip()):
            raise UserError(f"{row.where} needs a question, at least two options and the answer, in that order.")
        check_latex(row.where, [row.text, row.options, row.answer])
        check_length(row.where, row.text, *row.options)
    return [row._replace(answer=row.answer.strip()) for row in rows]


def _has_header(path: Path, encoding: str | None) -> bool:
    top = islice(csv_rows(path, _COLUMNS, encoding), 10)
    return any(count_known(row.cells, _QUESTION) and count_known(row.cells, _ANSWER) for row in top)


def _from_record(record: Record, subject: str) -> _ChoiceRow:
    question, answer, listed = record.column(*_QUESTION), record.column(*_ANSWER), record.column(*_OPTIONS)
    options = record.get(listed) if listed else _lettered_options(record)
    labels = options.get("label", list(options)) if isinstance(options, dict) else []
    if isinstance(options, dict):  # {"text": [...], "label": [...]} as in ARC, or {"A": ..., "B": ...}
        options = options.get("text", list(options.values()))
    if not (question and answer and isinstance(options, list) and all(isinstance(option, str) for option in options)):
        raise UserError(f'{record.where} needs a "question", a list of "choices" (or columns A, B, …) and an "answer".')
    subject = str(record.get("subject") or record.get("category") or subject)
    return _ChoiceRow(record.where, subject, record.text(question), options, record.text(answer), tuple(labels or ()))


def _lettered_options(record: Record) -> list:
    """Columns A, B and so on, up to the last filled one."""
    cells = [record.get(name) for name in ascii_uppercase]
    filled = [cell for cell in cells if cell]
    if cells[: len(filled)] != filled:
        raise UserError(f"{record.where} skips an option, which would shift the later letters. Fill it in.")
    return filled
