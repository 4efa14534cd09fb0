"""A problem, and a data set's problems by split."""

from dataclasses import dataclass
from typing import Literal

from rlvr.files import digest


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    answer: str
    """The gold answer as the source wrote it. For a code task, JSON that holds its unit tests."""
    solution: str = ""
    """Worked steps, where the source has them. Worked examples in a prompt use them."""

    @property
    def id(self) -> str:
        return digest([self.question, self.answer])


@dataclass(frozen=True)
class Splits:
    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    test: tuple[Problem, ...]
    kind: Literal["answer", "code"] = "answer"
