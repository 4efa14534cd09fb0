"""How a command ends when something goes wrong: one message, and the right exit status."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cyclopts import CycloptsError, UnknownOptionError
from pydantic import ValidationError

from rlvr.notices import Interrupted, UserError, is_out_of_memory, note, printable
from rlvr.processes import ChildFailed, stopping_as_on_ctrl_c
from rlvr.settings.fields import closest, explain

OUT_OF_MEMORY = (
    "Out of memory. Lower --max-tokens, or on several processes --micro-batch. On a GPU, stop other programs "
    "that use it, change vLLM's share with --gpu-memory, or pass --load-in-4bit or a smaller --model. "
    "Checkpoints and saved completions are intact."
)
_BAD_PATH = errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.EISDIR


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        with stopping_as_on_ctrl_c():
            yield
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        note(str(stop) or "Interrupted. Repeat the command to carry on from what was saved.")
        cause = stop if isinstance(stop, Interrupted) else stop.__context__  # a command may have reworded it
        sys.exit(128 + (cause.signal if isinstance(cause, Interrupted) else 2))
    except ChildFailed as failure:
        sys.exit(failure.status)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        print(printable(f"error: {message}"), file=sys.stderr)
        sys.exit(2)


def _message(error: BaseException) -> str | None:
    """What to tell the user, or None for a bug, which keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, UnknownOptionError):
        return _unknown_flag(error)
    if isinstance(error, CycloptsError):
        cause = error.__cause__
        return explain(cause) if isinstance(cause, ValidationError) else f"{error} See --help."
    if is_out_of_memory(error):
        return f"{OUT_OF_MEMORY}\n({str(error).partition(chr(10))[0][:300] or type(error).__name__})"
    if _errno(error) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. What was saved before is intact: free some space and repeat the command."
    if isinstance(error, OSError) and error.errno in _BAD_PATH:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return _message(error.__cause__) if error.__cause__ else None


def _unknown_flag(error: UnknownOptionError) -> str:
    """The parser's own message suggests flags that are only faintly like the one given."""
    given = (error.token.keyword or error.token.value).partition("=")[0]
    known = [name.lstrip("-") for argument in error.argument_collection if argument.parse for name in argument.names]
    close = closest(given.lstrip("-"), known)
    return f"Unknown option {given}. " + (f"Did you mean --{' or --'.join(close)}?" if close else "See --help.")


def _errno(error: BaseException) -> int | None:
    """safetensors and tokenizers write from Rust, and give the system's error number only in their message."""
    if isinstance(error, OSError):
        return error.errno
    found = re.search(r"\(os error (\d+)\)", str(error))
    return int(found[1]) if found else None
