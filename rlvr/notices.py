"""What the user is told on the way: errors, warnings, notes and progress. Stdout holds only results."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

LOG_EVERY_SECONDS = 15
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

CACHE_TOO_SMALL = ("no available memory", "kv cache is needed")
"""How vLLM says that its share of the GPU leaves no room for sequences."""
_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "cublas_status_alloc_failed",
    "free memory on device",
    *CACHE_TOO_SMALL,
)
_FIRST_RANK = os.environ.get("RANK", "0") == "0"

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=not _FIRST_RANK)


class UserError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; the command exits 2."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and what was done is saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def is_out_of_memory(error: BaseException) -> bool:
    """By the message, since vLLM and Unsloth raise torch's error again as a ValueError or RuntimeError."""
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _MEMORY_SIGNS)


def printable(text: str) -> str:
    """Spell out control characters, so that no completion or file can drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def note(message: str) -> None:
    stderr.print(printable(message))


def warn(message: str) -> None:
    stderr.print(printable(f"warning: {message}"), style="yellow")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` under a progress bar, or with a line now and then when stderr is a log."""
    if stderr.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(), console=stderr, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total=total, description=printable(label))
        return
    started = logged = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - logged >= LOG_EVERY_SECONDS:
            logged = now
            # Batched work finishes in bursts, so its first few items say little about the pace.
            left = f", {duration((now - started) / done * (total - done))} left" if total and done > total / 5 else ""
            note(f"{label}: {done}{f'/{total}' if total else ''}{left}")
