"""What every verifier is: one function from a completion and its gold answer to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Verdict:
    answer: str | None
    """The completion's answer in canonical form, or None where it gave no usable one."""
    correct: bool
    tagged: bool = False
    """Whether the answer stood in `<answer>` tags."""
    span: tuple[int, int] | None = None
    """Where the answer stands in the completion."""
    error: str | None = None
    """Why the verifier itself failed, if it did. Such verdicts are wrong, and counted apart."""


@dataclass(frozen=True)
class Verifier:
    name: str
    """`number`, `text`, `math`, `code`, or `/path/to/file.py:function`."""
    check: Callable[[str, str, bool], Verdict]
    """Takes the completion, the gold answer, and whether the token limit cut the completion off."""
    reference: Callable[[str], str | None] = "<answer>{}</answer>".format
    """A completion that should pass against this gold answer, or None if there is none to try."""
    digest: str | None = None
    """A hash of the source file, for a user's own verifier."""
