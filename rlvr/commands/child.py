"""Run one of our commands in a process of its own. Only its exit frees all that vLLM holds on a GPU."""

import ctypes
import signal
import subprocess
import sys
import threading

from rlvr.commands.options import arguments
from rlvr.errors import Interrupted, UserError
from rlvr.files import Json

_PR_SET_PDEATHSIG = 1


class ChildFailed(UserError):
    """The child has already said why."""

    def __init__(self, command: str, status: int) -> None:
        super().__init__(f"`rlvr {command}` ended with status {status}; its message is above.")
        self.status = status


def run_apart(command: str, values: Json) -> None:
    """Its results go to stderr, as progress of the larger job."""
    words = [sys.executable, "-P", "-m", "rlvr", command, *arguments(values | {"as_json": None})]
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    die_with_us = (lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if libc else None
    with subprocess.Popen(words, stdout=2, preexec_fn=die_with_us) as child:
        # Both arrive as SIGTERM: a terminal sends Ctrl-C to the child too, and it must not count twice.
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, lambda *_: child.terminate()) for number in numbers}
        try:
            status = child.wait()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if status == -signal.SIGKILL:
        raise MemoryError(f"`rlvr {command}` was killed, most likely by the system for want of memory")
    if (stopper := -status if status < 0 else status - 128) in (signal.SIGINT.value, signal.SIGTERM.value):
        raise Interrupted("Stopped. Repeat the command to carry on.", stopper)
    if status:
        raise ChildFailed(command, status)
