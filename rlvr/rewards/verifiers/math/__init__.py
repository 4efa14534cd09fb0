"""The verifier for symbolic answers. The answer is found here, and compared with the gold in a subprocess.

`notation` rewrites a phrase as strict LaTeX, `values` reads that as a value, and `equality` compares two values.
math-verify's own timeouts rest on a signal, which cannot interrupt big-integer arithmetic, so we kill the subprocess.
"""

import contextlib
import faulthandler
import os
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from rlvr.notices import UserError
from rlvr.rewards.answers import MAX_PHRASE, locate
from rlvr.rewards.verifier import Verifier
from rlvr.rewards.verifiers.math.notation import mathematics
from rlvr.rewards.verifiers.text import answer_spans, bare_gold
from rlvr.types import Score

TIMEOUT_SECONDS = 10.0
START_SECONDS = 300.0
MEMORY_BYTES = 2 * 2**30
MAX_TAGS = 8


def math_verifier(timeout: float = TIMEOUT_SECONDS) -> Verifier:
    """A verifier with a worker process of its own, started on first use."""
    worker = _Worker(timeout)

    def check(completion: str, gold: str, cut_off: bool = False) -> Score:
        spans, tagged = answer_spans(completion, cut_off, gold)
        phrases = list(dict.fromkeys(completion[start:end] for start, end in spans))
        if not 0 < len(phrases) <= MAX_TAGS or any(len(phrase) > MAX_PHRASE for phrase in phrases):
            return Score.of(None, False, tagged)
        if len(gold := bare_gold(gold)) > MAX_PHRASE:
            return Score.of(None, False, tagged, error=f"the gold answer is over {MAX_PHRASE} characters")
        is_marked = tagged or bool(locate(completion, cut_off).spans)
        answers = [mathematics(phrase, is_marked) for phrase in phrases]
        if not all(answers):
            return Score.of(None, False, tagged)
        reply = worker.compare(mathematics(gold, is_gold=True), answers)
        if "error" in reply:
            return Score.of(phrases[-1], False, tagged, spans[-1], reply["error"])
        return Score.of(reply["answer"], reply["correct"], tagged, spans[-1] if reply["answer"] else None)

    return Verifier("math", check, numeric=True)


class _Worker:
    """One child process that answers one request at a time, and is replaced after any failure.

    A process pool will not do: the standard one imports the user's script again, and loky's outlives a killed parent.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def compare(self, gold: str, answers: list[str]) -> dict[str, Any]:
        with self._lock:
            reply = None
            try:
                if not self._process or self._owner != os.getpid() or self._process.poll() is not None:
                    self._start()
                reply = self._ask(gold, answers, self._timeout)
            finally:
                # After an interrupt too: a late reply must not be taken for the next request's.
                if (reply is None or "error" in reply) and self._process:
                    self._process.kill()
                    self._process.wait()
            return reply

    def _start(self) -> None:
        root = str(Path(__file__).parents[4])  # the worker must import this copy of rlvr, installed or not
        program = f"import sys; sys.path.insert(0, {root!r}); from {__name__} import _serve; _serve({MEMORY_BYTES})"
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],  # -P keeps the working folder off the path
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # BLAS reserves address space for each thread
                start_new_session=True,  # Ctrl-C is the trainer's to handle, and it still needs verdicts
            )
        self._owner = os.getpid()
        # The first comparison imports SymPy and builds the parser.
        if error := self._ask("x + 1", ["1 + x"], START_SECONDS).get("error"):
            raise UserError(f"math-verify did not start: {error}. Reinstall it: pip install math-verify.")

    def _ask(self, gold: str, answers: list[str], seconds: float) -> dict[str, Any]:
        try:
            self._connection.send((gold, answers, 2 * seconds + 5))
            if self._connection.poll(seconds):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            return {"error": "the math-verify process ended unexpectedly"}
        return {"error": f"math-verify timed out after {seconds:g} s"}


def _serve(memory_bytes: int) -> None:
    """The worker's loop. It answers requests on the connection that is its stdin."""
    import resource

    parent = Connection(sys.stdin.fileno())
    with contextlib.suppress(ValueError, OSError):  # macOS refuses, as does a lower limit already in place
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    while True:
        gold, answers, orphan_seconds = parent.recv()  # raises once the parent is gone, which ends the process
        # If the parent dies during an endless computation, this watchdog thread ends the process.
        faulthandler.dump_traceback_later(orphan_seconds, exit=True)
        try:
            # Only the worker imports SymPy. Doing so here lets a failure, such as a lack of memory, reach the parent.
            from rlvr.rewards.verifiers.math.equality import same
            from rlvr.rewards.verifiers.math.values import read

            *others, last = map(read, answers)
            agree = all(same(last, other) for other in others)
            reply = {"answer": answers[-1] if agree else None, "correct": agree and same(read(gold), last)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:200]}
        faulthandler.cancel_dump_traceback_later()
        parent.send(reply)
