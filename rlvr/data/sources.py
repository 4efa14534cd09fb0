"""What `--data` names, as splits of problems."""

from dataclasses import replace
from itertools import chain, islice

from rlvr.console import note
from rlvr.data import demo
from rlvr.data.columns import Entry, Layout, read_entries
from rlvr.data.decimals import with_decimal_points
from rlvr.data.resolve import Table, Tables, hub_tables, resolve
from rlvr.data.rows import Rows
from rlvr.data.splitting import hold_out_test, hold_out_validation
from rlvr.errors import UserError
from rlvr.types import Splits

HUB_NAMES = {
    "gsm8k": "openai/gsm8k:main",
    "math500": "HuggingFaceH4/MATH-500",
    "humaneval": "openai/openai_humaneval",
}
_DEMOS = "demo", "demo-unseen"
BUILT_IN = (*_DEMOS, *HUB_NAMES)
VALIDATION_SIZE = 200
_USUAL_LAYOUT = Layout()


def load_splits(
    source: str | Rows, layout: Layout = _USUAL_LAYOUT, *, validation_size: int = VALIDATION_SIZE
) -> Splits:
    """Problems to train on, to validate on and to test on."""
    if source == "demo-unseen":
        raise UserError("demo-unseen holds only test problems. Train on --data demo, and evaluate on this.")
    splits = _read(source, layout)
    if not (splits.train and splits.test):
        if splits.validation and splits.test:
            raise UserError(f"{source} has no train split. Add one, or pass one file to have it split.")
        train, test = hold_out_test(splits.train or splits.test, str(source))
        note(f"{source} has one split: {len(test):,} of {len(train) + len(test):,} problems go to test.")
        splits = replace(splits, train=train, test=test)
    return _with_validation(splits, validation_size)


def load_test(source: str | Rows, layout: Layout = _USUAL_LAYOUT) -> Splits:
    """Problems for evaluating a run that trained on something else: a lone file or split is all test."""
    splits = _read(source, layout)
    if not splits.test:
        return replace(splits, train=(), test=splits.train)
    return _with_validation(splits, VALIDATION_SIZE)


def _with_validation(splits: Splits, size: int) -> Splits:
    if splits.validation:
        return replace(splits, validation=splits.validation[:size])
    train, validation = hold_out_validation(splits.train, size)
    return replace(splits, train=train, validation=validation)


def _read(source: str | Rows, layout: Layout) -> Splits:
    """The splits that the source itself has. A lone one comes back as train."""
    if source == "demo":
        return demo.demo_splits()
    if source == "demo-unseen":
        return Splits((), (), demo.unseen_phrasings())
    if isinstance(source, str) and source in HUB_NAMES:  # A built-in name outranks a folder.
        splits = hub_tables(HUB_NAMES[source])
    else:
        splits = resolve(source, layout.columns, HUB_NAMES, _DEMOS)
    entries = {
        split: [entry for table in tables for entry in _entries(table, layout)]
        for split, tables in _by_role(splits, source).items()
    }
    everything = list(chain.from_iterable(entries.values()))
    kind = everything[0].kind
    if other := next((entry for entry in everything if entry.kind != kind), None):
        raise UserError(f"{everything[0].where} and {other.where} mix code tasks with questions. Keep one kind.")
    answers = [entry.problem.answer for entry in everything]
    if kind == "answer":
        answers = with_decimal_points(answers, [entry.where for entry in everything], layout.decimal)
    problems = (replace(entry.problem, answer=str(answer)) for entry, answer in zip(everything, answers, strict=True))
    found = {split: tuple(islice(problems, len(rows))) for split, rows in entries.items()}
    return Splits(found.get("train", ()), found.get("validation", ()), found.get("test", ()), kind)


def _entries(table: Table, layout: Layout) -> list[Entry]:
    if entries := list(read_entries(table.records, layout)):
        return entries
    raise UserError(f"{table.name} has no problems. It needs rows with a question and an answer, under those names.")


def _by_role(tables: Tables, source: str | Rows) -> Tables:
    if len(tables) == 1:
        return {"train": next(iter(tables.values()))}
    roles: Tables = {split: tables[split] for split in ("train", "test") if split in tables}
    if held_out := next((split for split in ("validation", "valid", "val", "dev") if split in tables), None):
        if "test" not in roles:
            note(f"{source} has no test split, so its {held_out} split serves as one.")
        roles["validation" if "test" in roles else "test"] = tables[held_out]
    if "test" not in roles:
        raise UserError(
            f"{source} has the splits {', '.join(tables)}, and none is named test or validation. "
            "Name the ones you want train and test, as in a folder with train.* and test.*."
        )
    return roles
