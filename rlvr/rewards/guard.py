"""One call to a user's function: awaited if it is async, held to a time limit, and never raising."""

import asyncio
import faulthandler
import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from rlvr.rewards.user_function import describe
from rlvr.types import Failure

FASTER = "Make it faster, or raise --time-limit."
GRACE_SECONDS = 60
"""Compiled code cannot be interrupted. This long after the limit, the process prints where it stands, and ends."""
_STDERR = 2


class TimeUp(BaseException):
    """No `Exception`, so that the function's own `except Exception` lets it through."""


def guarded(call: Callable[[], Any], file: str, seconds: float) -> Any:
    """What `call` returns, or a `Failure` that names the line of `file` where it went wrong."""
    try:
        with _alarm(seconds):
            result = call()
            return _awaited(result) if inspect.iscoroutine(result) else result
    except TimeUp as error:
        return Failure(describe(error, file).removeprefix("TimeUp: "), "TimeUp")
    except (Exception, SystemExit) as error:
        return Failure(describe(error, file), type(error).__name__)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Only the main thread can be interrupted. A call within another is held to the outer one's limit."""
    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def interrupt(*_: Any) -> None:
        raise TimeUp(f"ran past the time limit of {seconds:g} s")

    previous = signal.signal(signal.SIGALRM, interrupt)
    faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, exit=True, file=_STDERR)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.25)  # again and again, for a loop with a bare `except:`
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, previous)


def _awaited(coroutine: Any) -> Any:
    future = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    try:
        return future.result()
    finally:
        future.cancel()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since a client belongs to the loop that first used it; in a thread, since Jupyter has one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_loop.cache_clear)  # its thread stays behind
