"""What training and evaluation must agree on: the problems, the prompt, the verifier, and any tools or environment."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rlvr.data import Layout, Mix, RowsInMemory, load_splits
from rlvr.data.builtin.reasoning_gym import open_generator
from rlvr.data.columns import RowFunction, Template
from rlvr.data.overlap import unseen
from rlvr.data.selection import distinct
from rlvr.environments import Environment
from rlvr.environments.calculator import calculator
from rlvr.environments.custom import CustomEnvironment
from rlvr.environments.tools import Toolbox, python_in, tools_in
from rlvr.errors import UserError
from rlvr.model import Adapter
from rlvr.prompt import Prompter
from rlvr.rewards import Shaping, Verifier, check_golds, load_verifier
from rlvr.rewards.checks import check_can_fail, check_verifier
from rlvr.rewards.custom import UserFunction, guarded, user_function
from rlvr.rewards.custom.binding import unshared
from rlvr.rewards.verifier import CallOptions
from rlvr.rewards.verifiers import is_own
from rlvr.rewards.verifiers.reasoning_gym import NAME as GENERATED
from rlvr.rewards.verifiers.reasoning_gym import generated_verifier
from rlvr.rollout import Arm
from rlvr.sandbox import open_sandbox
from rlvr.settings.fields import GradeSettings, Settings, TaskSettings
from rlvr.types import Failure, Problem, Splits


@dataclass(frozen=True)
class Task:
    splits: Splits
    prompter: Prompter
    verifier: Verifier
    """Gives both the main reward and every score that is reported."""
    shaping: tuple[Shaping, ...] = ()
    """The user's extra rewards. The built-in format reward follows from the prompt."""
    environment: Environment | None = None
    seen: frozenset[str] | None = None
    """The ids of the test problems that training saw. None if there was no training, or nothing shows what it saw."""
    cluster_column: str | None = None

    @cached_property
    def distinct(self) -> list[Problem]:
        """The test split, with each problem once."""
        return distinct(self.splits.test, self.verifier.by_gold)

    @cached_property
    def tested(self) -> list[Problem]:
        """The problems that every figure is about."""
        return unseen(self.distinct, self.seen or ())

    @property
    def flagged(self) -> int | None:
        """How many test problems are left out because training saw them."""
        return None if self.seen is None else len(self.distinct) - len(self.tested)

    @property
    def columns(self) -> list[str]:
        """The columns of a row that the verifier and the rewards can read."""
        read = [self.verifier.columns, *(reward.columns for reward in self.shaping)]
        return sorted({str(column) for columns in read for column in columns})

    def arm(self, adapter: Adapter | None = None) -> Arm:
        return Arm(self.prompter, adapter, self.environment)


@dataclass(frozen=True)
class Consent:
    """The user's permission to run code that the model writes."""

    given: bool = False
    sandboxed: bool = True


def sources_of(data: object) -> str | RowsInMemory | Mix:
    """A list of dicts is one source, and a list of anything else is a mix."""
    if isinstance(data, list | tuple) and data and all(map(_is_source, data)):
        return Mix(map(source_of, data)) if len(data) > 1 else source_of(data[0])
    return source_of(data)


def source_of(data: object) -> str | RowsInMemory:
    """A source as the loaders take it: a name, or the rows themselves."""
    if not isinstance(data, str | Path):
        return data if isinstance(data, RowsInMemory) else RowsInMemory(data)
    if re.fullmatch(r"<\d+ rows \w+>", str(data)):
        raise UserError(
            f"The run was given its data as a Python object, {data}, which no file holds. Pass it again, "
            "as in rlvr.evaluate(data=...), or pass a file of the same rows as --data."
        )
    return str(data)


def layout_of(settings: GradeSettings) -> Layout:
    environment = _environment(settings) if isinstance(settings, TaskSettings) else None
    return Layout(
        settings.question_column,
        settings.answer_column,
        settings.decimal,
        Template(settings.template) if settings.template else None,
        _row_function(settings) if settings.to_problem else None,
        environment.opening if environment else None,
        settings.chat_turns,
        encoding=settings.encoding,
        needs_gold=not (is_own(settings.verifier) or _scores_itself(environment, settings)),
        numeric=settings.decimal == "comma"
        if is_own(settings.verifier)
        else settings.verifier not in ("text", "choice"),
    )


def splits_of(settings: Settings, *, trained: bool = False) -> Splits:
    source, layout = sources_of(settings.data), layout_of(settings)
    return load_splits(source, layout, validation_size=settings.validation_size, trained=trained)


def call_options_of(settings: GradeSettings, problems: Sequence[Problem] = ()) -> CallOptions:
    return CallOptions(problems, settings.given.get("pass_mark"), settings.time_limit, settings.concurrency)


def open_verifier(settings: GradeSettings, splits: Splits, consent: Consent) -> Verifier:
    given = settings.verifier
    environment = _environment(settings) if isinstance(settings, TaskSettings) else None
    if environment and _scores_itself(environment, settings):
        return environment.verifier(settings.given.get("pass_mark"))
    if given == "auto":
        given = "code" if splits.kind == "code" else "number"
        if any(problem.origin.generator for problem in splits.problems):
            given = GENERATED
    if given == "code" and splits.kind != "code":
        raise UserError("The code verifier needs tasks in HumanEval's format. Pass such --data, or another --verifier.")
    if given == "code" and not consent.given:
        raise UserError("These tasks are checked by running code that the model writes. Pass --allow-code to agree.")
    if settings.pass_mark != 1 and not is_own(given):
        raise UserError(f"The {given} verifier gives no part credit, so --pass-mark would do nothing. Leave it out.")
    if given == GENERATED:
        return _generated_verifier(splits.problems, settings.time_limit)
    call_options = call_options_of(settings, splits.problems)
    verifier = load_verifier(given, call_options, sandboxed=consent.sandboxed, live_objects=settings.live_objects)
    return replace(verifier, numeric=settings.decimal == "comma") if is_own(given) else verifier


def open_environment(settings: TaskSettings, consent: Consent) -> Environment | None:
    if settings.tools and settings.env:
        raise UserError("--tools and --env cannot be combined. Have the environment's step call the tools.")
    if not settings.tools:
        return _environment(settings)
    functions = [function for given in settings.tools for function in _tools(given, consent)]
    return Toolbox(functions, settings.max_turns, call_options_of(settings))


def try_out(
    verifier: Verifier, environment: Environment | None, problems: Sequence[Problem], *, golds: bool = True
) -> None:
    """Try the verifier and the environment before any weights load. An environment need not pass a bare gold."""
    if isinstance(environment, CustomEnvironment):
        environment.try_out(problems[0])
        check_can_fail(verifier, problems, environment.play)
    elif golds:
        check_verifier(verifier, problems)
    else:
        check_can_fail(verifier, problems)


def _generated_verifier(problems: Sequence[Problem], seconds: float) -> Verifier:
    if mixed_in := [problem.answer for problem in problems if not problem.origin.generator]:
        check_golds(load_verifier("number"), mixed_in)
    generators = map(open_generator, {problem.origin.generator for problem in problems} - {""})
    return generated_verifier({each.source: (each.task, each.dataset) for each in generators}, seconds)


def _tools(given: object, consent: Consent) -> Iterable[UserFunction]:
    if given == "calculator":
        return [_shipped(calculator)]
    if given == "python":
        if not consent.given:
            raise UserError("The python tool runs code that the model writes. Pass --allow-code to agree.")
        return [_shipped(python_in(open_sandbox(isolated=consent.sandboxed)))]
    if isinstance(given, str) and not is_own(given):
        raise UserError(f"There is no tool {given!r}. Set --tools to calculator, python, file.py or file.py:function.")
    return tools_in(given)


def _shipped(function: Callable[..., str]) -> UserFunction:
    """Recorded by its name alone, so that a run resumes under a later release."""
    return UserFunction(function.__name__, "shipped", function, "")


def _environment(settings: TaskSettings) -> CustomEnvironment | None:
    return CustomEnvironment(settings.env, settings.max_turns, call_options_of(settings)) if settings.env else None


def _scores_itself(environment: CustomEnvironment | None, settings: GradeSettings) -> bool:
    return bool(environment and environment.reward_method and settings.verifier == "auto")


def _row_function(settings: GradeSettings) -> RowFunction:
    user = user_function(settings.to_problem, "to_problem")

    def call(row: Mapping[str, Any], where: str) -> Any:
        made = guarded(lambda: user.function(unshared(row)), user.file, settings.time_limit)
        if isinstance(made, Failure):
            columns = ", ".join(map(str, row))
            raise UserError(f"{where}: {user.name} failed: {made.cause}. Make it take one row, a dict of: {columns}.")
        return made

    return call


def _is_source(member: object) -> bool:
    return (
        isinstance(member, str | Path | RowsInMemory | list)
        or hasattr(member, "column_names")
        or hasattr(member, "columns")
    )
