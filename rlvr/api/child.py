"""Call a function in a process of its own. Only its exit frees all that vLLM holds on a GPU."""

import ctypes
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from rlvr.errors import Interrupted, UserError, is_out_of_memory

R = TypeVar("R")

_PR_SET_PDEATHSIG = 1


class ChildFailed(UserError):
    """The child has already said why."""

    def __init__(self, status: int) -> None:
        super().__init__(f"A child process ended with status {status}; its message is above.")
        self.status = status


def call_apart(work: Callable[[], R]) -> R:
    """Returns what `work` returns, and raises the errors that are the user's to fix."""
    import cloudpickle  # which can also send a lambda, or a function from a notebook

    with TemporaryDirectory(prefix="rlvr-") as scratch:
        exchange = Path(scratch) / "call"
        try:
            exchange.write_bytes(pickle.dumps((sys.path, cloudpickle.dumps(work))))
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(
                f"On a GPU, training has a process of its own, and a function or row cannot be sent there: {error}. "
                "Have the function open what it needs when it is called, or pass same_process=True."
            ) from None
        run_python(["-P", "-m", __name__, str(exchange)], stdout=2)
        outcome = pickle.loads(exchange.read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_python(words: list[str], stdout: int) -> None:
    """A child that gets our signals and dies with us."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    die_with_us = (lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if libc else None
    with subprocess.Popen([sys.executable, *words], stdout=stdout, preexec_fn=die_with_us) as child:
        # Both arrive as SIGTERM: a terminal sends Ctrl-C to the child too, and it must not count twice.
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, lambda *_: child.terminate()) for number in numbers}
        try:
            status = child.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if status == -signal.SIGKILL:
        raise MemoryError("A child process was killed, most likely by the system for want of memory")
    if (stopper := -status if status < 0 else status - 128) in (signal.SIGINT.value, signal.SIGTERM.value):
        raise Interrupted("Stopped. Repeat the command to carry on.", stopper)
    if status:
        raise ChildFailed(status)


def _serve(exchange: Path) -> None:
    path, work = pickle.loads(exchange.read_bytes())
    sys.path += [folder for folder in path if folder not in sys.path]  # last, so that no data.py shadows a library
    try:
        outcome = pickle.loads(work)()
    except KeyboardInterrupt as stop:
        sys.exit(128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT))
    except UserError as error:
        outcome = UserError(str(error))
    except Exception as error:
        if not (is_out_of_memory(error) or isinstance(error, OSError)):
            raise
        outcome = MemoryError(str(error)) if is_out_of_memory(error) else error
    exchange.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
