"""Stop signals and subprocesses. Training may need a subprocess, since only its exit frees vLLM's GPU memory."""

import atexit
import codecs
import ctypes
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from rlvr.files import write_bytes
from rlvr.notices import Interrupted, UserError, is_out_of_memory

R = TypeVar("R")

_PR_SET_PDEATHSIG = 1
STOP_SIGNALS = tuple(each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGUSR1"))
"""The signals that ask a run to save and stop. SLURM users send SIGUSR1 when the job's time is nearly up."""


@contextmanager
def on_stop_signal(handle: Callable[[int], None], numbers: Sequence[int] = STOP_SIGNALS) -> Iterator[None]:
    """Within the block, each of these signals calls `handle` with its number. Only the main thread can arrange that."""
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {each: signal.signal(each, lambda number, _: handle(number)) for each in numbers}
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


def stopping_as_on_ctrl_c() -> AbstractContextManager[None]:
    """The other signals raise as Ctrl-C does, so that a command removes its scratch files before it ends."""
    command = os.getpid()

    def stop(number: int) -> None:
        if os.getpid() != command:  # a library's forked worker inherits the handler, and is meant to die
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise Interrupted("Stopped. Repeat the command to carry on from what was saved.", number)

    return on_stop_signal(stop, [each for each in STOP_SIGNALS if signal.getsignal(each) == signal.SIG_DFL])


class ChildFailed(UserError):
    """The child has already said why."""

    def __init__(self, status: int) -> None:
        super().__init__(f"A child process ended with status {status}; its message is above.")
        self.status = status


def run_in_subprocess(work: Callable[[], R]) -> R:
    """Returns what `work` returns, and raises the errors that are the user's to fix."""
    import cloudpickle  # which can also send a lambda, or a function from a notebook

    with TemporaryDirectory(prefix="rlvr-") as scratch:
        call, answer = Path(scratch, "call"), Path(scratch, "answer")
        try:
            call.write_bytes(pickle.dumps((sys.path, cloudpickle.dumps(work))))
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(
                f"On a GPU, training has a process of its own, and a function or row cannot be sent there: {error}. "
                "Have the function open what it needs when it is called, or pass same_process=True."
            ) from None
        try:
            run_python(["-P", "-u", "-m", __name__, str(call), str(answer)], stdout=2)
        except ChildFailed:
            if not answer.exists():  # otherwise it did its work, and a library crashed as it exited
                raise
        outcome = pickle.loads(answer.read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_python(words: list[str], stdout: int) -> None:
    """Run Python in a subprocess, which gets our signals and is killed if we are."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    die_with_us = (lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if libc else None
    # A notebook shows what is written to sys.stderr, and may never show descriptor 2.
    relays = stdout == 2 and sys.stderr is not sys.__stderr__
    output, errors = (subprocess.PIPE, subprocess.STDOUT) if relays else (stdout, None)
    with (
        subprocess.Popen([sys.executable, *words], stdout=output, stderr=errors, preexec_fn=die_with_us) as child,
        # Ctrl-C goes on as SIGTERM, since a terminal sends it to the child too and it must not count twice.
        on_stop_signal(lambda number: child.send_signal(signal.SIGTERM if number == signal.SIGINT else number)),
    ):
        if child.stdout:
            _relay(child, child.stdout.fileno())
        status = child.wait()
    if status == -signal.SIGKILL:
        raise MemoryError("A child process was killed, most likely by the system because memory ran out")
    if (stopper := -status if status < 0 else status - 128) in STOP_SIGNALS:
        raise Interrupted("Stopped. Repeat the command to carry on.", stopper)
    if status:
        raise ChildFailed(status)


def _relay(child: subprocess.Popen, pipe: int) -> None:
    """Copy its output to sys.stderr until it ends. A process that it leaves behind may keep the pipe open."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while True:
        ended = child.poll() is not None
        if select.select([pipe], [], [], 0.1)[0]:
            if not (chunk := os.read(pipe, 2**16)):
                return
            print(decoder.decode(chunk), end="", file=sys.stderr, flush=True)
        elif ended:
            return


@contextmanager
def last_in_process() -> Iterator[None]:
    """Around a process's last work, so that the process exits with the status of that work.

    Unsloth's vLLM engine cannot be closed, and freeing its memory while it sleeps can abort the interpreter as it
    shuts down. So a process that has loaded Unsloth ends before the libraries' exit handlers run.
    """

    def exit_now(status: int) -> None:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1 if hasattr(sys, "last_value") else status)  # Python sets it on an uncaught exception

    status = 0
    try:
        yield
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise
    finally:
        if "unsloth" in sys.modules:
            atexit.register(exit_now, status)  # the last to be registered runs first


def _serve(call: Path, answer: Path) -> None:
    path, work = pickle.loads(call.read_bytes())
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
    write_bytes(answer, pickle.dumps(outcome))


if __name__ == "__main__":
    with last_in_process():
        _serve(*map(Path, sys.argv[1:]))
