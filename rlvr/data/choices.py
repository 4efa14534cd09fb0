"""Multiple-choice questions: MMLU's headerless CSV files and folders, the hub's layout, or rows with options."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice, product
from pathlib import Path
from string import ascii_uppercase

from rlvr.data.csv_records import csv_rows
from rlvr.data.folders import split_files
from rlvr.data.formats import format_of, read_records
from rlvr.data.hub import hub_records, hub_splits, is_hub_id
from rlvr.data.record import Record, column_key
from rlvr.errors import UserError

HUB_NAMES = {"mmlu": "cais/mmlu:all"}
_QUESTION, _OPTIONS, _ANSWER = (
    ("question", "prompt"),
    ("choices", "options"),
    ("answer", "label", "gold", "answerKey"),
)
_MMLU_FILE = re.compile(r"(?P<subject>.+)_(test|dev|val)\.csv", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Question:
    where: str
    subject: str
    text: str
    options: tuple[str, ...]
    gold: int


def letters(n: int) -> list[str]:
    """A to Z, then AA, AB and so on."""
    return list(islice(("".join(word) for size in count(1) for word in product(ascii_uppercase, repeat=size)), n))


def load_questions(source: str, split: str) -> list[Question]:
    """The `test` questions, or the `dev` ones, of which there may be none."""
    path = Path(source)
    if path.is_file():
        twin = path.name.replace("test", "dev")
        nearby = [
            file for file in (path.resolve().parent.parent / "dev" / twin, path.with_name(twin)) if file.is_file()
        ]
        files = [path] if split == "test" else nearby[:1] if twin != path.name else []
    elif path.is_dir():
        files = _folder_files(path, split)
    elif is_hub_id(name := HUB_NAMES.get(source, source)):
        id, _, config = name.partition(":")
        rows = (
            hub_records(id, config or None, split) if split == "test" or split in hub_splits(id, config or None) else ()
        )
        return [_from_record(record, "") for record in rows]
    else:
        raise UserError(f"{source}: no such file or folder. --data takes a path, a hub id, or mmlu.")
    return [question for file in files for question in _read(file)]


def _folder_files(folder: Path, split: str) -> list[Path]:
    if (folder / "all").is_dir():
        return split_files(folder, "all").get(split, [])
    if folder.resolve().name == "test" and split == "dev":
        return sorted(file for file in (folder.resolve().parent / "dev").glob("*") if format_of(file))
    splits = split_files(folder)
    return next(iter(splits.values())) if split == "test" and len(splits) == 1 else splits.get(split, [])


def _read(path: Path) -> list[Question]:
    named = _MMLU_FILE.fullmatch(path.name)
    subject = named["subject"] if named else ""
    if format_of(path) == "csv" and not _has_header(path):
        questions = [
            _question(row.where, subject, row.cells[0], row.cells[1:-1], row.cells[-1]) for row in csv_rows(path)
        ]
        if odd := next((item for item in questions if len(item.options) != len(questions[0].options)), None):
            raise UserError(
                f"{odd.where} has another number of cells than the first row. Add the missing ones or quote commas."
            )
    else:
        questions = [_from_record(record, subject) for record in read_records(path, [*_QUESTION, *_OPTIONS, *_ANSWER])]
    if not questions:
        raise UserError(f"{path} holds no questions. Fill it, or remove it.")
    return questions


def _has_header(path: Path) -> bool:
    rows: Iterator[set[str]] = ({column_key(cell) for cell in row.cells} for row in islice(csv_rows(path), 10))
    return any(keys.intersection(_QUESTION) and keys.intersection(map(column_key, _ANSWER)) for keys in rows)


def _from_record(record: Record, subject: str) -> Question:
    question, answer, listed = record.column(*_QUESTION), record.column(*_ANSWER), record.column(*_OPTIONS)
    options = record.get(listed) if listed else _lettered(record)
    labels = options.get("label", list(options)) if isinstance(options, dict) else []
    if isinstance(options, dict):
        options = options.get("text", list(options.values()))
    if not (question and answer and isinstance(options, list) and all(isinstance(option, str) for option in options)):
        raise UserError(f'{record.where} needs a "question", a list of "choices" (or columns A, B, …) and an "answer".')
    subject = record.get("subject") or record.get("category") or subject
    gold = record.text(answer)
    if gold in labels:  # they may count from 1, as some of ARC's do
        gold = str(labels.index(gold))
    return _question(record.where, str(subject), record.text(question), options, gold)


def _lettered(record: Record) -> list:
    """Columns A, B and so on, up to the last filled one."""
    cells = [record.get(letter) for letter in ascii_uppercase]
    filled = [cell for cell in cells if cell]
    if cells[: len(filled)] != filled:
        raise UserError(f"{record.where} skips an option, which would shift the later letters. Fill it in.")
    return filled


def _question(where: str, subject: str, text: str, options: Sequence[str], answer: str) -> Question:
    if not text.strip() or len(options) < 2:
        raise UserError(f"{where} needs a question, at least two options and the answer, in that order.")
    names, answer = letters(len(options)), answer.strip()
    # A number is an index from 0, as on the hub; failing that, the answer may be an option's own text.
    spellings = chain(enumerate(names), ((index, str(index)) for index in range(len(options))))
    gold = next((index for index, spelling in spellings if spelling == answer.upper()), None)
    if gold is None and (answer.isdigit() or list(options).count(answer) != 1):
        raise UserError(
            f"{where}: the answer {answer[:40]!r} names none of its {len(options)} options. "
            f"Write a letter from A to {names[-1]}, or an index from 0 to {len(options) - 1}."
        )
    return Question(where, subject, text, tuple(options), list(options).index(answer) if gold is None else gold)
