"""Records to problems: which columns hold the question and the gold answer, and what is in them."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from rlvr.boxed import boxed_gold
from rlvr.console import warn
from rlvr.data.record import Number, Record, column_key
from rlvr.errors import UserError
from rlvr.types import Problem

QUESTION_COLUMNS = (
    *("question", "problem", "prompt", "query", "instruction", "input", "messages"),
    *("question_text", "problem_text", "problem_statement", "questions", "q"),
)
ANSWER_COLUMNS = (
    *("answer", "final_answer", "ground_truth", "reward_model.ground_truth", "gold", "gold_answer"),
    *("correct_answer", "expected_answer", "expected", "target", "answers", "solution"),
    *("label", "output", "response", "result", "a"),
)
_CONTEXT_COLUMNS = "context", "body", "passage", "choices", "options", "input"
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{2,})")


@dataclass(frozen=True)
class Layout:
    """What a user can say about their data where the usual guesses do not fit."""

    question_column: str | None = None
    answer_column: str | None = None
    decimal: Literal["point", "comma"] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Every name that a header might hold."""
        named = filter(None, (self.question_column, self.answer_column))
        return (*named, *QUESTION_COLUMNS, *ANSWER_COLUMNS, "test", "entry_point")


@dataclass(frozen=True, slots=True)
class Entry:
    """A problem that still knows its place, until the whole source has settled what its commas mean."""

    where: str
    problem: Problem
    kind: Literal["answer", "code"]


def read_entries(records: Iterable[Record], layout: Layout) -> Iterator[Entry]:
    """One entry a record. The first record picks the columns, so a gap in a later one is an error."""
    columns: tuple[str, str] | None = None
    for number, record in enumerate(records):
        if number == 0:
            code = not layout.answer_column and all(map(record.column, ("prompt", "test", "entry_point")))
            columns = None if code else _columns(record, layout)
        if columns:
            yield Entry(record.where, _answer_problem(record, *columns), "answer")
        else:
            yield Entry(record.where, _code_problem(record), "code")


def _columns(record: Record, layout: Layout) -> tuple[str, str]:
    question = _column(record, "question", layout.question_column, QUESTION_COLUMNS, layout.answer_column)
    answer = _column(record, "answer", layout.answer_column, ANSWER_COLUMNS, question)
    if not layout.question_column:
        for name in map(record.column, _CONTEXT_COLUMNS):
            if name and name not in (question, answer) and record.get(name):
                warn(
                    f'{record.where}: the model will see "{question}" but not "{name}". Join them if it '
                    f"needs both, or pass --question-column {question} to confirm."
                )
    return question, answer


def _column(record: Record, role: str, named: str | None, usual: Iterable[str], taken: str | None) -> str:
    free = (name for name in usual if column_key(name) != column_key(taken or ""))
    if found := record.column(named) if named else record.column(*free):
        return found
    missing = f'no column "{named}"' if named else f"no {role} column under a usual name"
    raise record.lacks(missing, f"Name the right one with --{role}-column, or add a header row if the file has none.")


def _code_problem(record: Record) -> Problem:
    task = {
        "prompt": record.text("prompt"),
        "test": record.text("test"),
        "entry_point": record.text("entry_point").strip(),
    }
    solution = record.text("canonical_solution") if record.get("canonical_solution") else None
    return Problem(task["prompt"], json.dumps(task | {"solution": solution}), row=record.row)


def _answer_problem(record: Record, question_column: str, answer_column: str) -> Problem:
    question = unicodedata.normalize("NFC", record.question(question_column)).strip()
    answer, steps = _gold(record, answer_column)
    for value in question, answer:
        if _SPREADSHEET_ERROR.fullmatch(value):
            raise UserError(f"{record.where} holds the spreadsheet error {value}. Correct it, or delete the row.")
    if question.casefold().rstrip(":") in ("total", "grand total", "sum"):
        raise UserError(f'{record.where} is a "{question}" row, not a problem. Delete it.')
    if not steps and column_key(answer_column) != "solution":
        solution = record.get("solution")
        steps = record.text("solution") if isinstance(solution, str) and solution.strip() else ""
    return Problem(question, answer, re.sub(r"<<[^<>\n=]*=[^<>\n]*>>", "", steps).strip(), record.row)


def _gold(record: Record, column: str) -> tuple[str, str]:
    """The final answer, and the steps that led to it where the column has them."""
    text = record.text(column)
    if isinstance(text, Number):
        return text, ""
    text = text.strip()
    steps, marker, final = text.rpartition("####")
    if marker and not steps.endswith("#") and "\n" not in final.strip():
        if not final.strip():
            raise UserError(f'{record.where}: "{column}" has nothing after ####. Put the final answer there.')
        return final.strip(), steps
    if column_key(column) == "solution":
        if boxed := boxed_gold(text):
            return boxed, text
        if "\n" in text or "\\boxed" in text or len(text) > 200:
            raise UserError(
                f'{record.where}: "{column}" has worked steps but no final answer in \\boxed{{}} or after '
                "####. Add one, or name the column of answers with --answer-column."
            )
    return text, ""
