"""Overlapping the calls of a user's functions that wait, as on a judge or a database."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from rlvr.rewards.custom import WORKER

T = TypeVar("T")

ASYNC_CALLS = 32
"""How many async calls overlap without --concurrency."""


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def in_order(calls: Sequence[tuple[Callable[[], T], bool]], concurrency: int | None) -> Iterator[T]:
    """The result of each call, which comes with whether the user's function behind it is async.

    Async calls overlap. A plain function may not be safe in a thread, so it gets one only if `concurrency` is given.
    """
    pool = ThreadPoolExecutor(concurrency or ASYNC_CALLS, WORKER)
    try:
        begun = [
            pool.submit(copy_context().run, call).result if concurrency != 1 and (waits or concurrency) else call
            for call, waits in calls
        ]
        yield from (result() for result in begun)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
