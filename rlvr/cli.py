"""The command line: parse flags, call the command, print its result, and turn mistakes into one message."""

import errno
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from types import ModuleType
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from rlvr import hardware
from rlvr.commands import (
    audit,
    choice,
    contamination,
    doctor,
    evaluate,
    export,
    judge,
    passk,
    perplexity,
    report,
    run,
    samples,
    train,
)
from rlvr.commands.child import ChildFailed
from rlvr.config import explain
from rlvr.console import note, printable
from rlvr.errors import Interrupted, UserError, is_out_of_memory
from rlvr.files import Json
from rlvr.reporting.card import show_export
from rlvr.reporting.html import show_report
from rlvr.reporting.judge import show_judge
from rlvr.reporting.lift import show_doctor, show_evaluation, show_training
from rlvr.reporting.metrics import show_audit, show_choice, show_contamination, show_passk, show_perplexity
from rlvr.reporting.samples import show_samples

OUT_OF_MEMORY = (
    "Out of memory. Lower --max-tokens, or on several processes --micro-batch. On a GPU, stop other programs "
    "that use it, change vLLM's share with --gpu-memory, or pass --load-in-4bit or a smaller --model. "
    "Checkpoints and saved completions are intact."
)


@dataclass(frozen=True)
class Command:
    work: Callable[..., Json]
    show: Callable[[Json], None]
    summary: str

    @property
    def options(self) -> type:
        return self.work.__annotations__["options"]


COMMANDS = {
    "run": Command(run.run, show_evaluation, "Train, evaluate and write the report."),
    "train": Command(train.train, show_training, "Train a LoRA adapter with GRPO, or resume."),
    "eval": Command(evaluate.evaluate, show_evaluation, "Measure pass@1 with the adapter off and on."),
    "samples": Command(samples.samples, show_samples, "Read base and tuned completions side by side."),
    "audit": Command(audit.audit, show_audit, "Try to explain the lift away."),
    "report": Command(report.report, show_report, "Write one HTML page about a run, or compare runs."),
    "passk": Command(passk.passk, show_passk, "Measure pass@k and majority vote."),
    "perplexity": Command(perplexity.perplexity, show_perplexity, "Measure perplexity on a text."),
    "choice": Command(choice.choice, show_choice, "Measure multiple-choice accuracy, as on MMLU."),
    "judge": Command(judge.judge, show_judge, "Compare open-ended answers with a second model."),
    "contamination": Command(contamination.contamination, show_contamination, "Find leaked test items."),
    "export": Command(export.export, show_export, "Merge the adapter into a standard model folder."),
    "doctor": Command(doctor.doctor, show_doctor, "Check this machine, and say what to fix."),
}


def main(argv: Sequence[str] | None = None) -> None:
    app = _app("rlvr", "Train with GRPO against a verifier, and measure a lift you can believe.")
    for order, (name, command) in enumerate(COMMANDS.items()):
        app.command(_entry(command, command.work), name=name, help=command.summary, sort_key=order)
    _dispatch(app, argv)


def script(name: str, *experiment: ModuleType) -> None:
    """Run `train` or `eval` with the choices made in the checkout's model.py, data.py and rewards.py."""
    from rlvr.experiment import settings_of

    command = COMMANDS[name]
    app = _app(f"python {name}.py", command.summary)
    app.default(_entry(command, lambda options: command.work(options, settings_of(*experiment))))
    _dispatch(app, None)


def _app(name: str, summary: str) -> App:
    style = Parameter(show_default=False, negative_iterable=(), negative_none=())
    return App(
        name=name,
        help=summary,
        help_format="plaintext",
        default_parameter=style,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )


def _entry(command: Command, work: Callable[..., Json]) -> Callable[..., None]:
    def entry(*, options: Any = None) -> None:
        options = options or command.options()
        with _stdout_to_stderr():
            result = work(options)
        if hardware.rank() != 0:
            return
        if options.as_json:
            print(json.dumps(result))
        else:
            command.show(result)
        if result.get("ok") is False:
            sys.exit(2)

    entry.__annotations__["options"] = Annotated[command.options, Parameter(name="*")]
    return entry


def _dispatch(app: App, argv: Sequence[str] | None) -> None:
    try:
        app(argv, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        note(str(stop) or "Interrupted. Repeat the command to carry on from what was saved.")
        sys.exit(128 + (stop.signal if isinstance(stop, Interrupted) else 2))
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
    if isinstance(error, CycloptsError):
        cause = error.__cause__
        return explain(cause, []) if isinstance(cause, ValidationError) else f"{error} See --help."
    if is_out_of_memory(error):
        return f"{OUT_OF_MEMORY}\n({str(error).partition(chr(10))[0][:300] or type(error).__name__})"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "The disk is full. What was saved before is intact: free some space and repeat the command."
    if isinstance(error, OSError) and error.errno in (
        errno.EACCES,
        errno.EROFS,
        errno.ENOTDIR,
        errno.EEXIST,
        errno.EISDIR,
    ):
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return _message(error.__cause__) if error.__cause__ else None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Unsloth and vLLM print as they go, from C and from child processes too. Stdout is for results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
