"""What `--data` names, as splits of problems."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from rlvr.console import note
from rlvr.data.columns import Entry, Layout, read_entries
from rlvr.data.decimals import with_decimal_points
from rlvr.data.folders import split_files
from rlvr.data.formats import read_records
from rlvr.data.hub import hub_records, hub_splits, is_hub_id
from rlvr.data.record import Record
from rlvr.data.splitting import hold_out_test, hold_out_validation
from rlvr.errors import UserError
from rlvr.types import Problem, Splits

HUB_NAMES = {
    "gsm8k": "openai/gsm8k:main",
    "math500": "HuggingFaceH4/MATH-500",
    "humaneval": "openai/openai_humaneval",
}
VALIDATION_SIZE = 200
_USUAL_LAYOUT = Layout()

Parts = dict[str, list[tuple[str, Iterator[Record]]]]
"""For each split, the name and the unread rows of each of its files."""


def load_splits(source: str, layout: Layout = _USUAL_LAYOUT, *, validation_size: int = VALIDATION_SIZE) -> Splits:
    """Problems to train on, to validate on and to test on."""
    if source == "demo-unseen":
        raise UserError("demo-unseen holds only test problems. Train on --data demo, and evaluate on this.")
    splits = _read(source, layout)
    if not (splits.train and splits.test):
        if splits.validation and splits.test:
            raise UserError(f"{source} has no train split. Add one, or pass one file to have it split.")
        train, test = hold_out_test(splits.train or splits.test, source)
        note(f"{source} has one split: {len(test):,} of {len(train) + len(test):,} problems go to test.")
        splits = replace(splits, train=train, test=test)
    return _with_validation(splits, validation_size)


def load_test(source: str, layout: Layout = _USUAL_LAYOUT) -> Splits:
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


def _read(source: str, layout: Layout) -> Splits:
    """The splits that the source itself has. A lone one comes back as train."""
    if source in ("demo", "demo-unseen"):
        from rlvr.data import demo

        return demo.demo_splits() if source == "demo" else Splits((), (), demo.unseen_phrasings())
    entries = {
        split: [entry for name, records in files for entry in _entries(name, records, layout)]
        for split, files in _by_role(_parts(source, layout), source).items()
    }
    everything = list(chain.from_iterable(entries.values()))
    kind = everything[0].kind
    if other := next((entry for entry in everything if entry.kind != kind), None):
        raise UserError(f"{everything[0].where} and {other.where} mix code tasks with questions. Keep one kind.")
    answers = [entry.answer for entry in everything]
    if kind == "answer":
        answers = with_decimal_points(answers, [entry.where for entry in everything], layout.decimal)
    problems = (
        Problem(entry.question, str(answer), entry.solution) for entry, answer in zip(everything, answers, strict=True)
    )
    found = {split: tuple(islice(problems, len(rows))) for split, rows in entries.items()}
    return Splits(found.get("train", ()), found.get("validation", ()), found.get("test", ()), kind)


def _entries(name: str, records: Iterator[Record], layout: Layout) -> list[Entry]:
    if entries := list(read_entries(records, layout)):
        return entries
    raise UserError(f"{name} has no problems. It needs rows with a question and an answer, under those names.")


def _by_role(parts: Parts, source: str) -> Parts:
    if len(parts) == 1:
        return {"train": next(iter(parts.values()))}
    roles: Parts = {split: parts[split] for split in ("train", "test") if split in parts}
    if held_out := next((split for split in ("validation", "valid", "val", "dev") if split in parts), None):
        if "test" not in roles:
            note(f"{source} has no test split, so its {held_out} split serves as one.")
        roles["validation" if "test" in roles else "test"] = parts[held_out]
    if "test" not in roles:
        raise UserError(
            f"{source} has the splits {', '.join(parts)}, and none is named test or validation. "
            "Save the ones you want in a folder as train.* and test.*."
        )
    return roles


def _parts(source: str, layout: Layout) -> Parts:
    if source in HUB_NAMES:
        return _hub_parts(HUB_NAMES[source])
    # Unlike pathlib's, these functions take a name too long for the system, or an unknown ~user, calmly.
    local = os.path.expanduser(source)  # noqa: PTH111
    exists, is_folder = os.path.exists, os.path.isdir
    folder, _, config = (local, "", "") if is_folder(local) else local.rpartition(":")
    if exists(local) and not is_folder(local):
        files = {"train": [Path(local)]}
    elif is_folder(folder):
        files = split_files(Path(folder), config or None)
    elif is_hub_id(source):
        return _hub_parts(source)
    else:
        raise UserError(
            f"{source}: no such file or folder. --data takes a path, a hub id such as owner/name, "
            f"or one of: demo, demo-unseen, {', '.join(HUB_NAMES)}."
        )
    return {
        split: [(str(path), read_records(path, layout.columns)) for path in paths] for split, paths in files.items()
    }


def _hub_parts(name: str) -> Parts:
    id, _, subset = name.partition(":")
    config = subset or None
    return {split: [(f"{id}, {split}", hub_records(id, config, split))] for split in hub_splits(id, config)}
