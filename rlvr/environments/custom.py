"""`--env`: a user's class, of which each episode gets a new instance.

It has `reset`, `step` and `reward`, as a game does. Or it is a TRL environment: `reset`, `get_reward` and tools.
"""

import inspect
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MethodType
from typing import Any

from rlvr.environments.tools import Toolbox
from rlvr.notices import UserError
from rlvr.rewards.custom import guarded, is_async, redacted_repr, user_function
from rlvr.rewards.custom.binding import Columns, parameters_of, takes_any_keyword, unshared
from rlvr.rewards.verifier import CallOptions, Verifier
from rlvr.rewards.verifiers.custom import names_answer, number_from, score_check, score_from
from rlvr.types import Failure, Message, Problem, Rollout, Score

_FORMS = "Write a class with reset, step and reward; or as in TRL, with reset, get_reward and a method for each tool."


class CustomEnvironment:
    def __init__(self, given: object, max_turns: int, options: CallOptions) -> None:
        self.user = user_function(given, "env")
        self.max_turns, self.options, self.functions = max_turns, options, [self.user]
        kind = self.user.function
        methods = {name: each for name, each in inspect.getmembers(kind, inspect.isroutine) if name[0] != "_"}
        is_game = "get_reward" not in methods and ("step" in methods or "reward" in methods)
        tools = [] if is_game else [name for name in methods if name not in ("reset", "get_reward")]
        if not (inspect.isclass(kind) and "reset" in methods):
            raise UserError(f"{self.user.name} is not an environment: it lacks the method reset. {_FORMS}")
        if not ("step" in methods if is_game else tools):
            raise UserError(f"{self.user.name} lacks the method step, and has no method that is a tool. {_FORMS}")
        for name, method in methods.items():
            if inspect.isfunction(inspect.getattr_static(kind, name)):  # bound, so that its signature has no `self`
                methods[name] = MethodType(method, kind)
        if is_game and not parameters_of(methods["step"]):
            raise UserError(f"step in {self.user.name} takes no reply. Define it as step(self, reply).")
        self.reward_method = next((name for name in ("get_reward", "reward") if name in methods), "")
        self.toolbox = Toolbox([replace(self.user, name=n, function=methods[n]) for n in tools], max_turns, options)
        self.schemas = self.toolbox.schemas
        self._gives_answers = False

    def is_async(self, turn: Message | None) -> bool:
        if turn and self.schemas:
            return self.toolbox.is_async(turn)
        return is_async(getattr(self.user.function, "step" if turn else self.reward_method, None))

    def opening(self, row: Mapping[str, Any], where: str) -> str | None:
        return self._reset(row, where)[1]

    def begin(self, problem: Problem) -> "_Episode":
        instance, opening = self._reset(problem.row, problem.origin.where)
        if not problem.question.endswith(unicodedata.normalize("NFC", opening or "").strip()):
            raise UserError(
                f"{problem.origin.where}: reset in {self.user.name} returned a different opening this time, so base "
                "and tuned would not get the same problem. Make it depend only on the row, with any seed in a column."
            )
        return _Episode(self, instance)

    def play(self, problem: Problem, reply: str) -> Rollout:
        """An episode in which every move is `reply`."""
        episode = _Episode(self, self._reset(problem.row, problem.origin.where)[0])
        turns = []
        for turn in range(1, self.max_turns + 1):
            turns.append({"role": "assistant", "content": reply})
            turns += (response := episode.respond(turns[-1], last=turn == self.max_turns) or [])
            if not response:
                break
        return Rollout(problem, str(reply), turns=tuple(turns), outcome=episode.outcome(), environment=episode.instance)

    def verifier(self, pass_mark: float | None) -> Verifier:
        def score(rollouts: Sequence[Rollout]) -> Iterator[Score]:
            for rollout in rollouts:
                found = score_from(rollout.outcome, pass_mark)
                if rollout.cut_off:  # `step` never saw its last move, and running out of tokens must not be rewarded
                    found = replace(found, value=min(found.value, 0.0), correct=False)
                self._gives_answers |= names_answer(rollout.outcome)
                yield found if self._gives_answers else replace(found, answer=rollout.text.strip() or None)

        return Verifier(
            self.user.name,
            digest=self.user.digest,
            score=score,
            by_gold=False,
            score_check=score_check(getattr(self.user.function, self.reward_method, None), pass_mark),
            gives_answers=lambda: self._gives_answers,
        )

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return guarded(partial(function, *arguments, **keywords), self.user.file, self.options.seconds)

    def _reset(self, row: Mapping[str, Any], where: str) -> tuple[Any, str | None]:
        """A new instance, and the opening words that its `reset` returned."""
        instance = opening = self.call(self.user.function)
        if not isinstance(instance, Failure):
            parameters = parameters_of(instance.reset)
            find = Columns([Problem("", row=row)]).find
            offered = dict(row) if takes_any_keyword(parameters) else {}
            offered |= {each.name: row[column] for each in parameters if (column := find(each.name))}
            if any(each.name == "row" for each in parameters):
                offered["row"] = dict(row)
            opening = self.call(instance.reset, **unshared(offered))
        if opening is None or isinstance(opening, str):
            return instance, opening
        cause = opening.cause if isinstance(opening, Failure) else f"it returned {redacted_repr(opening)}"
        raise UserError(
            f"{where}: {self.user.name} cannot be reset: {cause}. Give the class a constructor with no arguments, and "
            f"a reset that returns text or None, and takes `row` or any of the columns: {', '.join(map(str, row))}."
        )


class _Episode:
    """A failure ends the episode, which then counts as wrong."""

    def __init__(self, environment: CustomEnvironment, instance: Any) -> None:
        self._environment, self.instance = environment, instance
        self._failure: Failure | None = None

    def respond(self, turn: Message, last: bool) -> list[Message] | None:
        if self._environment.schemas:
            return self._environment.toolbox.respond(turn, last, self.instance)
        response = self._environment.call(self.instance.step, turn["content"])
        if isinstance(response, tuple) and len(response) == 2:
            text, done = response
            response = None if done else text
        if isinstance(response, Failure):
            self._failure = replace(response, cause=f"step: {response.cause}")
        elif not isinstance(response, str | None):
            raise UserError(
                f"step in {self._environment.user.name} returned {redacted_repr(response)}. Make it return "
                "what to tell the model, or None when the episode is over, or the pair (text, done)."
            )
        return [{"role": "user", "content": response}] if isinstance(response, str) and not last else []

    def outcome(self) -> Any:
        if self._failure or not self._environment.reward_method:
            return self._failure
        result = self._environment.call(getattr(self.instance, self._environment.reward_method))
        return value if isinstance(value := number_from(result), Failure) else result
