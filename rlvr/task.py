"""What training and evaluation must agree on: the problems, the prompt, the verifier, and any tools or environment."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from rlvr.data import HUB_NAMES, Layout, Mix, RowsInMemory, load_splits, set_names
from rlvr.data.builtin.reasoning_gym import open_generator
from rlvr.data.columns import RowFunction, Template
from rlvr.data.overlap import unseen
from rlvr.data.selection import distinct
from rlvr.environments import Environment
from rlvr.environments.calculator import calculator
from rlvr.environments.custom import CustomEnvironment
from rlvr.environments.tools import Toolbox, python_in, tools_in
from rlvr.model import Adapter, Model
from rlvr.notices import UserError
from rlvr.prompt import Prompter, design_prompt
from rlvr.rewards import Shaping, Verifier, check_golds, load_verifier
from rlvr.rewards.checks import check_can_fail, check_verifier
from rlvr.rewards.custom import UserFunction, guarded, user_function
from rlvr.rewards.custom.binding import unshared
from rlvr.rewards.verifier import CallOptions, verifier_of_sets
from rlvr.rewards.verifiers import is_own
from rlvr.rewards.verifiers.reasoning_gym import NAME as GENERATED
from rlvr.rewards.verifiers.reasoning_gym import generated_verifier
from rlvr.rollout import Arm
from rlvr.runs.records import Prompt
from rlvr.sandbox import open_sandbox
from rlvr.settings.fields import GradeSettings, Settings, TaskSettings, only, table_of
from rlvr.types import Failure, Json, Problem, Splits

S = TypeVar("S", bound=GradeSettings)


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
    names = set_names(settings.data) if isinstance(settings.data, Mix) and settings.sets else []
    is_built_in = not is_own(settings.verifier)
    return Layout(
        settings.question_column,
        settings.answer_column,
        settings.decimal,
        Template(settings.template) if settings.template else None,
        _row_function(settings) if settings.to_problem else None,
        environment.opening if environment else None,
        settings.chat_turns,
        encoding=settings.encoding,
        needs_gold=is_built_in and not _scores_itself(environment, settings),
        numeric=settings.verifier not in ("text", "choice") if is_built_in else settings.decimal == "comma",
        by_set={name: layout_of(_settings_of_set(settings, name)) for name in names},
    )


def sets_in(settings: S, splits: Splits) -> dict[str, tuple[S, Splits]]:
    """The settings and the problems of each set of a mix. Data from one source is one set, with the empty name."""
    found = {}
    for name, is_code in {each.origin.source: each.origin.is_code for each in splits.problems}.items():
        train, validation, test = (
            tuple(each for each in split if each.origin.source == name)
            for split in (splits.train, splits.validation, splits.test)
        )
        own = Splits(train, validation, test, "code" if is_code else splits.kind)
        found[name] = _settings_of_set(settings, name) if name else settings, own
    return found


def splits_of(settings: Settings, *, trained: bool = False) -> Splits:
    source, layout = sources_of(settings.data), layout_of(settings)
    return load_splits(source, layout, validation_size=settings.validation_size, trained=trained)


def call_options_of(settings: GradeSettings, problems: Sequence[Problem] = ()) -> CallOptions:
    return CallOptions(problems, settings.given.get("pass_mark"), settings.time_limit, settings.concurrency)


def open_verifier(settings: GradeSettings, splits: Splits, consent: Consent) -> Verifier:
    sets = sets_in(settings, splits) or {"": (settings, splits)}
    chosen = {name: _chosen_verifier(own, part) for name, (own, part) in sets.items()}
    if set(map(str, chosen.values())) == {GENERATED, "number"}:  # reasoning-gym's verifier also checks numbers
        check_golds(load_verifier("number"), [each.answer for each in splits.problems if not each.origin.generator])
        return _open_one(GENERATED, settings, splits, consent)
    if len({(str(chosen[name]), own.pass_mark) for name, (own, _) in sets.items()}) > 1:
        return verifier_of_sets({name: _open_one(chosen[name], *sets[name], consent) for name in sets})
    name = next(iter(sets))
    return _open_one(chosen[name], sets[name][0], splits, consent)


def _chosen_verifier(settings: GradeSettings, splits: Splits) -> Any:
    if settings.verifier != "auto":
        return settings.verifier
    if any(each.origin.generator for each in splits.problems):
        return GENERATED
    if str(settings.data) in ("math500", HUB_NAMES["math500"], Path(HUB_NAMES["math500"]).name):
        return "math"
    return "code" if splits.kind == "code" else "number"


def _open_one(given: Any, settings: GradeSettings, splits: Splits, consent: Consent) -> Verifier:
    environment = _environment(settings) if isinstance(settings, TaskSettings) else None
    if environment and _scores_itself(environment, settings):
        return environment.verifier(settings.given.get("pass_mark"))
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
    verifier: Verifier, environment: Environment | None, problems: Sequence[Problem], *, training: bool = True
) -> None:
    """Try the verifier and the environment before any weights load. An environment need not pass a bare gold."""
    if verifier.parts:
        for name, part in verifier.parts.items():
            if own := [each for each in problems if each.origin.source == name]:
                try_out(part, environment, own, training=training)
    elif isinstance(environment, CustomEnvironment):
        check_can_fail(verifier, problems, environment.play)
    elif training or not verifier.runs_code:  # running every reference solution is training's check
        check_verifier(verifier, problems)
    else:
        check_can_fail(verifier, problems)


def prompt_for(
    model: Model,
    settings: TaskSettings,
    splits: Splits,
    train: Sequence[Problem],
    verifier: Verifier | None,
    tools: Sequence[Json],
    recorded: Prompt | None = None,
) -> Prompt:
    """The task's prompt, with one for each set where those differ. What is `recorded` is used as it is."""

    def design(own: TaskSettings, kind: str, examples: list[Problem]) -> Prompt:
        shots = min(own.shots, len(examples)) if len(sets) > 1 else own.shots
        own = own.model_copy(update={"shots": shots})
        return design_prompt(model, own, examples, code=kind == "code", verifier=verifier, tools=tools)

    sets = sets_in(settings, splits)
    apart = {
        name: design(own, part.kind, [each for each in train if each.origin.source == name])
        for name, (own, part) in sets.items()
        if part.kind != splits.kind or (own.format, own.instruction) != (settings.format, settings.instruction)
    }
    shared = recorded or design(settings, splits.kind, [each for each in train if each.origin.source not in apart])
    shared = shared.copy()
    prompts = {name: apart.get(name, shared).copy() for name in sets if name} | shared.pop("sets", {})
    for name, prompt in prompts.items():
        prompt.pop("sets", None)
        prompt.update(only({"max_tokens"}, table_of(settings.sets, name)))  # type: ignore[typeddict-item]
    return {**shared, "sets": prompts} if any(each != shared for each in prompts.values()) else shared


def _settings_of_set(settings: S, name: str) -> S:
    return settings.model_copy(update={"data": name, **table_of(settings.sets, name)})


def _generated_verifier(problems: Sequence[Problem], seconds: float) -> Verifier:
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
    is_table = hasattr(member, "column_names") or hasattr(member, "columns")
    return is_table or isinstance(member, str | Path | RowsInMemory | list)
