"""The values that every layer passes on: a problem, a rollout of it, that rollout's score, and an estimate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from rlvr.files import digest

T = TypeVar("T")
Tokens = tuple[int, ...]
Json = dict[str, Any]
Message = dict[str, Any]
Finish = Literal["stop", "length"]
Span = tuple[int, int]


class Origin(NamedTuple):
    where: str = "A problem"
    """Such as "file.csv, row 7", ready to open a message."""
    gold_column: str | None = None
    source: str = ""
    """Its set, where several are mixed."""
    generator: str = ""
    """The reasoning-gym source that drew it, whose scorer then checks it."""
    comma_gold: str = ""
    """In a source with decimal commas, the gold as written. The problem's `answer` is this or `point_gold`."""
    point_gold: str = ""
    is_code: bool = False
    """Whether it is a code task in a mix that also has questions."""


@dataclass(frozen=True, slots=True)
class Problem:
    question: str
    """The last user turn."""
    answer: str = ""
    """The gold answer as the source wrote it, if there is one. For a code task, JSON that holds its unit tests."""
    solution: str = ""
    """Worked steps, where the source has them. Worked examples in a prompt use them."""
    row: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Every column of the row that it came from, with native values."""
    history: tuple[Message, ...] = field(default=(), hash=False)
    """The turns before the question, a system turn included."""
    state: str = ""
    """What sets an environment's problem apart from others that open with the same words."""
    structure: Any = field(default=None, compare=False)
    """A gold that is a list or an object. `answer` then holds its JSON."""
    origin: Origin = field(default=Origin(), compare=False)

    @property
    def id(self) -> str:
        """Saved runs know their problems by it, so it cannot change."""
        return digest([self.question, self.answer, *filter(None, [self.history, self.state])])

    @property
    def gold(self) -> Any:
        return self.answer or None if self.structure is None else self.structure

    @property
    def messages(self) -> list[Message]:
        return [*self.history, {"role": "user", "content": self.question}]

    @property
    def wording(self) -> str:
        """The text that identifies the problem when splitting, and when looking for leaks."""
        asked = [turn["content"] for turn in self.messages if turn["role"] == "user"]
        return "\n".join(filter(None, [*asked, self.state]))


@dataclass(frozen=True)
class Splits:
    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    test: tuple[Problem, ...]
    kind: Literal["answer", "code"] = "answer"

    @property
    def problems(self) -> tuple[Problem, ...]:
        return *self.train, *self.validation, *self.test


@dataclass(frozen=True, slots=True)
class Rollout:
    """One completion of a problem, or one episode of several turns."""

    problem: Problem
    text: str
    """The completion, as rewards see it. In an episode, the model's last turn."""
    finish: Finish = "stop"
    prompt_ids: Tokens = ()
    completion_ids: Tokens = ()
    logprobs: tuple[float, ...] = ()
    """The sampler's log-probability of each token. Greedy and saved completions have none."""
    seed: int = 0
    turns: tuple[Message, ...] = ()
    """All that followed the prompt, where tools or an environment could answer."""
    mask: tuple[bool, ...] = ()
    """With `turns`, which of the completion's tokens the model wrote."""
    outcome: Any = None
    """What an environment's `reward` returned, or the `Failure` that ended the episode."""
    environment: Any = field(default=None, compare=False)
    """The episode's instance of the user's class, which a TRL reward may read."""

    @property
    def cut_off(self) -> bool:
        return self.finish == "length"

    @property
    def transcript(self) -> list[Message]:
        return list(self.turns) or [{"role": "assistant", "content": self.text}]


def set_by_set(rollouts: Sequence[Rollout], work: Callable[[str, list[Rollout]], Sequence[T]]) -> list[T]:
    """Call `work` with the name and the rollouts of each set of a mix, and return its results in the original order."""
    names = [each.problem.origin.source for each in rollouts]
    sets = {name: [each for each in rollouts if each.problem.origin.source == name] for name in dict.fromkeys(names)}
    results = {name: iter(work(name, own)) for name, own in sets.items()}
    return [next(results[name]) for name in names]


@dataclass(frozen=True)
class Failure:
    """Takes the place of the result when a user's function raises or runs out of time."""

    cause: str
    kind: str = ""
    """The name of the exception's class."""


@dataclass(frozen=True, slots=True)
class Score:
    value: float
    """The reward in training."""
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
    """From an exact test, which only right-or-wrong outcomes have."""
    fixed: int = 0
    broken: int = 0
    clusters: int | None = None
    """How many independent groups the items fall into, where some are related."""
    rests_on_errors: bool = False
    """Whether it could be chance, had the verifier passed the completions on which it failed."""

    @property
    def significant(self) -> bool:
        """Whether the change, up or down, is too large to be chance."""
        low, high = self.ci
        return not (low <= 0 <= high or self.rests_on_errors) and (self.p_value is None or self.p_value < 0.05)

    @property
    def is_gain(self) -> bool:
        return self.significant and self.value > 0
