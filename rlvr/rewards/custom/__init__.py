"""Load a user's function, and call it under a time limit. Verifiers, rewards, tools and environments all use this.

Errors from a user's code are saved in files that people share, so keys and passwords are removed from them.
"""

import _signal
import asyncio
import ctypes
import faulthandler
import inspect
import os
import re
import reprlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import quote

from rlvr.files import digest, file_digest
from rlvr.notices import UserError
from rlvr.rewards.verifier import file_part, function_part
from rlvr.types import Failure

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|WEBHOOK|_(?:PAT|PWD|DSN)$", re.IGNORECASE)
_SHORTEST_SECRET = 6  # shorter values are settings, as in TOKENIZERS_PARALLELISM=false
# `requests` quotes a URL without its host, and `urllib` one with spaces in its query.
_QUERY = re.compile(r"(/[^\s/?]*\?|&(?=[\w-]+=))\S+")
_LOGIN = re.compile(r"(?<=://)\S{1,500}@")
_UNCUT = reprlib.Repr()
_UNCUT.maxstring = _UNCUT.maxother = 10**9

_MAX_DEPTH = 12
"""How deep the hash of a callable goes, since a callable may refer to itself."""

GRACE_SECONDS = 60
"""Compiled code cannot be interrupted. This long after the limit, the process prints a traceback and exits."""
ASYNC_CALLS = 32
"""How many async calls overlap without --concurrency."""
_WORKER = "rlvr-call"
"""The name of the threads in which calls overlap."""
_STARTING = threading.Lock()
_STDERR = 2
_WATCHED_UNTIL: ContextVar[list[float] | None] = ContextVar("watched_until", default=None)
"""Within `many_calls`, a list of one item: the time at which the watchdog will end the process."""


@dataclass(frozen=True)
class UserFunction:
    name: str
    """`/path/file.py:function`, or `<object HASH>:function` if it cannot be loaded again from a file."""
    digest: str
    function: Callable[..., Any]
    file: str
    extract_answer: Callable[[str], Any] | None = None
    reference: Callable[[str], Any] | None = None
    """A verifier uses these two functions if its file defines them."""

    def __str__(self) -> str:
        return self.name


class TimeUp(BaseException):
    """Not an `Exception`, so that the function's own `except Exception` does not catch it."""


def user_function(given: object, setting: str = "verifier") -> UserFunction:
    """`given` is `file.py:function` or the function itself. `setting` names its option in error messages."""
    if isinstance(given, UserFunction):
        return given
    if not callable(given):
        file, name = file_part(str(given)), function_part(str(given))
        if file.startswith("<object"):
            raise UserError(
                f"The run was given {name} as a Python object, which no file holds. Pass it again, "
                f"as in rlvr.evaluate({setting}=...), or name one in a file with --{setting.replace('_', '-')}."
            )
        if not file.endswith(".py") or not name.isidentifier():
            raise UserError(f"{str(given)!r} does not name a function. Write it as path/to/file.py:function.")
        return function_in(names_in(file), name)
    name = getattr(given, "__name__", type(given).__name__)
    namespace = getattr(given, "__globals__", {})
    in_a_file = namespace.get("__name__") != "__main__" and Path(namespace.get("__file__") or "").is_file()
    if in_a_file and namespace.get(name) is given:
        return function_in(namespace, name)
    code = digest(_contents(given))
    file = given.__code__.co_filename if inspect.isfunction(given) else ""
    return UserFunction(f"<object {code}>:{name}", code, given, file)


def function_in(namespace: Mapping[str, Any], name: str) -> UserFunction:
    """A function of a module that has already run, given that module's globals."""
    path = Path(namespace["__file__"]).resolve()
    if not callable(function := namespace.get(name)):
        own = [key for key, value in namespace.items() if getattr(value, "__globals__", None) is namespace]
        fix = f"Name one that it defines: {', '.join(own)}" if own else "Define it there"
        raise UserError(f"{path} has no function {name!r}. {fix}.")
    helpers = {key: namespace[key] for key in ("extract_answer", "reference") if callable(namespace.get(key))}
    return UserFunction(f"{path}:{name}", file_digest(path), function, namespace["__file__"], **helpers)


def names_in(file: str) -> Mapping[str, Any]:
    """What a user's file defines. Each version runs once, from its source, so that what runs is what was hashed."""
    path = Path(file).expanduser().resolve()
    try:
        source = path.read_bytes()
        name = f"rlvr_user_{digest([str(path), file_digest(path)])}"
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if name in sys.modules:
        return vars(sys.modules[name])
    module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up by name
    module.__file__ = str(path)
    folder = str(path.parent)
    sys.path.insert(0, folder)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        cause = _describe(error, str(path))
        raise UserError(f"{path} failed to load: {cause}. Fix the file so that Python can import it.") from None
    finally:
        # Siblings stay importable, but last, so that they cannot shadow a library imported later.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    return vars(module)


def guarded(call: Callable[[], Any], file: str, seconds: float) -> Any:
    """What `call` returns, awaited if it is async, or a `Failure` that names the line of `file` that went wrong."""
    deadline = time.monotonic() + seconds
    late = f"ran past the time limit of {seconds:g} s"
    has_alarm = threading.current_thread() is threading.main_thread() and not signal.getitimer(signal.ITIMER_REAL)[0]
    run = _with_alarm if has_alarm else _with_timer
    if threading.current_thread().name.startswith(_WORKER):
        run = _beside_others
    try:
        if inspect.iscoroutine(result := run(call, seconds)):
            return _awaited(result, seconds)
    except TimeUp as error:
        return Failure(late + _line_in(file, error), "TimeUp")
    except (Exception, SystemExit) as error:
        result = Failure(_describe(error, file), type(error).__name__)
    return result if time.monotonic() < deadline else Failure(late, "TimeUp")  # it may have caught the interruption


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def in_order(calls: Sequence[tuple[Callable[[], Any], bool]], concurrency: int | None) -> Iterator[Any]:
    """The result of each call, which comes with whether the user's function behind it is async.

    Async calls overlap. A plain function may not be safe in a thread, so it gets one only if `concurrency` is given.
    """
    pool = ThreadPoolExecutor(concurrency or ASYNC_CALLS, _WORKER)
    try:
        begun = [
            pool.submit(copy_context().run, call).result if concurrency != 1 and (waits or concurrency) else call
            for call, waits in calls
        ]
        yield from (result() for result in begun)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def timed_out(result: object) -> bool:
    return isinstance(result, Failure) and result.kind == "TimeUp"


@contextmanager
def many_calls() -> Iterator[None]:
    """Let calls share one watchdog, which takes longer to start than most calls take. Do nothing slow in between."""
    token = _WATCHED_UNTIL.set([0.0])
    try:
        yield
    finally:
        _WATCHED_UNTIL.reset(token)
        faulthandler.cancel_dump_traceback_later()


def redacted_repr(result: object) -> str:
    """What a user's function returned, for an error message."""
    return _redacted(_UNCUT.repr(result), 100)


def _contents(value: Any, depth: int = 0) -> Any:
    """What to hash: a callable's code and the numbers and strings bound into it, but no state that may change."""
    if isinstance(value, str | bytes | int | float):
        return repr(value)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, frozenset):
        return sorted(str(_contents(member, depth + 1)) for member in value)
    return [_contents(part, depth + 1) for part in _parts(value)]


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple):
        return value
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, partial):
        return value.func, value.args, *value.keywords.items()
    if inspect.isfunction(value):
        bound = dict(inspect.getclosurevars(value).nonlocals) | (value.__kwdefaults__ or {})
        return value.__code__, value.__defaults__, *bound.items()
    if inspect.ismethod(value):
        return value.__func__, *getattr(value.__self__, "__dict__", {}).items()
    if inspect.isclass(value):
        return value.__qualname__, *(item for item in vars(value).items() if inspect.isfunction(item[1]))
    if inspect.isroutine(value):
        return (value.__qualname__,)
    return (type(value).__qualname__, value.__call__) if callable(value) else ()


def _with_timer(call: Callable[[], Any], seconds: float) -> Any:
    """This works in any thread, but takes effect only once a blocking call has returned."""
    arguments = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(TimeUp)
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
    try:
        timer.start()
        return call()
    finally:
        timer.cancel()
        timer.join()


def _beside_others(call: Callable[[], Any], seconds: float) -> Any:
    """Off the main thread nothing interrupts a blocking call, so it gets a thread that can be left behind."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=[run], daemon=True)
    thread.start()
    if not wait([outcome], seconds).done:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(TimeUp))
        raise TimeUp
    return outcome.result()


def _with_alarm(call: Callable[[], Any], seconds: float) -> Any:
    """This also interrupts a blocking call, but works only on the main thread."""
    previous = _signal.signal(signal.SIGALRM, _interrupt)  # `signal.signal` wraps it, and takes ten times as long
    shared = _WATCHED_UNTIL.get()
    end = time.monotonic() + seconds + GRACE_SECONDS
    if not (shared and end - 1 < shared[0] <= end):  # a shared watchdog will do if it fires at most a second early
        faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, exit=True, file=_STDERR)
        if shared:
            shared[0] = end
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, 0.25)  # it repeats, in case a bare `except:` catches it
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not shared:
            faulthandler.cancel_dump_traceback_later()
        _signal.signal(signal.SIGALRM, previous)


def _interrupt(*_: Any) -> None:
    raise TimeUp


def _awaited(coroutine: Coroutine[Any, Any, Any], seconds: float) -> Any:
    """Its time starts when the loop is free, since another async function may block that."""
    with _STARTING:
        deadline, outcome = time.monotonic() + seconds, asyncio.run_coroutine_threadsafe(coroutine, _loop())
        if not wait([asyncio.run_coroutine_threadsafe(asyncio.sleep(0), _loop())], seconds).done:
            _loop.cache_clear()  # later calls get a new loop, and do not wait behind this one
    if not wait([outcome], deadline - time.monotonic()).done:
        outcome.cancel()
        raise TimeUp
    return outcome.result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all calls, since an async client works on only one. It has its own thread, as Jupyter needs."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio stops its loop when a task raises one of these
                loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop


def _redacted(text: str, limit: int = 300) -> str:
    """The text without secrets. It is shortened last, because half a key would not be recognised."""
    secrets = [each.strip() for name, each in os.environ.items() if _SECRET_NAME.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            for form in secret, repr(secret)[1:-1], quote(secret, safe="", errors="replace"):
                text = text.replace(form, "***")
    return _LOGIN.sub("***@", _QUERY.sub(r"\1***", text))[:limit]


def _describe(error: BaseException, file: str) -> str:
    """An exception in one line, with the line of the user's file that it came through."""
    return _redacted(f"{type(error).__name__}: {error}") + _line_in(file, error)


def _line_in(file: str, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" (line {lines[-1]})" if lines else ""


os.register_at_fork(after_in_child=_loop.cache_clear)  # the loop's thread does not survive a fork
