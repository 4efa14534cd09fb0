"""Choosing test problems: dropping repeats, grouping related problems into clusters, and sampling a file evenly."""

import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from rlvr.data.golds import as_json
from rlvr.data.records import Record, as_field
from rlvr.files import digest
from rlvr.types import Problem

T = TypeVar("T")


def distinct(problems: Sequence[Problem], by_gold: bool) -> list[Problem]:
    """Drop repeats. Unless the verifier goes `by_gold` alone, rows that differ in any column are not repeats."""
    first: dict[Hashable, Problem] = {}
    for each in problems:
        first.setdefault((each.origin.source, _prompt_key(each), each.answer, "" if by_gold else repr(each.row)), each)
    return list(first.values())


def clusters_of(problems: Sequence[Problem], column: str | None) -> dict[int, str]:
    """The cluster of each problem that shares its prompt, or its value in `column`, with another, by position."""
    if not column and len({" ".join(each.question.split()) for each in problems}) == len(problems):
        return {}
    by_prompt: dict[str, str] = {}
    names = []
    for problem in problems:
        name = key = _prompt_key(problem)
        if column:
            record = Record.of(problem)
            name = record.text(record.require(column, "Name one of those with --cluster-column, or leave it out."))
        names.append(by_prompt.setdefault(key, name.strip()))
    sizes = Counter(names)
    return {index: name for index, name in enumerate(names) if sizes[name] > 1}


def has_column(problems: Sequence[Problem], column: str) -> bool:
    return any(Record.of(problem).column(column) for problem in problems)


def values_in(rows: Sequence[Mapping[str, Any]], column: str, flag: str) -> list[str]:
    """Each row's value in the column that `flag` names, as text. A row without one gives the empty text."""
    records = [Record("The data", as_field(row)) for row in rows]
    if not any(record.column(column) for record in records):
        fix = f"Give {flag} one of those." if any(rows) else "An old result saved none, so run `rlvr eval` again."
        raise records[0].column_error(f'no column "{column}"', fix)
    cells = ("" if (cell := record.get(column)) is None else cell for record in records)
    return [one.strip() if isinstance(one, str) else as_json(one) for one in cells]


def spread(items: Sequence[T], n: int) -> list[T]:
    """Reorder `items` so that the first `n`, and each `n` after them, take one item from each of `n` equal stretches.

    The draw within a stretch is random but seeded. A fixed stride could pick only one kind from a periodic file.
    """
    if not 0 < n < len(items):
        return list(items)
    rng = random.Random(0)
    edges = [len(items) * at // n for at in range(n + 1)]
    turns = [turn for start, end in pairwise(edges) for turn in rng.sample(range(end - start), end - start)]
    return [items[index] for index in sorted(range(len(items)), key=turns.__getitem__)]


def _prompt_key(problem: Problem) -> str:
    return digest([*(" ".join(turn["content"].split()) for turn in problem.messages), problem.state])
