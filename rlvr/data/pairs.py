"""Files for a judge: prompts with two answers each and perhaps a human label, or prompts alone."""

from dataclasses import dataclass
from typing import Literal

from rlvr.data.columns import QUESTION_COLUMNS, Layout, question_text
from rlvr.data.readers.text import ReadOptions
from rlvr.data.records import Record, check_latex, check_length, column_key
from rlvr.data.tables import RowsInMemory, tables_to_test
from rlvr.notices import UserError

Winner = Literal["first", "second", "tie"]

ANSWER_PAIRS = (
    *(
        (f"{stem}_{first}", f"{stem}_{second}")
        for stem in ("output", "response", "answer", "completion")
        for first, second in ("12", "ab")
    ),
    ("base.completion", "tuned.completion"),
    ("base", "tuned"),
    ("rejected", "chosen"),
    ("a", "b"),
)
LABEL_COLUMNS = "label", "human", "human_label", "winner", "preference", "preferred"
AUTHOR_COLUMNS = "model", "model_a", "model_b", "model_1", "model_2", "generator_1", "generator_2"
_LABELS: dict[str, Winner] = {
    **dict.fromkeys(("1", "1.0", "a", "first", "modela"), "first"),
    **dict.fromkeys(("2", "2.0", "b", "second", "modelb"), "second"),
    **dict.fromkeys(("tie", "draw", "equal", "tie(bothbad)"), "tie"),
}


@dataclass(frozen=True, slots=True)
class Pair:
    where: str
    question: str
    first: str = ""
    second: str = ""
    """Both answers are empty in a file of prompts, until a model gives them."""
    human: Winner | None = None


@dataclass(frozen=True)
class PairFile:
    pairs: list[Pair]
    sides: tuple[str, str] | None
    """What to call the two answers. None for a file of prompts."""
    authors: frozenset[str]
    """The models that the file says wrote the answers."""


def read_pairs(
    source: str | RowsInMemory,
    question_column: str | None = None,
    answers: tuple[str, str] | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
) -> PairFile:
    """The first row picks any column that is not named, so an empty cell in a later row is an error."""
    named = [name for name in (question_column, *(answers or ()), label_column) if name]
    expected = [*named, *QUESTION_COLUMNS, *(name for names in ANSWER_PAIRS for name in names), *LABEL_COLUMNS]
    tables = tables_to_test(source, ReadOptions(expected, encoding), {})
    records = [record for table in tables for record in table.records]
    if not records:
        raise UserError(f"{source} has no rows. It should hold prompts, or prompts with two answers each.")
    for name in named:
        if not any(record.column(name) for record in records):
            raise records[0].column_error(f'no column "{name}"', "Check the spelling.")
    if not (question := question_column or records[0].column(*QUESTION_COLUMNS)):
        raise records[0].column_error("no prompt column under a usual name", "Name it with --question-column.")
    answers = answers or _answer_columns(records)
    if label_column and not answers:
        raise records[0].column_error("no answers to label", "Name them with --first-column and --second-column.")
    pairs, layout = [], Layout(question_column)
    for record in records:
        if len(record.messages(question)) > 1:
            raise UserError(
                f'{record.where}: "{question}" is not a single user message, and the judge reads only one. '
                "Join the conversation into one text."
            )
        check_latex(record.where, record.get(question))
        prompt = question_text(record, layout, question)
        first, second = (record.text(name).strip() for name in answers) if answers else ("", "")
        human = _label(record, label_column, answers) if answers else None
        check_length(record.where, prompt, first, second)
        pairs.append(Pair(record.where, prompt, first, second, human))
    if not answers:
        return PairFile(pairs, None, frozenset())
    authors = (record.get(name) for record in records for name in AUTHOR_COLUMNS if name not in answers)
    return PairFile(pairs, _sides(answers), frozenset(each for each in authors if each and isinstance(each, str)))


def _sides(answers: tuple[str, str]) -> tuple[str, str]:
    return answers[0].removesuffix(".completion"), answers[1].removesuffix(".completion")


def _answer_columns(records: list[Record]) -> tuple[str, str] | None:
    """None for a file of prompts. One with half a pair, or with pairs only in later rows, counts as damaged."""
    for record in records:
        for names in ANSWER_PAIRS:
            if all(map(record.column, names)):
                return names
    for first, second in ANSWER_PAIRS:
        if first != "a" and (half := records[0].column(first, second)):
            fix = "Add the other, or name both with --first-column and --second-column."
            raise records[0].column_error(f'only one answer, "{half}"', fix)
    return None


def _label(record: Record, named: str | None, answers: tuple[str, str]) -> Winner | None:
    column = named or record.column(*LABEL_COLUMNS)
    if not column or not record.is_filled(column):
        return "second" if answers == ("rejected", "chosen") else None
    first, second = map(column_key, _sides(answers))
    meanings: dict[str, Winner] = {**_LABELS, first: "first", second: "second"}
    value = record.text(column).strip()
    if value.startswith("-") or column_key(value) not in meanings:
        raise UserError(
            f'{record.where}: "{column}" is {value[:40]!r}. Write 1 or A where {answers[0]} is better, '
            f"2 or B where {answers[1]} is, or tie. (0 is refused: files disagree on what it means.)"
        )
    return meanings[column_key(value)]
