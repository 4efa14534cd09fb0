"""What every verifier is: one function from a completion and its gold answer to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass

from rlvr.types import Score


@dataclass(frozen=True)
class Verifier:
    name: str
    """`number`, `text`, `math`, `code`, or `/path/to/file.py:function`."""
    check: Callable[[str, str, bool], Score]
    """Takes the completion, the gold answer, and whether the token limit cut the completion off."""
    reference: Callable[[str], str | None] = "<answer>{}</answer>".format
    """A completion that should pass against this gold answer, or None if there is none to try."""
    digest: str | None = None
    """A hash of the source file, for a user's own verifier."""
