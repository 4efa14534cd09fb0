"""A generator's items as problems: each puzzle once, on a side that depends on neither its wording nor the options."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from rlvr.console import note, track
from rlvr.data.generator import Generator, open_generator
from rlvr.data.layout import Layout
from rlvr.data.record import Record, as_field
from rlvr.data.splitting import hold_out_test
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.types import Origin, Problem, Splits

Identity = Callable[[Json], Any]
"""Takes a row, and gives what stays the same however its puzzle is worded."""
_BOOKKEEPING = "source_index", "difficulty"


def _columns(*names: str) -> Identity:
    return lambda row: [row[name] for name in names]


def _unordered(name: str, *others: str) -> Identity:
    return lambda row: [sorted(row[name]), *(row[other] for other in others)]


def _equation(name: str) -> Identity:
    return lambda row: row[name].replace(row["variable"], "x")


def _figures(row: Json) -> Any:
    return [sorted(re.findall(r"\d+", row["question"])), row["task_type"], row["answer"]]


IDENTITIES: dict[str, Identity] = {
    "advanced_geometry": _columns("task_type", "A", "B", "C"),
    "aiw": _figures,
    "basic_arithmetic": _columns("expression"),
    "bf": _columns("bf_program"),
    "calendar_arithmetic": lambda row: [item for item in row["metadata"].items() if item[0] not in _BOOKKEEPING],
    "color_cube_rotation": _columns("initial_state", "rotations", "target_side"),
    "countdown": _unordered("numbers", "target"),
    "family_relationships": lambda row: [row["question"].partition("\n\n")[0], row["person1"], row["person2"]],
    "figlet_font": _columns("font", "answer"),
    "fraction_simplification": _columns("numerator", "denominator"),
    "gcd": _unordered("numbers"),
    "kakurasu": _columns("row_sums", "col_sums"),
    "knights_knaves": _columns("statements"),
    "lcm": _unordered("numbers"),
    "leg_counting": lambda row: sorted(row["animals"].items()),
    "palindrome_generation": _unordered("letters"),
    "polynomial_equations": _equation("polynomial_expr"),
    "puzzle24": _unordered("numbers"),
    "rubiks_cube": _columns("cube_size", "scramble_moves"),
    "simple_equations": _equation("equation"),
    "simple_geometry": _unordered("known_angles"),
    "survo": _columns("puzzle"),
    "time_intervals": _figures,
    "tsumego": _columns("board"),
}
"""For tasks that vary the words, names or order of one puzzle. Any other is known by its question."""


def generated_splits(source: str, layout: Layout) -> Splits:
    if layout.to_problem or layout.opening:
        raise UserError(f"{source} makes its own problems, so to_problem and --env cannot read it. Use --template.")
    puzzles = _puzzles(source)
    sides = hold_out_test([Problem(identity) for identity in puzzles], source)
    train, test = (tuple(_worded(puzzles[each.question], layout) for each in side) for side in sides)
    return Splits(train, (), test)


@cache
def _puzzles(source: str) -> dict[str, Problem]:
    generator = open_generator(source)
    size = generator.options["size"]
    items = list(track(generator.items(), f"Generating {generator.task}", size))
    faults = [item for item in items if isinstance(item, str)]
    if len(faults) == size:
        raise UserError(f"{source} made no usable problem: {faults[0]}. Try other options.")
    puzzles = distinct(generator, [item for item in items if not isinstance(item, str)])
    unusable = f" {len(faults):,} are left out, as where {faults[0]}." if faults else ""
    note(f"{source}: {len(puzzles):,} different problems in {size:,} draws.{unusable}")
    return puzzles


def distinct(generator: Generator, entries: list[Json]) -> dict[str, Problem]:
    """The first problem of each identity."""
    identity = IDENTITIES.get(generator.task, _columns("question"))
    puzzles: dict[str, Problem] = {}
    asked = set()
    for entry in entries:
        row, question = entry["metadata"] | entry, entry["question"].strip()
        key = json.dumps(identity(row), default=str)
        if key not in puzzles and question not in asked:
            origin = Origin(f"{generator.source}, problem {len(puzzles) + 1}", generator=generator.source)
            puzzles[key] = Problem(question, (entry["answer"] or "").strip(), _example(row), row, origin=origin)
            asked.add(question)
    return puzzles


def _example(row: Json) -> str:
    """One right answer, which some tasks with no gold keep aside. A worked example can show it."""
    if row["answer"]:
        return ""
    found = row.get("example_answer") or row.get("example_correct_answer") or row.get("possible_answer") or ""
    return found if isinstance(found, str) else json.dumps(found)


def _worded(problem: Problem, layout: Layout) -> Problem:
    if not layout.template:
        return problem
    return replace(problem, question=layout.template.fill(Record(problem.origin.where, as_field(problem.row))))
