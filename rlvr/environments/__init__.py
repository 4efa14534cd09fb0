"""What answers the model between its turns: tools (`tools.py`), or a user's environment class (`custom.py`)."""

from typing import Any, Protocol

from rlvr.rewards.custom import UserFunction
from rlvr.rewards.verifier import CallOptions
from rlvr.types import Json, Message, Problem


class Episode(Protocol):
    instance: Any
    """The episode's own instance of the user's class, if there is one."""

    def respond(self, turn: Message, last: bool) -> list[Message] | None:
        """The messages to say back. Return `[]` when finished, or `None` if the turn limit cut the episode off."""

    def outcome(self) -> Any:
        """The value of `Rollout.outcome`, once the episode is over."""


class Environment(Protocol):
    max_turns: int
    options: CallOptions
    functions: list[UserFunction]
    """The user's code behind it, which a run records."""
    schemas: list[Json]
    """The tools that the prompt must offer."""

    def begin(self, problem: Problem) -> Episode: ...

    def is_async(self, turn: Message | None) -> bool:
        """Whether only async functions answer this turn; or with None, give the outcome."""
