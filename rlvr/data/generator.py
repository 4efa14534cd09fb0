"""What `reasoning-gym:task:option=value,...` names: one of that library's generators, and the items it draws."""

import ast
import dataclasses
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from rlvr.data import generated_child
from rlvr.errors import UserError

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


@dataclass(frozen=True)
class Generator:
    source: str
    task: str
    options: dict[str, Any]
    dataset: Any
    """The library's object, which has the scorer."""

    def items(self) -> Iterator[dict[str, Any] | str]:
        """Each item, or why there is none. They are the same in every process."""
        with tempfile.TemporaryFile() as job, tempfile.TemporaryFile("w+", errors="replace") as log:
            pickle.dump((self.task, self.options), job)
            job.seek(0)
            command = [sys.executable, "-P", generated_child.__file__]
            environment = os.environ | {"PYTHONHASHSEED": "0"}
            with subprocess.Popen(command, stdin=job, stdout=subprocess.PIPE, stderr=log, env=environment) as child:
                assert child.stdout
                try:
                    for _ in range(self.options["size"]):
                        yield pickle.load(child.stdout)
                except (EOFError, pickle.UnpicklingError):
                    late = child.wait() == -signal.SIGALRM
                    log.seek(0)
                    said = log.read().strip().rpartition("\n")[2] or f"exit code {child.returncode}"
                    cause = f"one problem took over {generated_child.ITEM_SECONDS} s" if late else said
                    raise UserError(f"{self.source} stopped generating: {cause}. Try other options.") from None
                finally:
                    child.kill()


def is_generated(source: object) -> bool:
    return isinstance(source, str) and source.startswith(f"{LIBRARY}:")


@cache
def open_generator(source: str) -> Generator:
    task, _, written = source.removeprefix(f"{LIBRARY}:").partition(":")
    if task in REFUSED:
        raise UserError(f"{LIBRARY}:{task} is not offered: {REFUSED[task]}. Choose another task.")
    tasks = library_tasks()
    if task not in tasks:
        raise UserError(f"{LIBRARY} has no task {task!r}. Choose from: {', '.join(sorted(tasks.keys() - REFUSED))}.")
    kind, config = tasks[task]
    options = DEFAULTS | _options(written, config, source)
    if options["size"] < 1 or options["seed"] is None:
        raise UserError(f"{source}: size must be at least 1, and seed a whole number. Correct them.")
    try:
        settings = config(**options)
        getattr(settings, "validate", lambda: None)()
        return Generator(source, task, options, kind(config=settings))
    except Exception as error:  # mostly assertions
        raise UserError(f"{source}: the generator refuses these options: {error}. Correct them.") from error


def library_tasks() -> dict[str, tuple[Any, Any]]:
    """The classes of each task and of its options."""
    try:
        found = metadata.version(LIBRARY)
    except metadata.PackageNotFoundError:
        found = "none"
    if found != VERSION:  # another's scorers may do anything with the model's text
        raise UserError(
            f"Generated tasks need {LIBRARY} {VERSION}, and {found} is installed. "
            f'In the checkout, run: {sys.executable} -m pip install -c constraints.txt -e ".[gym]"'
        )
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # of cellpylib, which it imports
        from reasoning_gym.factory import DATASETS
    return DATASETS


def _options(written: str, config: Any, source: str) -> dict[str, Any]:
    defaults, types = {each.name: each.default for each in dataclasses.fields(config)}, get_type_hints(config)
    options = {}
    for option in re.split(r",\s*(?=[\w-]+=)", written) if written else ():  # other commas are within a list
        name, equals, value = option.partition("=")
        if name not in defaults or not equals or name in options:
            choices = ", ".join(defaults)
            raise UserError(f"{source}: cannot take {option!r}. Write name=value, once each, from: {choices}.")
        try:
            options[name] = TypeAdapter(types[name]).validate_python(_literal(value))
        except ValidationError as error:
            raise UserError(f"{source}: {name} cannot be {value!r}. {error.errors()[0]['msg']}.") from None
    return options


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
