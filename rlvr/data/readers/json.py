"""JSON and JSON Lines. One reader serves both, since each is often saved under the other's name."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rlvr.data.readers.text import ReadOptions, check_size, choose_tables, open_text
from rlvr.data.records import NumberText, Record, count_known
from rlvr.data.splits import splits_named
from rlvr.notices import UserError

_MOST_LEVELS = 50
_NOT_SPACE = re.compile(r"\S")


def json_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    with open_text(path, options.encoding) as file:
        values = _values(_without_comments(file), path)
        first = list(islice(values, 2))
        if len(first) == 1 and isinstance(first[0][1], dict):
            yield from _rows_of_object(first[0][1], path, options)
            return
        if options.part:
            raise UserError(f'{path} is not one object, so it has no list "{options.part}". Pass the file alone.')
        for where, value in chain(first, values):
            if isinstance(value, list):
                yield from _items(value, str(path) if len(first) == 1 else where)
            else:
                yield _record(where, value)


def _without_comments(lines: Iterable[str]) -> Iterator[str]:
    """A comment line or a Markdown fence becomes an empty line. No line of valid JSON starts as they do."""
    for line in lines:
        line = line.lstrip("\ufeff")  # Files that were joined keep their byte-order marks.
        yield "\n" if line.lstrip().startswith(("//", "#", "```")) else line


def _values(lines: Iterator[str], path: Path) -> Iterator[tuple[str, Any]]:
    """Each value with its place. The file is streamed for as long as each line is a whole value."""
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            value = _DECODER.decode(line)
        except (ValueError, KeyError, RecursionError):
            check_size(path)
            yield from _multiline_values(line + "".join(lines), path, number)
            return
        yield f"{path}, line {number}", value


def _multiline_values(text: str, path: Path, line: int) -> Iterator[tuple[str, Any]]:
    """The values of a text that starts on `line`. `json.dump` writes several with nothing between them."""
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        where = f"{path}, line {line}"
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(where) from None
        except KeyError as error:
            raise UserError(f"{where} starts a value that has the key {error} twice. Keep one.") from None
        except json.JSONDecodeError as error:
            line += text.count("\n", start, error.pos)
            fix = "Correct it, and write each backslash of LaTeX twice."
            raise UserError(f"{path}, line {line} is not valid JSON: {error.msg.removesuffix(' at')}. {fix}") from None
        yield where, value


def _rows_of_object(document: dict[str, Any], path: Path, options: ReadOptions) -> Iterator[Record]:
    """A file that is one object may hold lists of rows, columns, rows keyed by id, or a single row."""
    lists = [name for name, rows in document.items() if isinstance(rows, list) and rows and all(map(_is_row, rows))]
    known = {name: count_known(document[name][0], options.expected) for name in lists}
    if options.part or len(splits_named(lists)) > 1 or _rows_are_in_a_list(document, known, path, options.expected):
        for name, split in choose_tables(path, "list", lists, known, options.part).items():
            yield from _items(document[name], f"{path}, {name}", split)
    elif rows := _by_column_or_id(document):
        yield from _items(rows, str(path))
    else:
        yield _record(f"{path}, line 1", document)


def _is_row(value: Any) -> bool:
    """Any object but a turn of a chat."""
    return isinstance(value, dict) and not ({"role", "content"} <= value.keys() or {"from", "value"} <= value.keys())


def _rows_are_in_a_list(document: dict[str, Any], known: dict[str, int], path: Path, expected: Collection[str]) -> bool:
    """Whether one of the object's lists has more of the `expected` columns than the object itself."""
    own = count_known(document.keys() - known.keys(), expected)
    if not known or (own and ".jsonl" in path.suffixes):
        return False
    if len(known) > 1 and not expected:  # A corpus is searched in all of its lists.
        return False
    best = max(known, key=known.__getitem__)
    if 0 < own == known[best]:
        raise UserError(
            f'{path} is one object, and it is not clear where its rows are. Name their list, as in "{path}:{best}". '
            "If the object is itself the only row, put [ and ] around it."
        )
    return own <= known[best]


def _by_column_or_id(document: dict[str, Any]) -> list[Any]:
    """The rows of an object of columns, as pandas and `datasets` write it, or of rows keyed by id."""
    members = list(document.values())
    if members and all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        if all(key.isdigit() for key in members[0]):
            return [{name: column[key] for name, column in document.items()} for key in members[0]]
        return members
    if all(isinstance(member, list) and len(member) == len(members[0]) for member in members):
        rows = list(zip(*members, strict=True))
        if not any(isinstance(cell, dict) and not _is_row(cell) for row in rows for cell in row):
            return [dict(zip(document, row, strict=True)) for row in rows]
    return []


def _items(rows: list[Any], where: str, split: str = "") -> Iterator[Record]:
    return (_record(f"{where}, item {number}", row, split) for number, row in enumerate(rows, 1))


def _record(where: str, value: Any, split: str = "") -> Record:
    if type(value) is str:
        return Record(where, {"text": value}, split=split)
    if not isinstance(value, dict):
        raise UserError(f'{where} is not an object. Write each row as {{"name": value, ...}}.')
    level: list[Any] = [value]
    for _ in range(_MOST_LEVELS):
        members = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return Record(where, value, split=split)
    raise _too_deep(where)


def _too_deep(where: str) -> UserError:
    return UserError(f"{where} is nested deeper than the limit of {_MOST_LEVELS} levels. Flatten it.")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


_DECODER = json.JSONDecoder(
    parse_int=NumberText,
    parse_float=NumberText,
    parse_constant=lambda name: None if name == "NaN" else NumberText(name),  # pandas writes a gap as NaN
    object_pairs_hook=_without_repeated_keys,
)
