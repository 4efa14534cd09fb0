"""A reward written for TRL: one call a batch, with a list for the completions and one for each column."""

import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

from rlvr.files import Json
from rlvr.rewards.binding import UNLESS_A_COLUMN, Columns, Getter, cell_getter, parameters_of
from rlvr.rewards.guard import guarded
from rlvr.rewards.user_function import UserFunction, contents
from rlvr.types import Failure, Rollout

TRAINER_STATE: ContextVar[Any] = ContextVar("trainer_state")
_BEFORE_TRAINING = SimpleNamespace(global_step=0, max_steps=1, epoch=0.0)
_OWN = "prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"


def is_trl_style(function: Callable[..., Any]) -> bool:
    return any(each.name == "completions" for each in parameters_of(function))


class TrlCall:
    """Gives a result or a `Failure` for each rollout."""

    def __init__(self, user: UserFunction, columns: Columns, seconds: float) -> None:
        self._user, self._seconds = user, seconds
        self._lists = {name: UNLESS_A_COLUMN[name] for name in ("answer", "ground_truth") if columns.have_gold}
        self._lists |= {name: cell_getter(name) for name in columns.names if isinstance(name, str)}
        parameters = parameters_of(user.function)
        for each in parameters:
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and each.name not in (*_OWN, *self._lists):
                if get := self._other_name(each.name, columns):
                    self._lists[each.name] = get
                elif each.default is each.empty:
                    raise columns.lack(user, each.name, _OWN)
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self._wanted = None if takes_all else {each.name for each in parameters}
        self._as_messages: bool | None = "'content'" in str(contents(user.function)) or None

    def __call__(self, rollouts: Sequence[Rollout]) -> list[Any]:
        """TRL passes text or messages, as its data set has them. Here the function decides, by what it can read."""
        results = self._ask(rollouts, bool(self._as_messages))
        if self._as_messages is None:
            if isinstance(results, Failure) and results.kind in ("TypeError", "AttributeError"):
                if not isinstance(other := self._ask(rollouts, True), Failure):
                    results, self._as_messages = other, True
            elif not isinstance(results, Failure):
                self._as_messages = False
        return [results] * len(rollouts) if isinstance(results, Failure) else results

    def _ask(self, rollouts: Sequence[Rollout], as_messages: bool) -> list[Any] | Failure:
        keywords: Json = {name: list(map(get, rollouts)) for name, get in self._lists.items()} | {
            "prompts": [each.problem.messages if as_messages else each.problem.question for each in rollouts],
            "completions": [each.transcript if as_messages else each.text for each in rollouts],
            "completion_ids": [list(each.completion_ids) for each in rollouts],
            "trainer_state": TRAINER_STATE.get(_BEFORE_TRAINING),
            "log_extra": _unlogged,
            "log_metric": _unlogged,
        }
        given = {name: value for name, value in keywords.items() if self._wanted is None or name in self._wanted}
        results = guarded(partial(self._user.function, **given), self._user.file, self._seconds)
        if isinstance(results, Failure):
            return results
        results = results.tolist() if hasattr(results, "tolist") else results
        if isinstance(results, Iterable) and len(listed := list(results)) == len(rollouts):
            return listed
        return Failure(f"returned {reprlib.repr(results)}, not a list of one score for each of its completions")

    @staticmethod
    def _other_name(name: str, columns: Columns) -> Getter | None:
        if column := columns.find(name):
            return cell_getter(column)
        if name in ("gold", "solution") and columns.have_gold:
            return UNLESS_A_COLUMN["answer"]
        return UNLESS_A_COLUMN["question"] if name == "question" else None


def _unlogged(*_: Any, **__: Any) -> None:
    """Stands for TRL's `log_extra` and `log_metric`."""
