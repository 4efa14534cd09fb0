"""Which split a problem belongs to: by the name of its file, by a column of its row, or by a hash of its question.

The hash depends on neither the order of the rows nor a seed, so no edit can move a test problem into training.
"""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rlvr.data.columns import Entry
from rlvr.data.records import as_field, column_key
from rlvr.notices import UserError, note
from rlvr.types import Problem

T = TypeVar("T")
Problems = tuple[Problem, ...]

TEST_SHARE = 0.2
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
    "dev": "dev",
}
_OTHER_TEST_NAMES = "evaluation", "holdout", "heldout", "publictest", "privatetest"
_TYPOGRAPHY = re.compile(r"""[\s"'‘’“”„]+""")
_SPLIT_COLUMN = re.compile(r"(.*\.)?((data|dataset)?split(name)?)|partition|subset|set")
_FLAG_COLUMN = re.compile(r"(?:.*\.)?(?P<prefix>isin|is|in|for)?(?P<split>.+?)(?:split)?")
_FLAGS = dict.fromkeys(("true", "1", "1.0", "yes", "y"), True) | dict.fromkeys(("false", "0", "0.0", "no", "n"), False)
_HELD_OUT = "not train"
"""The mark of a row that is kept from training, where the column does not say whether for validation or for test."""
_IF_NOT_MARKS = "If the column means something else, delete it or change its values, in the data or with --to-problem."


def splits_named(names: Iterable[str]) -> dict[str, str]:
    """The split that each sheet, key or label stands for, if any. Next to "test", "eval" means validation."""
    words = {name: re.sub(r"[\W_]", "", name.lower()).removesuffix("set").removesuffix("data") for name in names}
    meanings = SPLIT_NAMES | dict.fromkeys(_OTHER_TEST_NAMES, "test")
    if {"test", "testing"}.intersection(words.values()):
        meanings |= dict.fromkeys(("eval", "evaluation"), "validation")
    return {name: meanings[word] for name, word in words.items() if word in meanings}


def lone_split(name: str) -> str:
    """The role of a source's only file or split. Anything but a test split may be trained on."""
    return "test" if _split_within(name) == "test" else "train"


def by_role(splits: dict[str, T], source: str) -> dict[str, T]:
    """Pick the source's splits that serve as train, validation and test."""
    if len(splits) == 1:
        return {lone_split(name): rows for name, rows in splits.items()}
    roles: dict[str, T] = {name: splits[name] for name in ("train", "test") if name in splits}
    held_out = next((name for name in ("validation", "valid", "val", "dev") if name in splits), None)
    if held_out and "test" in roles:
        roles["validation"] = splits[held_out]
    elif held_out:
        note(f"{source} has no test split, so its {held_out} split serves as one.")
        roles["test"] = splits[held_out]
    elif "test" not in roles:
        raise UserError(
            f"{source} has the splits {', '.join(splits)}, and none is named test or validation. "
            "Name the ones you want train and test, as in a folder with train.* and test.*."
        )
    return roles


def by_marks(splits: dict[str, list[Entry]], source: str, used: list[str], to_train: bool) -> dict[str, list[Entry]]:
    """Apply the columns that mark each row's split. The columns `used` in the question hold no marks."""
    if len(splits) > 1:
        marked = {name: _without_test_rows(entries, name, source, used) for name, entries in splits.items()}
    else:
        marked = _group_by_marks(next(iter(splits.values())), source, used)
        if marked.keys() <= {"validation"}:
            marked = splits
        elif "test" not in marked:
            marked = by_role(marked, source)
    if to_train and not marked.get("train"):
        raise UserError(
            f"{source} has no train split, by its name or by a column of marks, and test problems are never trained "
            "on. Train on other data, and pass this as --data to `rlvr eval`. If it is not meant as a test set, save "
            "its rows with no marks under a name such as problems.jsonl, which is then split."
        )
    return marked


def hold_out_test(problems: Sequence[Problem], source: str) -> tuple[Problems, Problems]:
    """Return train and test. A problem's side depends only on its own question."""
    train, test = _partition(problems, [_hash(problem, b"test") < TEST_SHARE for problem in problems])
    if not train or not test:
        raise UserError(
            f"{source} has too few different questions to split: {len(train)} fell to train and {len(test)} "
            "to test. Rows that differ only in a system turn or another column count as one. Add problems, or "
            "pass a folder that holds train.* and test.* files."
        )
    return train, test


def hold_out_validation(problems: Sequence[Problem], size: int) -> tuple[Problems, Problems]:
    """Return train and validation, which has at most `size` problems and a tenth of all. Duplicates stay together."""
    room = min(size, max(1, len(problems) // 10), len(problems) - 1)
    hashes = [_hash(problem, b"validation") for problem in problems]
    chosen = set()
    for value, copies in sorted(Counter(hashes).items()):
        if copies <= room:
            chosen.add(value)
            room -= copies
    return _partition(problems, [value in chosen for value in hashes])


def _partition(problems: Sequence[Problem], held_out: list[bool]) -> tuple[Problems, Problems]:
    pairs = list(zip(problems, held_out, strict=True))
    return tuple(each for each, held in pairs if not held), tuple(each for each, held in pairs if held)


def _hash(problem: Problem, purpose: bytes) -> float:
    """A number in [0, 1) that ignores the question's case, spacing, typography and closing punctuation."""
    question = _TYPOGRAPHY.sub("", unicodedata.normalize("NFKC", problem.wording).casefold())
    question = re.sub("[–—−]", "-", question).rstrip(".?!。")
    hashed = hashlib.blake2b(question.encode(errors="replace"), digest_size=6, person=purpose)
    return int.from_bytes(hashed.digest()) / 2**48


def _split_within(name: str) -> str:
    """The split that one word of a longer name stands for, as in "gsm8k_test.csv". Empty unless there is just one."""
    splits = set(splits_named(re.findall("[a-z]+", name.lower())).values())
    return splits.pop() if len(splits) == 1 else ""


def _group_by_marks(entries: list[Entry], source: str, used: list[str]) -> dict[str, list[Entry]]:
    """Divide the rows of a source that has one split. The result is empty if no column holds a row out."""
    if not (columns := _mark_columns(entries, used, every_row=True)):
        return {}
    names = " and ".join(f'"{name}"' for name in columns)
    splits = defaultdict(list)
    for at, entry in enumerate(entries):
        marks = {column[at] for column in columns.values() if column[at]} or {"train"}
        if _HELD_OUT in marks and "validation" not in marks:
            marks.add("test")
        marks.discard(_HELD_OUT)
        if len(marks) > 1:
            raise UserError(
                f"{entry.record.where}: the columns {names} mark it both {' and '.join(sorted(marks))}. "
                "Delete the column that should not decide the splits, in the data or with --to-problem."
            )
        splits[marks.pop()].append(entry)
    note(f"{source}: {names} marks {', '.join(f'{len(rows):,} {split}' for split, rows in splits.items())}.")
    return splits


def _without_test_rows(entries: list[Entry], split: str, source: str, used: list[str]) -> list[Entry]:
    """Drop the train or validation rows that a column marks test, in a source that has its own test split."""
    if split == "test":
        return entries
    barred = ("test", _HELD_OUT) if split == "train" else ("test",)
    left_out: set[int] = set()
    for name, marks in _mark_columns(entries, used, every_row=False).items():
        if rows := {at for at, mark in enumerate(marks) if mark in barred}:
            note(f'{source}: "{name}" marks {len(rows):,} rows of the {split} split as test, so they are left out.')
            left_out |= rows
    return [entry for at, entry in enumerate(entries) if at not in left_out]


def _mark_columns(entries: list[Entry], used: list[str], every_row: bool) -> dict[str, list[str]]:
    """For each column that holds some row out of training, the mark of every row, or "" where a row has none."""
    skipped = {column_key(name) for name in (*used, entries[0].problem.origin.gold_column) if name}
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for at, entry in enumerate(entries):
        for name, label in _labels(entry.problem.row, skipped):
            columns[name][at] = label
    texts = [(entry.problem.question, entry.problem.answer) for entry in entries]
    found = {}
    for name, labels in columns.items():
        meanings = _flag_meanings(name, labels.values())
        copies_problem = all(labels.get(at) in pair for at, pair in enumerate(texts))
        if not (meanings or copies_problem):
            meanings = _label_meanings(name, labels.values())
        if not meanings:
            continue
        marks = []
        for at, entry in enumerate(entries):
            label = labels.get(at, "")
            if every_row and label not in meanings:
                raise UserError(
                    f'{entry.record.where}: "{name}" is {repr(label[:40]) if label else "empty"}, which names no '
                    f"split, though the column marks other rows. Mark every row in one way. {_IF_NOT_MARKS}"
                )
            marks.append(meanings.get(label, ""))
        if set(marks) - {"train", ""}:
            found[name] = marks
    return found


def _labels(row: Mapping[str, Any], skipped: Collection[str], prefix: str = "") -> Iterator[tuple[str, str]]:
    """The name and text of each filled cell that holds a single value, at any depth."""
    for key, value in row.items():
        name = f"{prefix}{key}"
        if column_key(name) in skipped or isinstance(value, list):
            continue
        if isinstance(value, Mapping):
            yield from _labels(value, skipped, f"{name}.")
        elif isinstance(cell := as_field(value), str | bool) and str(cell).strip():
            yield name, str(cell).strip()


def _flag_meanings(column: str, labels: Collection[str]) -> dict[str, str]:
    """The mark that each label gives in a boolean column such as `is_test`, where an empty cell is false."""
    named = _FLAG_COLUMN.fullmatch(column_key(column))
    if not named or named["split"] == "valid":  # `is_valid` usually says that a row is correct.
        return {}
    if not (split := splits_named([named["split"]]).get(named["split"])):
        return {}
    flags = {label: _FLAGS[label.lower()] for label in set(labels) if label.lower() in _FLAGS}
    # With no prefix, a column named `test` may hold code, and one named `eval` a verdict.
    if not named["prefix"] and (flags.keys() != set(labels) or "eval" in named["split"]):
        return {}
    if_true = split.replace("dev", "validation")
    if_false = _HELD_OUT if split == "train" else ""
    return {label: if_true if flag else if_false for label, flag in (flags | {"": False}).items()}


def _label_meanings(column: str, labels: Collection[str]) -> dict[str, str]:
    """The mark that each label gives. The result is empty where "test" or "train" is one category among others."""
    distinct = set(labels)
    named = splits_named(label for label in distinct if len(label) < 40)
    if named.keys() != distinct and all(" " not in label and _split_within(label) for label in distinct):
        within = {label: _split_within(label) for label in distinct}  # such as gsm8k_train and gsm8k_test
        named = within if {"train", "test"} <= set(within.values()) else named
    splits = set(named.values())
    only_marks = named.keys() == distinct and "test" in splits
    half_are_marks = 2 * len(named) >= len(distinct) or 2 * sum(label in named for label in labels) >= len(labels)
    if not (only_marks or (len(splits) > 1 and half_are_marks) or _SPLIT_COLUMN.fullmatch(column_key(column))):
        return {}
    return {
        label: _HELD_OUT if split == "test" and "eval" in label.lower() else split.replace("dev", "validation")
        for label, split in named.items()
    }
