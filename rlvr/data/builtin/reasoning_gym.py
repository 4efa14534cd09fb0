"""The source `reasoning-gym:task:option=value,...`: problems that one of that library's generators draws.

Each puzzle is kept once, and its split depends only on its identity, which is what stays the same in any wording.
"""

import ast
import dataclasses
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from rlvr.data.builtin import reasoning_gym_child
from rlvr.data.columns import Layout
from rlvr.data.records import Record
from rlvr.data.splits import hold_out_test
from rlvr.notices import UserError, note, track
from rlvr.types import Json, Origin, Problem, Splits

LIBRARY, VERSION = "reasoning-gym", "0.1.25"
DEFAULTS = {"size": 2000, "seed": 0}
_EVALUATES = "its scorer runs the model's text as Python, through SymPy, which the sandbox does not have"
REFUSED = {
    "intermediate_integration": _EVALUATES,
    "polynomial_multiplication": _EVALUATES,
    "simple_integration": _EVALUATES,
    "codeio": "its generator runs third-party programs outside any sandbox",
    "propositional_logic": "its scorer accepts a premise that is merely repeated",
    "composite": "it is a mix of other tasks, which a repeated --data gives",
}
_BOOKKEEPING = "source_index", "difficulty"

Identity = Callable[[Json], Any]
"""Takes a row, and returns what stays the same however its puzzle is worded."""


def _columns(*names: str) -> Identity:
    return lambda row: [row[name] for name in names]


def _unordered(name: str, *others: str) -> Identity:
    return lambda row: [sorted(row[name]), *(row[other] for other in others)]


def _equation(name: str) -> Identity:
    return lambda row: row[name].replace(row["variable"], "x")


def _numbers_and_answer(row: Json) -> Any:
    return [sorted(re.findall(r"\d+", row["question"])), row["task_type"], row["answer"]]


IDENTITIES: dict[str, Identity] = {
    "advanced_geometry": _columns("task_type", "A", "B", "C"),
    "aiw": _numbers_and_answer,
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
    "time_intervals": _numbers_and_answer,
    "tsumego": _columns("board"),
}
"""For tasks that vary the words, names or order of one puzzle. In any other task, the question is the identity."""


@dataclass(frozen=True)
class GymGenerator:
    source: str
    task: str
    options: dict[str, Any]
    dataset: Any
    """The library's object, which has the scorer."""

    def items(self) -> Iterator[dict[str, Any] | str]:
        """Each item, or the reason that it is unusable. A subprocess draws them, so they are the same on every run."""
        with tempfile.TemporaryFile() as job, tempfile.TemporaryFile("w+", errors="replace") as log:
            pickle.dump((self.task, self.options), job)
            job.seek(0)
            command = [sys.executable, "-P", reasoning_gym_child.__file__]
            environment = os.environ | {"PYTHONHASHSEED": "0"}
            with subprocess.Popen(command, stdin=job, stdout=subprocess.PIPE, stderr=log, env=environment) as child:
                assert child.stdout
                try:
                    for _ in range(self.options["size"]):
                        yield pickle.load(child.stdout)
                except (EOFError, pickle.UnpicklingError):
                    timed_out = child.wait() == -signal.SIGALRM
                    log.seek(0)
                    last_line = log.read().strip().rpartition("\n")[2] or f"exit code {child.returncode}"
                    cause = f"one problem took over {reasoning_gym_child.ITEM_SECONDS} s" if timed_out else last_line
                    raise UserError(f"{self.source} stopped generating: {cause}. Try other options.") from None
                finally:
                    child.kill()


def is_generated(source: object) -> bool:
    return isinstance(source, str) and source.startswith(f"{LIBRARY}:")


@cache
def open_generator(source: str) -> GymGenerator:
    task, _, written = source.removeprefix(f"{LIBRARY}:").partition(":")
    if task in REFUSED:
        raise UserError(f"{LIBRARY}:{task} is not offered: {REFUSED[task]}. Choose another task.")
    tasks = library_tasks()
    if task not in tasks:
        raise UserError(f"{LIBRARY} has no task {task!r}. Choose from: {', '.join(sorted(tasks.keys() - REFUSED))}.")
    dataset_class, config = tasks[task]
    options = DEFAULTS | _options(written, config, source)
    if options["size"] < 1 or options["seed"] is None:
        raise UserError(f"{source}: size must be at least 1, and seed a whole number. Correct them.")
    try:
        settings = config(**options)
        getattr(settings, "validate", lambda: None)()
        return GymGenerator(source, task, options, dataset_class(config=settings))
    except Exception as error:  # mostly assertions
        raise UserError(f"{source}: the generator refuses these options: {error}. Correct them.") from error


def library_tasks() -> dict[str, tuple[Any, Any]]:
    """For each task, its data set class and the class of its options."""
    try:
        found = metadata.version(LIBRARY)
    except metadata.PackageNotFoundError:
        found = "none"
    if found != VERSION:  # Another version's scorers might run the model's text as code.
        raise UserError(
            f"Generated tasks need {LIBRARY} {VERSION}, and {found} is installed. "
            f'In the checkout, run: {sys.executable} -m pip install -c constraints.txt -e ".[gym]"'
        )
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # from cellpylib, which it imports
        from reasoning_gym.factory import DATASETS
    return DATASETS


def _options(written: str, config: Any, source: str) -> dict[str, Any]:
    names = [each.name for each in dataclasses.fields(config)]
    options = {}
    for option in re.split(r",\s*(?=[\w-]+=)", written) if written else ():  # other commas are within a list
        name, equals, value = option.partition("=")
        if name not in names or not equals or name in options:
            raise UserError(f"{source}: cannot take {option!r}. Write name=value, once each, from: {', '.join(names)}.")
        with suppress(ValueError, SyntaxError, TypeError):  # Anything but a literal is text.
            value = ast.literal_eval(value)
        try:
            options[name] = TypeAdapter(get_type_hints(config)[name]).validate_python(value)
        except ValidationError as error:
            raise UserError(f"{source}: {name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None
    return options


def generated_splits(source: str, layout: Layout) -> Splits:
    if layout.to_problem or layout.opening:
        raise UserError(f"{source} makes its own problems, so to_problem and --env cannot read it. Use --template.")
    puzzles = _puzzles(source)
    if template := layout.template:
        puzzles = {key: replace(each, question=template.fill(Record.of(each))) for key, each in puzzles.items()}
    sides = hold_out_test([Problem(identity) for identity in puzzles], source)
    train, test = (tuple(puzzles[each.question] for each in side) for side in sides)
    return Splits(train, (), test)


@cache
def _puzzles(source: str) -> dict[str, Problem]:
    generator = open_generator(source)
    size = generator.options["size"]
    items = list(track(generator.items(), f"Generating {generator.task}", size))
    faults = [item for item in items if isinstance(item, str)]
    puzzles = distinct_puzzles(generator, [item for item in items if not isinstance(item, str)])
    unusable = f" {len(faults):,} are left out, the first because {faults[0]}." if faults else ""
    note(f"{source}: {len(puzzles):,} different problems in {size:,} draws.{unusable}")
    return puzzles


def distinct_puzzles(generator: GymGenerator, entries: list[Json]) -> dict[str, Problem]:
    identity = IDENTITIES.get(generator.task, _columns("question"))
    puzzles: dict[str, Problem] = {}
    asked = set()
    for entry in entries:
        row, question = entry["metadata"] | entry, entry["question"].strip()
        key = json.dumps(identity(row), default=str)
        if key not in puzzles and question not in asked:
            origin = Origin(f"{generator.source}, problem {len(puzzles) + 1}", generator=generator.source)
            puzzles[key] = Problem(question, (entry["answer"] or "").strip(), _example_answer(row), row, origin=origin)
            asked.add(question)
    return puzzles


def _example_answer(row: Json) -> str:
    """Some tasks have no gold answer but store one right answer, which a worked example can show."""
    if row["answer"]:
        return ""
    found = row.get("example_answer") or row.get("example_correct_answer") or row.get("possible_answer") or ""
    return found if isinstance(found, str) else json.dumps(found)
