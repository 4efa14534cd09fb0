"""Which value each parameter of a user's function gets.

`Binding` fills parameters by name or, as in `f(reply, truth)`, by position. `TrlCall` passes lists, as TRL does.
Both take rollouts, and yield what the function returns for each, or a `Failure`.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from rlvr.nested import value_at
from rlvr.notices import UserError
from rlvr.rewards.custom import UserFunction, guarded, in_order, is_async, redacted_repr, timed_out
from rlvr.rewards.verifier import CallOptions
from rlvr.types import Failure, Json, Message, Problem, Rollout

Getter = Callable[[Rollout], Any]

_RESERVED: dict[str, Getter] = {
    "completion": lambda rollout: rollout.text,
    "solution_str": lambda rollout: rollout.text,
    "gold": lambda rollout: rollout.problem.gold,
    "cut_off": lambda rollout: rollout.cut_off,
    "row": lambda rollout: dict(rollout.problem.row),
}
"""These names keep their meaning even if a column has the same name. The next ones give way to a column."""
_UNLESS_A_COLUMN: dict[str, Getter] = {
    "question": lambda rollout: rollout.problem.question,
    "turns": lambda rollout: rollout.transcript,
    "answer": lambda rollout: rollout.problem.gold,
    "ground_truth": lambda rollout: gold_cell(rollout.problem),
    "data_source": lambda rollout: rollout.problem.origin.source,
    "extra_info": lambda rollout: {},
}
_COMPLETION, _GOLD, _CUT_OFF = _RESERVED["completion"], _RESERVED["gold"], _RESERVED["cut_off"]
_VERL = "data_source", "solution_str", "ground_truth", "extra_info"
_TRL = "prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric", "environments"
_LIKE_GOLD = re.compile("gold|answer|truth|expected|^ref|label|^target$|solution|correct")
_NEEDS_NO_WARNING = re.compile(f"{_LIKE_GOLD.pattern}|ans|true|cut|trunc|^.{{1,2}}$")

TRAINER_STATE: ContextVar[Any] = ContextVar("trainer_state")
"""Training sets it, for a TRL function that takes `trainer_state`."""
_BEFORE_TRAINING = SimpleNamespace(global_step=0, max_steps=1, epoch=0.0)


class Columns:
    """The columns of a task's rows."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        self.names = [name for name in dict.fromkeys(name for each in problems for name in each.row) if name]
        self.of_gold = {each.origin.gold_column for each in problems} - {None}
        self.have_gold = not problems or any(each.gold is not None for each in problems)

    def find(self, parameter: str) -> str | None:
        """Case and spacing do not matter, so `max_value` finds "Max value"."""
        alike = (name for name in self.names if _letters(name) == _letters(parameter))
        return parameter if parameter in self.names else next(alike, None)

    def getters(self) -> dict[str, Getter]:
        return {name: _cell_getter(name) for name in self.names if isinstance(name, str)}

    def read_by(self, function: Callable[..., Any]) -> tuple[str, ...]:
        """The columns that its parameters name. `row` reads all, and so does `**keywords` outside verl's form."""
        parameters = parameters_of(function)
        names = [each.name for each in parameters]
        takes_keywords = takes_any_keyword(parameters)
        if "row" in names or (takes_keywords and "solution_str" not in names):
            return tuple(self.names)
        return tuple(filter(None, map(self.find, dict.fromkeys([*names, *_VERL] if takes_keywords else names))))

    def missing(self, user: UserFunction, parameter: str, offered: Collection[str]) -> UserError:
        return UserError(
            f"{user.name} takes `{parameter}`, and the data has no such column. Rename the parameter, or give it a "
            f"default. It may be {', '.join(offered)}, or a column: {', '.join(map(str, self.names[:20])) or 'none'}."
            + ("" if self.have_gold else " If one of those holds the gold answer, name it with --answer-column.")
        )

    def check_cells(self, column: str) -> None:
        """Refuse a cell that the spreadsheet reader marked with a `fault`, because it may not be what was typed."""
        for each in self.problems:
            if isinstance(cell := each.row.get(column), str) and (fault := getattr(cell, "fault", None)):
                raise UserError(f'{each.origin.where}: "{column}" {fault}')

    def require(self, user: UserFunction, parameter: str, has: Callable[[Problem], bool], fix: str) -> None:
        for each in self.problems:
            if not has(each):
                raise UserError(f"{each.origin.where} has no `{parameter}`, which {user.name} takes. {fix}")


@dataclass
class Binding:
    """Calls a function once for each completion."""

    user: UserFunction
    options: CallOptions
    warnings: list[str]
    """One for each parameter whose value may come as a surprise."""
    positional: list[Getter] = field(default_factory=list)
    named: dict[str, Getter] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """The named parameters that keep their default where a row has no value."""

    def __call__(self, rollouts: Sequence[Rollout]) -> Iterator[Any]:
        """It is lazy, so that the caller can stop at a function that hangs."""
        waits = is_async(self.user.function)
        return in_order([(partial(self._call, rollout), waits) for rollout in rollouts], self.options.concurrency)

    def _call(self, rollout: Rollout) -> Any:
        positional, named = self.arguments(rollout)
        return guarded(partial(self.user.function, *positional, **named), self.user.file, self.options.seconds)

    def arguments(self, rollout: Rollout) -> tuple[list[Any], dict[str, Any]]:
        named = {name: unshared(get(rollout)) for name, get in self.named.items()}
        given = {name: value for name, value in named.items() if value is not None or name not in self.optional}
        return [unshared(get(rollout)) for get in self.positional], given

    @property
    def compares_with_gold(self) -> bool:
        """Whether the function gets the completion and the gold, and nothing else of the problem."""
        getters = {*self.positional, *self.named.values()}
        return getters - {_COMPLETION, _RESERVED["solution_str"], _CUT_OFF} == {_GOLD}


def bind(
    user: UserFunction,
    columns: Columns,
    options: CallOptions,
    verifier: bool,
    gold: Callable[[Problem], Any] | None = None,
) -> Binding:
    """With `gold`, a second parameter such as `solution` gets `gold(problem)`, even if a column has that name."""
    parameters = parameters_of(user.function)
    declared = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    names = [each.name for each in declared]
    placed = _by_position(declared, columns, verifier, gold)
    warnings = [
        f"`{name}` names no column of the data, so it gets {'`cut_off`' if get is _CUT_OFF else 'the gold'}."
        for name, get in list(placed.items())[1:]
        if not (columns.find(name) or _NEEDS_NO_WARNING.search(name))
    ]
    binding = Binding(user, options, warnings)
    for each in declared:
        required = each.default is each.empty
        if not required and each.name not in _VERL:
            if "solution_str" in names:  # verl's own scorers have options such as `score`, which no column should fill
                continue
            if each.name not in (*placed, *_RESERVED) and columns.find(each.name):
                binding.warnings.append(f"the column `{each.name}` takes the place of that parameter's default.")
        get = placed.get(each.name) or _by_name(user, each.name, columns, required)
        if get is None:
            continue
        if get is _GOLD and required:
            fix = "Fill it in, name its column with --answer-column, or take the row's other columns by their names."
            columns.require(user, each.name, lambda problem: problem.gold is not None, fix)
        if each.kind == each.POSITIONAL_ONLY or (each.name in placed and each is declared[len(binding.positional)]):
            binding.positional.append(get)
        else:
            binding.named[each.name] = get
            if not required:
                binding.optional.add(each.name)

    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        usual = [_COMPLETION, _GOLD] if verifier else [_COMPLETION]
        binding.positional += usual[len(declared) :]
    elif takes_any_keyword(parameters):
        cells = columns.getters()
        getters = _UNLESS_A_COLUMN | cells | _RESERVED
        offered = _VERL if "solution_str" in names else ("completion", "gold", "cut_off", "row", *cells)
        binding.named |= {name: getters[name] for name in offered if name not in names}
    if not (binding.positional or binding.named):
        raise UserError(f"{user.name} takes no completion. Define it as f(completion, gold), or with column names.")
    return binding


class TrlCall:
    """Calls a function as TRL does, with a list of the completions and a list for each column."""

    compares_with_gold = False
    warnings = ()

    def __init__(
        self, user: UserFunction, columns: Columns, seconds: float, verifier: bool, gold_as_text: bool = False
    ) -> None:
        self._user, self._seconds, self._is_verifier = user, seconds, verifier
        self.reads_messages: bool | None = None  # unknown until the first call
        parameters = parameters_of(user.function)
        self._wanted = None if takes_any_keyword(parameters) else {each.name for each in parameters}

        getters = {name: _UNLESS_A_COLUMN[name] for name in ("answer", "ground_truth") if columns.have_gold}
        getters |= columns.getters()
        for each in parameters:
            column = columns.find(each.name)
            columns.check_cells(column or "")
            if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL) or each.name in (*_TRL, *getters):
                continue
            if column:
                getters[each.name] = _cell_getter(column)
            elif each.name in ("gold", "solution") and columns.have_gold:
                getters[each.name] = _UNLESS_A_COLUMN["answer"]
            elif each.name == "question":
                getters[each.name] = _UNLESS_A_COLUMN["question"]
            elif each.default is each.empty:
                raise columns.missing(user, each.name, _TRL)
        if gold_as_text:
            golds = ({"answer", "ground_truth"} - {*columns.names}) | columns.of_gold
            getters |= {name: lambda rollout: rollout.problem.answer for name in getters if name in golds}
        self._getters = getters

    def __call__(self, rollouts: Sequence[Rollout]) -> Iterator[Any]:
        results = self._as_text_or_messages(rollouts)
        if not isinstance(results, Failure):  # in TRL, None means that a reward does not apply
            return (0 if result is None and not self._is_verifier else result for result in results)
        if self._is_verifier and len(rollouts) > 1:  # one completion must not spoil the others
            return (next(self([rollout])) for rollout in rollouts)
        return iter([results] * len(rollouts))

    def _as_text_or_messages(self, rollouts: Sequence[Rollout]) -> list[Any] | Failure:
        """TRL passes text or messages, as its data set has them. We offer messages, and then text if none is read."""
        is_first = self.reads_messages is None
        if is_first or self.reads_messages:
            results = self._call(rollouts, as_messages=True)
            if self.reads_messages or timed_out(results):
                return results
        results = self._call(rollouts, as_messages=False)
        self.reads_messages = False
        if isinstance(results, Failure) and not is_first:  # it may read messages only for some problems
            retried = self._call(rollouts, as_messages=True)
            return retried if self.reads_messages else results
        return results

    def _call(self, rollouts: Sequence[Rollout], as_messages: bool) -> list[Any] | Failure:
        def either(messages: list[Message], text: str) -> Any:
            return [_WatchedMessage(message, self) for message in messages] if as_messages else text

        keywords: Json = {name: unshared(list(map(get, rollouts))) for name, get in self._getters.items()}
        keywords |= {
            "prompts": [either(each.problem.messages, each.problem.question) for each in rollouts],
            "completions": [either(each.transcript, each.text) for each in rollouts],
            "completion_ids": [list(each.completion_ids) for each in rollouts],
            "trainer_state": TRAINER_STATE.get(_BEFORE_TRAINING),
            "log_extra": lambda *_, **__: None,
            "log_metric": lambda *_, **__: None,
        }
        if any(each.environment is not None for each in rollouts):
            keywords["environments"] = [each.environment for each in rollouts]
        given = {name: value for name, value in keywords.items() if self._wanted is None or name in self._wanted}
        results = guarded(partial(self._user.function, **given), self._user.file, self._seconds)
        if isinstance(results, Iterable):  # a generator has not run yet
            results = guarded(partial(list, results), self._user.file, self._seconds)
        if isinstance(results, Failure) or (isinstance(results, list) and len(results) == len(rollouts)):
            return results
        return Failure(f"returned {redacted_repr(results)}, not a list of one score for each of its completions")


class _WatchedMessage(dict[str, Any]):
    """A message that tells its `TrlCall` when it is read."""

    def __init__(self, message: Message, call: TrlCall) -> None:
        super().__init__(message)
        self._call = call

    def __getitem__(self, key: str) -> Any:
        self._call.reads_messages = True
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._call.reads_messages = True
        return super().get(key, default)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for a pool of processes, is a plain dict. Making one counts as reading."""
        self._call.reads_messages = True
        return dict, (dict(self),)


def is_for_trl(function: Callable[..., Any]) -> bool:
    names = [each.name for each in parameters_of(function)]
    return "completions" in names or ("completion_ids" in names and names[0] in _TRL)


def takes_any_keyword(parameters: Iterable[Parameter]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Its parameters, without those that `partial` has already set."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # some built-in callables publish no signature
        return [Parameter("arguments", Parameter.VAR_POSITIONAL)]
    fixed = function.keywords if isinstance(function, partial) else {}
    return [each for name, each in parameters.items() if name not in fixed]


def gold_cell(problem: Problem) -> Any:
    """The gold with the type that its column gave it: 72, where `gold` is "72"."""
    value = value_at(problem.row, problem.origin.gold_column or "")
    return problem.gold if value is None or isinstance(value, str) else value


def _cell_getter(column: str) -> Getter:
    """A gold column that holds worked steps and `#### 72` gives only the final answer."""

    def get(rollout: Rollout) -> Any:
        problem, value = rollout.problem, rollout.problem.row.get(column)
        with_steps = column == problem.origin.gold_column and isinstance(value, str) and "####" in value
        return problem.answer if with_steps else value

    return get


def unshared(value: Any) -> Any:
    """Copy its lists and dicts, so that `nums.remove(n)` in one call does not change the problem for the next."""
    if isinstance(value, dict):
        return {key: unshared(member) for key, member in value.items()}
    return [unshared(member) for member in value] if isinstance(value, list) else value


def _by_position(
    declared: Sequence[Parameter], columns: Columns, verifier: bool, gold: Callable[[Problem], Any] | None
) -> dict[str, Getter]:
    """In `f(a, b, c)`, `a` is the completion. `b` is the gold and `c` is `cut_off`, unless they name other values."""
    names = [each.name for each in declared if each.kind != each.KEYWORD_ONLY]
    completion_is_later = any(each.name in ("completion", "solution_str") for each in declared[1:])
    if not names or names[0] in ("row", "turns") or completion_is_later:
        return {}
    placed = {names[0]: _COMPLETION}
    if len(names) == 1 or not columns.have_gold:
        return placed

    second = names[1]
    required = [each.name for each in declared[1:] if each.default is each.empty]
    others = [name for name in required if name != second]
    fits = len(others) <= 1 if verifier else required == [second]
    if not fits or any(name != "cut_off" and _is_known(name, columns) for name in others):
        return placed
    column = columns.find(second)
    names_gold = column in columns.of_gold if column else second in ("gold", "answer", "ground_truth")
    if names_gold or (gold and _LIKE_GOLD.search(second)) or not _is_known(second, columns):
        placed[second] = (lambda rollout: gold(rollout.problem)) if gold else _GOLD
        placed |= {name: _CUT_OFF for name in others if name in names}
    return placed


def _by_name(user: UserFunction, name: str, columns: Columns, required: bool) -> Getter | None:
    if name in _RESERVED:
        return _RESERVED[name]
    if column := columns.find(name):
        if required:
            columns.require(user, name, lambda problem: column in problem.row, "Fill it in, or give that a default.")
        columns.check_cells(column)
        return _cell_getter(column)
    if required and (name not in _UNLESS_A_COLUMN or (name == "answer" and not columns.have_gold)):
        raise columns.missing(user, name, ("completion", "gold", "cut_off", "row", "question", "turns"))
    return _UNLESS_A_COLUMN.get(name)


def _is_known(name: str, columns: Columns) -> bool:
    return name in _RESERVED or name in _UNLESS_A_COLUMN or columns.find(name) is not None


def _letters(name: object) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())
