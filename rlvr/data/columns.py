"""Makes a problem of each record: finds the columns of the question and the gold answer, and fills in `--template`."""

import json
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import Formatter
from typing import Any, Literal, NamedTuple

from rlvr.data import chat
from rlvr.data.golds import DecimalMark, as_json, read_gold
from rlvr.data.records import Record, as_field, check_latex, column_key
from rlvr.notices import UserError, note
from rlvr.types import Origin, Problem

QUESTION_COLUMNS = (
    *("question", "problem", "prompt", "query", "instruction", "input", "messages"),
    *("question_text", "problem_text", "problem_statement", "questions", "q", "conversations"),
)
ANSWER_COLUMNS = (
    *("answer", "final_answer", "ground_truth", "reward_model.ground_truth", "gold", "gold_answer"),
    *("correct_answer", "expected_answer", "expected", "target", "answers", "solution"),
    *("label", "output", "response", "result", "a"),
)
_CODE_COLUMNS = "prompt", "test", "entry_point"
_CONTEXT_COLUMNS = "context", "body", "passage", "choices", "options", "input"
_OPTION_COLUMNS = [
    [prefix + mark for mark in marks] for prefix in ("option", "choice") for marks in ("abcdefghij", "123456789")
]
_IMAGE_COLUMN = re.compile(r"(decoded)?(image|img|picture)s?(\d+|url|path|file)?")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n=]*=[^<>\n]*>>")
_LINE_BREAK = re.compile(r"\\n(?!(?:e|eq|eg|u|i|ot|otin|mid|abla|leq|geq|ewline)(?![a-zA-Z]))")
"""A shell passes \\n as two characters. LaTeX commands such as \\neq are not line breaks."""
_LAST_REPLY = "the last assistant turn"

_BRACES = "Name a column as {column}, and write a brace that is part of the text twice: {{ or }}."
_NO_QUESTION = "Name one with --question-column, build it with --template, or add a header row if the file has none."
_NO_ANSWER = (
    "Name the right one with --answer-column, pass a --verifier of your own that needs none, "
    "or add a header row if the file has none."
)

RowFunction = Callable[[Mapping[str, Any], str], Any]
"""Takes a row and its place, such as "file.csv, row 7"."""


@dataclass(frozen=True)
class Template:
    """`--template`: a question that is built from a row's columns, in the syntax of `str.format`."""

    text: str

    @cached_property
    def columns(self) -> list[str]:
        names = [name.partition("[")[0] for _, name, _, _ in self._parts if name is not None]
        if not names or not all(names):
            raise UserError(f"--template {self.text!r}, or a placeholder in it, names no column. {_BRACES}")
        return names

    def fill(self, record: Record) -> str:
        return "".join(
            words + ("" if name is None else self._cell(record, name, spec or "", conversion))
            for words, name, spec, conversion in self._parts
        )

    @cached_property
    def _parts(self) -> list[tuple[str, str | None, str | None, str | None]]:
        try:
            return list(Formatter().parse(_LINE_BREAK.sub("\n", self.text)))
        except ValueError as error:
            raise UserError(f"Cannot read --template {self.text!r}: {error}. {_BRACES}") from None

    def _cell(self, record: Record, name: str, spec: str, conversion: str | None) -> str:
        column, bracket, index = name.partition("[")
        if not record.column(column):
            fix = f'{_BRACES} For no template, pass --template "".'
            raise record.column_error(f'no column "{column}" for --template', fix)
        if chat.is_chat(record, column) and not bracket:
            return chat.last_question(record, column)
        written, value = record.checked(column), record.native(column)
        if value is None or written == "":
            raise UserError(f'{record.where}: "{column}" is empty, and --template needs it. Fill it in.')
        if isinstance(written, str) and type(value) in (int, float) and not (spec or bracket or conversion):
            return written  # so that 1.10 stays 1.10
        try:
            if record.column(name):
                value = record.native(name)
            else:
                value = Formatter().get_field(f"0{bracket}{index}", [value], {})[0]
            return format(Formatter().convert_field(value, conversion), spec)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{record.where}: --template cannot fill in {{{name}}}: {error}. {_BRACES}") from None


@dataclass(frozen=True)
class Layout:
    """What the user has said about how to read their rows. The defaults look for the usual column names."""

    question_column: str | None = None
    answer_column: str | None = None
    decimal: DecimalMark | None = None
    template: Template | None = None
    to_problem: RowFunction | None = None
    opening: RowFunction | None = None
    """An environment's first message, which follows the question or takes its place."""
    chat_turns: Literal["all", "last"] = "all"
    needs_gold: bool = True
    """False for the user's own verifier, whose gold answer may be a list, an object or absent."""
    completion_column: str | None = None
    """Set for rows that are only graded, and so need no question."""
    numeric: bool = True
    """Whether a decimal comma in a gold answer is rewritten as a point."""
    encoding: str | None = None
    by_set: Mapping[str, "Layout"] = field(default_factory=dict)
    """For the sets of a mix, whose verifiers may read gold answers differently."""

    @property
    def columns(self) -> tuple[str, ...]:
        """Every name that a header might hold."""
        named = filter(None, (self.question_column, self.answer_column, self.completion_column))
        return (*named, *self.template_columns, *QUESTION_COLUMNS, *ANSWER_COLUMNS, *_CODE_COLUMNS)

    @property
    def template_columns(self) -> list[str]:
        return self.template.columns if self.template else []


class Entry(NamedTuple):
    problem: Problem
    kind: Literal["answer", "code"]
    record: Record


def read_entries(records: Sequence[Record], layout: Layout) -> list[Entry]:
    """The first record picks the columns, so an empty cell in a later record is an error."""
    if layout.to_problem:
        records, layout = _apply_to_problem(records, layout.to_problem, layout)
    if not records:
        return []
    first = records[0]
    if layout.completion_column:
        first.require(layout.completion_column, "Name the right one with --completion-column.")
    if not (layout.answer_column or layout.template) and all(map(first.column, _CODE_COLUMNS)):
        return [Entry(_code_problem(record), "code", record) for record in records]

    question = _question_column(first, layout)
    answer = _answer_column(first, layout, question)
    if not answer and (replies := _last_replies(records, layout, question or _chat_in_template(first, layout))):
        answer = _LAST_REPLY
        records = [
            replace(record, fields=record.fields | {answer: reply}, native_row=record.row)
            for record, reply in zip(records, replies, strict=True)
        ]
    if layout.needs_gold and not answer:
        raise first.column_error("no answer column under a usual name", _NO_ANSWER)
    for record in records:
        for column in filter(None, (question, answer, *layout.template_columns)):
            check_latex(f'{record.where}: "{column}"', record.get(column))
    return [Entry(_problem(record, layout, question, answer), "answer", record) for record in records]


def _question_column(record: Record, layout: Layout) -> str | None:
    if layout.template:
        return None
    if layout.question_column:
        return record.require(layout.question_column, _NO_QUESTION)
    found = _usual_column(record, QUESTION_COLUMNS, taken=[layout.answer_column, layout.completion_column])
    if not (found or layout.opening or layout.completion_column):
        raise record.column_error("no question column under a usual name", _NO_QUESTION)
    return found


def _answer_column(record: Record, layout: Layout, question: str | None) -> str | None:
    """A column that is part of the question, or that holds the completion, is never guessed to be the answer."""
    if layout.answer_column:
        return record.require(layout.answer_column, _NO_ANSWER)
    outermost = re.split(r"[.\[]", layout.completion_column or "")[0]
    taken = [question, layout.completion_column, outermost, *layout.template_columns]
    return _usual_column(record, ANSWER_COLUMNS, taken)


def _usual_column(record: Record, usual: Iterable[str], taken: Iterable[str | None]) -> str | None:
    keys = {column_key(name) for name in taken if name}
    return record.column(*(name for name in usual if column_key(name) not in keys))


def _chat_in_template(record: Record, layout: Layout) -> str | None:
    return next((name for name in layout.template_columns if chat.is_chat(record, name)), None)


def _apply_to_problem(
    records: Sequence[Record], to_problem: RowFunction, layout: Layout
) -> tuple[list[Record], Layout]:
    """Add what `to_problem` returns to each row. The columns that it writes outrank those that the rows had."""
    kept: list[Record] = []
    written: dict[str, Any] = {}
    for record in records:
        row = record.row
        if (made := to_problem(row, record.where)) is None:
            continue
        if isinstance(made, str | list):
            made = {"question": made}
        if not isinstance(made, Mapping):
            raise UserError(
                f"{record.where}: to_problem returned {reprlib.repr(made)}. Make it return a question, "
                'a dict such as {"question": ..., "answer": ...}, or None to leave the row out.'
            )
        changed = {name: value for name, value in made.items() if name not in row or repr(value) != repr(row[name])}
        written |= changed
        kept.append(replace(record, fields=record.fields | as_field(changed), native_row=row | changed))
    if len(kept) < len(records):
        note(f"to_problem leaves out {len(records) - len(kept):,} of {len(records):,} rows.")
    question = Record("", written).column(*QUESTION_COLUMNS)
    answer = _usual_column(Record("", written), ANSWER_COLUMNS, taken=["solution"])  # which holds worked steps
    if layout.template and question and question not in layout.template_columns:
        raise UserError(f'to_problem writes "{question}", and --template would take its place. Use one of the two.')
    if kept and not (answer or layout.answer_column) and (guess := _answer_column(kept[0], layout, question)):
        note(f'to_problem gives no "answer", so the column "{guess}" is the gold answer.')
    question, answer = layout.question_column or question, layout.answer_column or answer
    return kept, replace(layout, question_column=question, answer_column=answer)


def _last_replies(records: Sequence[Record], layout: Layout, column: str | None) -> list[Any]:
    """The assistant turn that ends each chat, as its gold. Turns that repeat the graded completions are not golds."""
    replies = [chat.last_reply(record, column) for record in records] if column else []
    if any(replies) and (graded := layout.completion_column):
        completions = [chat.completion_in(record, graded, Problem("")).text for record in records]
        return [] if completions == [reply or "" for reply in replies] else replies
    return replies if any(replies) else []


def _problem(record: Record, layout: Layout, question: str | None, answer: str | None) -> Problem:
    """`question` and `answer` are the names of columns."""
    asked = question_text(record, layout, question)
    if question and not (layout.question_column or layout.opening or layout.completion_column):
        _check_question_is_whole(record, question, record.column(layout.answer_column or ""), asked)
    gold, steps, structure = read_gold(record, answer, layout.needs_gold)
    if not steps and column_key(answer or "") != "solution":
        solution = record.get("solution")
        steps = record.text("solution") if isinstance(solution, str) and solution.strip() else ""
    history = chat.history(record, question or _chat_in_template(record, layout)) if layout.chat_turns == "all" else ()
    state = as_json(as_field(record.row), sort=True) if layout.opening else ""
    steps = _CALCULATOR_NOTE.sub("", steps).strip()
    return Problem(asked, gold, steps, record.row, history, state, structure, Origin(record.where, answer))


def question_text(record: Record, layout: Layout, column: str | None) -> str:
    """The text that the model is asked, from the template or the `column`, and from an environment's opening."""
    has_input = _is_alpaca(layout, column) and str(record.get("input") or "").strip()
    if has_input:
        check_latex(f'{record.where}: "input"', record.get("input"))
    parts = (
        layout.template.fill(record) if layout.template else None,
        chat.last_question(record, column) if column else None,
        record.text("input") if has_input else None,
        layout.opening(record.row, record.where) if layout.opening else None,
    )
    question = unicodedata.normalize("NFC", "\n\n".join(filter(None, parts))).strip()
    if not (question or layout.completion_column):
        raise record.column_error("no question", "Add a question column, or return the opening words from reset.")
    return question


def _is_alpaca(layout: Layout, question: str | None) -> bool:
    """In Alpaca's format, a row's `input` follows its `instruction`, unless the user gave `input` another role."""
    if layout.question_column or column_key(question or "") != "instruction":
        return False
    return "input" not in {column_key(name) for name in (layout.answer_column, layout.completion_column) if name}


def _check_question_is_whole(record: Record, question: str, answer: str | None, asked: str) -> None:
    """Refuse a row that has an image, a context or options which the text that is `asked` lacks."""
    options = [name for names in _OPTION_COLUMNS if all(map(record.column, names[:2])) for name in names]
    if all(map(record.column, "abc")):
        options += "abcdefghij"
    present = dict.fromkeys(map(record.column, (*_CONTEXT_COLUMNS, *options)))
    filled = [name for name in present if name and name not in (question, answer) and record.get(name)]
    images = [name for name in record.fields if name != answer and _is_image(record, name)]
    if unseen := images + [name for name in filled if not _is_within(record.get(name), asked)]:
        template = r"\n".join(f"{{{name}}}" for name in (question, *filled))
        raise UserError(
            f'{record.where}: the model would see "{question}" but not "{unseen[0]}". It is shown only text, as in '
            f'--template "{template}". If the question needs no other column, pass --question-column {question}.'
        )


def _is_image(record: Record, name: str) -> bool:
    """Goes by the column's name, or by the two keys that `datasets` stores. Only the native row holds raw bytes."""
    cell = record.fields[name]
    if _IMAGE_COLUMN.fullmatch(column_key(name)):
        return bool(cell) or isinstance((record.native_row or {}).get(name), bytes)
    return isinstance(cell, dict) and cell.keys() == {"bytes", "path"}


def _is_within(cell: Any, text: str) -> bool:
    return isinstance(cell, str) and unicodedata.normalize("NFC", cell).strip() in text


def _code_problem(record: Record) -> Problem:
    """A row in HumanEval's format."""
    prompt, test, entry_point = map(record.text, _CODE_COLUMNS)
    solution = record.text("canonical_solution") if record.get("canonical_solution") else None
    task = {"prompt": prompt, "test": test, "entry_point": entry_point.strip(), "solution": solution}
    return Problem(prompt, json.dumps(task), row=record.row, origin=Origin(record.where))
