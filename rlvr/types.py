"""The values that every layer passes on: a problem, a rollout of it, that rollout's score, and an estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from rlvr.files import digest

Tokens = tuple[int, ...]
Message = dict[str, str]
Finish = Literal["stop", "length"]
Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    answer: str = ""
    """The gold answer as the source wrote it. For a code task, JSON that holds its unit tests."""
    solution: str = ""
    """Worked steps, where the source has them. Worked examples in a prompt use them."""
    row: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Every column of the row that it came from, with native values."""

    @property
    def id(self) -> str:
        """Saved runs know their problems by it, so it cannot change."""
        return digest([self.question, self.answer])

    @property
    def messages(self) -> list[Message]:
        return [{"role": "user", "content": self.question}]


@dataclass(frozen=True)
class Splits:
    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    test: tuple[Problem, ...]
    kind: Literal["answer", "code"] = "answer"


@dataclass(frozen=True, slots=True)
class Rollout:
    """One try at a problem."""

    problem: Problem
    text: str
    """The completion, as rewards see it."""
    finish: Finish = "stop"
    prompt_ids: Tokens = ()
    completion_ids: Tokens = ()
    logprobs: tuple[float, ...] = ()
    """Of each token, as the sampler drew it. Greedy and saved completions have none."""
    seed: int = 0

    @property
    def cut_off(self) -> bool:
        return self.finish == "length"


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    """What training is paid."""
    correct: bool = False
    """What evaluation counts."""
    answer: str | None = None
    """The completion's answer in canonical form, or None where it gave no usable one."""
    tagged: bool = False
    """Whether the answer stood in answer tags."""
    span: Span | None = None
    """Where the answer stands in the completion."""
    error: str | None = None
    """Why the verifier itself failed, if it did. Such scores are wrong, and counted apart."""

    @classmethod
    def of(
        cls, answer: str | None, correct: bool, tagged: bool = False, span: Span | None = None, error: str | None = None
    ) -> "Score":
        """For an answer that is either right or wrong."""
        return cls(float(correct), correct, answer, tagged, span, error)


class Reward(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def weight(self) -> float: ...

    def __call__(self, rollouts: Sequence[Rollout]) -> list[Score]: ...


@dataclass(frozen=True)
class Estimate:
    """How much one arm gains over another, on the same items."""

    n: int
    value: float
    ci: tuple[float, float]
    """The 95% interval."""
    p_value: float | None = None
    """Of an exact test, which only right-or-wrong outcomes have."""
    fixed: int = 0
    broken: int = 0

    @property
    def significant(self) -> bool:
        """Whether the change, up or down, is too large to be chance."""
        low, high = self.ci
        return not low <= 0 <= high and (self.p_value is None or self.p_value < 0.05)
