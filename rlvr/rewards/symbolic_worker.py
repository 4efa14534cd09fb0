"""The process in which math-verify runs: it answers requests on the connection that is its stdin.

It is run as a script and imports nothing of `rlvr`. math-verify's own timeouts are off: they rest on
a signal handler, which cannot interrupt big-integer arithmetic. The parent kills this process instead.
"""

import contextlib
import faulthandler
import functools
import resource
import sys
from multiprocessing.connection import Connection
from typing import Any


def serve(parent: Connection, memory_bytes: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS refuses, as does a lower limit already in place
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    while True:
        gold, answers, orphan_seconds = parent.recv()  # raises once the parent is gone, which ends the process
        # If the parent dies during an endless computation, this watchdog thread ends the process.
        faulthandler.dump_traceback_later(orphan_seconds, exit=True)
        try:
            reply = _compare(gold, answers)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:200]}
        faulthandler.cancel_dump_traceback_later()
        parent.send(reply)


def _compare(gold: str, answers: list[str]) -> dict[str, Any]:
    from math_verify import verify

    *others, last = map(_parse, answers)
    if not last or not all(verify(other, last, timeout_seconds=None) for other in others):
        return {"answer": None, "correct": False}
    try:
        correct = verify(_parse(gold), last, timeout_seconds=None, raise_on_error=True)
    except (MemoryError, RecursionError):
        raise
    except Exception:  # SymPy raises on pairs that cannot be compared, such as a matrix and a set
        correct = verify(_parse(gold), last, timeout_seconds=None)
    # The last item is the normalised LaTeX. Printing the SymPy object could evaluate it.
    return {"answer": last[-1] if isinstance(last[-1], str) else answers[-1], "correct": bool(correct)}


@functools.lru_cache(maxsize=4096)
def _parse(latex: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    config = [LatexExtractionConfig(boxed_match_priority=0)]
    return parse(f"$\\boxed{{{latex}}}$", config, extraction_mode="first_match", parsing_timeout=None)


if __name__ == "__main__":
    serve(Connection(sys.stdin.fileno()), int(sys.argv[1]))
