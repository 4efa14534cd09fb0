"""What `--data` names, as train, validation and test problems.

`tables` opens a source and `readers` parse its files into records. `columns` makes a problem of each record, and
`splits` assigns the problems to splits. `overlap` finds test problems in other splits or in a corpus.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from rlvr.data.builtin import demo
from rlvr.data.builtin.reasoning_gym import LIBRARY, generated_splits, is_generated
from rlvr.data.chat import completion_in
from rlvr.data.columns import Entry, Layout, read_entries
from rlvr.data.golds import check_decimal_marks, settle_golds
from rlvr.data.readers import format_of
from rlvr.data.readers.folders import visible_files
from rlvr.data.readers.text import ReadOptions
from rlvr.data.records import Record, check_length, with_native_values
from rlvr.data.splits import by_marks, by_role, hold_out_test, hold_out_validation
from rlvr.data.tables import RecordTable, RowsInMemory, hub_tables, open_tables, tables_to_test
from rlvr.notices import UserError, note
from rlvr.settings.fields import label
from rlvr.types import Json, Problem, Rollout, Splits

HUB_NAMES = {"gsm8k": "openai/gsm8k:main", "math500": "HuggingFaceH4/MATH-500", "humaneval": "openai/openai_humaneval"}
DEMOS = "demo", "demo-unseen"
BUILT_IN = (*DEMOS, *HUB_NAMES)
VALIDATION_SIZE = 200
_DEFAULT_LAYOUT = Layout()
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#{2,})")

Source = str | RowsInMemory


class Mix(tuple[Source, ...]):
    """Several sources. Each is split alone, so mixing never moves a problem between train and test."""

    def __str__(self) -> str:
        return label(self)


def load_splits(
    source: Source | Mix,
    layout: Layout = _DEFAULT_LAYOUT,
    validation_size: int = VALIDATION_SIZE,
    trained: bool = False,
) -> Splits:
    """Problems to train, validate and test on. A lone test split is refused, unless a run has `trained` on it."""
    if isinstance(source, Mix):
        share = math.ceil(validation_size / len(source))
        return _load_mix(source, layout, lambda each, own: load_splits(each, own, share, trained))
    if source == "demo-unseen":
        raise UserError("demo-unseen holds only test problems. Train on --data demo, and evaluate on this.")
    splits = _own_splits(source, layout, to_train=not trained)
    if not (splits.train and splits.test):
        train, test = hold_out_test(splits.train or splits.test, str(source))
        note(f"{source} has one split: {len(test):,} of {len(train) + len(test):,} problems go to test.")
        splits = replace(splits, train=train, test=test)
    return _with_validation(splits, validation_size)


def load_test(source: Source | Mix, layout: Layout = _DEFAULT_LAYOUT, trained: Collection[str] = ()) -> Splits:
    """Problems for evaluating a run on other data. A lone file or split is all test, unless it was `trained` on."""
    if isinstance(source, Mix):
        return _load_mix(source, layout, lambda each, own: load_test(each, own, trained))
    if str(source) in trained:
        return load_splits(source, layout, trained=True)
    splits = _own_splits(source, layout)
    if not splits.test:
        return replace(splits, train=(), test=splits.train)
    return _with_validation(splits, VALIDATION_SIZE)


def load_graded(source: Source, layout: Layout) -> tuple[Splits, list[Rollout]]:
    """Every row of a file, in order, as the test split, and the completion that each row holds."""
    entries = _read_tables(tables_to_test(source, ReadOptions(layout.columns, layout.encoding), {}), layout)
    splits = _as_splits({"test": entries}, layout)
    rows = zip(entries, splits.test, strict=True)
    return splits, [completion_in(entry.record, str(layout.completion_column), problem) for entry, problem in rows]


def load_questions(source: Source, layout: Layout, trained_column: str | None) -> tuple[list[Json], dict[int, Problem]]:
    """Every row as it is written, and by its position the problem of each row that `to_problem` does not leave out.

    The rows need no gold answers. Their question may stand in the `trained_column`, as it did in training.
    """
    layout = replace(layout, needs_gold=False)
    options = ReadOptions([*layout.columns, *filter(None, [trained_column])], layout.encoding)
    rows: list[Json] = []
    records: list[Record] = []
    for table in chain.from_iterable(open_tables(source, options, {}).values()):
        records += table.records
        if table.path and format_of(table.path) == "parquet":  # a record holds dates and bytes only as text
            rows += import_module("pyarrow.parquet").read_table(table.path).to_pylist()
        else:
            rows += (record.row for record in records[len(rows) :])
    if records and trained_column and records[0].column(trained_column) and not layout.question_column:
        layout = replace(layout, question_column=trained_column)
    positions = {record.where: at for at, record in enumerate(records)}
    entries = _read_tables([RecordTable(str(source), iter(records))], layout)
    return rows, {positions[entry.record.where]: entry.problem for entry in entries}


def local_files(source: object, problems: Sequence[Problem] | None = None) -> list[Path]:
    """The file that a source names. For a folder, the files that hold these `problems`, or else all of its files."""
    if not isinstance(source, str | Path) or source in BUILT_IN:
        return []
    name = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on a name that cannot be a path)
    found = [each for each in (name, name.rpartition(":")[0]) if os.path.exists(each)]  # noqa: PTH110
    if not found:
        return []
    path = Path(found[0]).resolve()
    files = visible_files(path) if path.is_dir() else [path]
    if path.is_dir() and problems is not None:
        places = {problem.origin.where.rpartition(", ")[0] for problem in problems}
        files = [file for file in files if any(place.startswith(str(file)) for place in places)]
    return [file for file in files if file.is_file()]


def set_names(sources: Sequence[object]) -> list[str]:
    """The last part of each source's name, unless two of those are the same."""
    names = [Path(str(source)).name for source in sources]
    return names if len(set(names)) == len(names) else list(map(str, sources))


def _load_mix(mix: Mix, layout: Layout, load: Callable[[Source, Layout], Splits]) -> Splits:
    names = set_names(mix)
    if len(set(names)) < len(names):
        raise UserError(f"--data names one source twice: {mix}. Give each once.")
    sets = {name: load(source, layout.by_set.get(name, layout)) for name, source in zip(names, mix, strict=True)}
    kind: Any = "code" if all(splits.kind == "code" for splits in sets.values()) else "answer"

    def interleaved(split: str) -> tuple[Problem, ...]:
        """The sources take turns, so that the first N problems come from all of them."""
        labelled = []
        for name, splits in sets.items():
            marks: Any = {"source": name, "is_code": splits.kind != kind}
            labelled.append([replace(each, origin=each.origin._replace(**marks)) for each in getattr(splits, split)])
        return tuple(problem for turn in zip_longest(*labelled) for problem in turn if problem)

    return Splits(interleaved("train"), interleaved("validation"), interleaved("test"), kind)


def _with_validation(splits: Splits, size: int) -> Splits:
    if splits.validation:
        return replace(splits, validation=splits.validation[:size])
    train, validation = hold_out_validation(splits.train, size)
    return replace(splits, train=train, validation=validation)


def _own_splits(source: Source, layout: Layout, to_train: bool = False) -> Splits:
    """The splits that the source itself has. A lone split is returned as train, unless it is a test split."""
    if is_generated(source):
        return generated_splits(str(source), layout)
    if source in DEMOS:
        splits = demo.demo_splits() if source == "demo" else Splits((), (), demo.unseen_phrasings())
        if not (layout.template or layout.to_problem or layout.opening):
            return splits
        rows = {name: [each.row for each in getattr(splits, name)] for name in ("train", "validation", "test")}
        source = RowsInMemory({name: each for name, each in rows.items() if each}, str(source))
    if isinstance(source, str) and source in HUB_NAMES:  # A built-in name outranks a folder.
        tables = hub_tables(HUB_NAMES[source])
    else:
        tables = open_tables(source, ReadOptions(layout.columns, layout.encoding), HUB_NAMES, *DEMOS, f"{LIBRARY}:TASK")
    entries = {split: _read_tables(files, layout) for split, files in by_role(tables, str(source)).items()}
    return _as_splits(by_marks(entries, str(source), layout.template_columns, to_train), layout)


def _read_tables(tables: list[RecordTable], layout: Layout) -> list[Entry]:
    entries = []
    for table in tables:
        records = list(table.records)
        is_spreadsheet = bool(records) and records[0].separator is not None
        found = read_entries(with_native_values(records) if is_spreadsheet else records, layout)
        if not found:
            raise UserError(f"{table.name} has no problems. It needs rows with a question and an answer column.")
        if is_spreadsheet:
            _check_spreadsheet([entry.problem for entry in found], last_row=records[-1].where)
        entries += found
    for problem, _, record in entries:
        check_length(record.where, problem.solution, *(turn["content"] for turn in problem.messages))
    return entries


def _check_spreadsheet(problems: list[Problem], last_row: str) -> None:
    """Refuse what only a spreadsheet writes: an error in place of a value, or a row of totals under the table."""
    for problem in problems:
        if error := _SPREADSHEET_ERROR.fullmatch(problem.question) or _SPREADSHEET_ERROR.fullmatch(problem.answer):
            raise UserError(
                f"{problem.origin.where} holds the spreadsheet error {error[0]}. Correct it, or delete the row. "
                "If that text is meant, save the file as JSON Lines."
            )
    last = problems[-1]
    if last.origin.where == last_row and last.question.casefold().rstrip(":") in ("total", "grand total", "sum"):
        fix = "Delete it, or move it up if it is a problem."
        raise UserError(f'{last_row} is a "{last.question}" row at the end of the table. {fix}')


def _as_splits(splits: dict[str, list[Entry]], layout: Layout) -> Splits:
    """Settle the gold answers over all splits together, since one answer can show how to read the others."""
    entries = list(chain.from_iterable(splits.values()))
    first, problems = entries[0], [entry.problem for entry in entries]
    if other := next((entry for entry in entries if entry.kind != first.kind), None):
        raise UserError(f"{first.record.where} and {other.record.where} mix code tasks with questions. Keep one kind.")
    if first.kind == "answer":
        problems = settle_golds(problems, layout.decimal, layout.numeric)
        if layout.numeric and not layout.decimal and not any(each.origin.comma_gold for each in problems):
            for separator in sorted({each.record.separator for each in entries if each.record.separator is not None}):
                check_decimal_marks([each.problem for each in entries if each.record.separator == separator], separator)
    remaining = iter(problems)
    found = {split: tuple(islice(remaining, len(rows))) for split, rows in splits.items()}
    return Splits(found.get("train", ()), found.get("validation", ()), found.get("test", ()), first.kind)
