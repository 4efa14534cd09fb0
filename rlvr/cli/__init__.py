"""The command line: parse flags, call the function, and print its result."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from rlvr import hardware
from rlvr.cli.exits import exit_on_error
from rlvr.cli.help import EXAMPLES, GroupedHelp
from rlvr.commands.ask import keep_asking
from rlvr.commands.run import run_checkout
from rlvr.jobs.resolve import configured
from rlvr.processes import last_in_process
from rlvr.reporting import terminal
from rlvr.types import Json

_FUNCTIONS = {name: "evaluate" if name == "eval" else name for name in EXAMPLES}
COMMANDS = {name: getattr(import_module(f"rlvr.commands.{each}"), each) for name, each in _FUNCTIONS.items()}
"""Each command is the function of that name, in the module of that name in `rlvr.commands`."""
CHECKOUT = "RLVR_EXPERIMENT"
"""Set by scripts/run, so that `rlvr run` goes through the train.py and eval.py of that folder."""
POSITIONAL = {
    "compare": ("arms", "Two or more of: a run, RUN:base, a checkpoint, an adapter, a model, a URL, a file."),
    "ask": ("question", "The question. Without one, it keeps asking."),
    "runs": ("within", "The folder to search, the current one by default."),
}
"""For a command that takes words without a flag, the option that they give, and its help."""
FAIL_UNDER_STATUS = 3
"""The exit status of --fail-under. A crash has 1, and a mistake 2."""


def main(argv: Sequence[str] | None = None) -> None:
    app = _app("rlvr", "Train with GRPO against a verifier, and measure a lift you can believe.")
    for order, (name, work) in enumerate(COMMANDS.items()):
        if name == "run" and CHECKOUT in os.environ:
            work = partial(run_checkout, Path(os.environ[CHECKOUT]))
        app.command(_entry(name, work), name=name, help=_help(name), sort_key=order)
    with last_in_process() if argv is None else nullcontext(), exit_on_error():
        app(argv, exit_on_error=False, print_error=False)


def with_flags(command: str, work: Callable[..., Any]) -> None:
    """Call `work` with this process's flags, which are those of `rlvr COMMAND`, and print its result as that would."""
    app = _app(f"python {command}.py", _help(command))
    app.default(_entry(command, work))
    with last_in_process(), exit_on_error():
        app(exit_on_error=False, print_error=False)


def _help(command: str) -> str:
    return f"{COMMANDS[command].__doc__}\n\nExample: {EXAMPLES[command]}"


def _app(name: str, summary: str) -> App:
    style = Parameter(show_default=False, negative_iterable=(), negative_none=())
    return App(
        name=name,
        help=summary,
        help_format="plaintext",
        help_formatter=GroupedHelp(),
        default_parameter=style,
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )


def _entry(command: str, work: Callable[..., Any]) -> Callable[..., None]:
    """The function that the parser calls, whose signature gives it the command's flags."""
    kind = COMMANDS[command].options
    extra = {"same_process": True} if command == "train" else {}  # nothing else will need the GPU in this process

    def entry(*, options: Any = None) -> None:
        options = options or kind()
        if command == "ask" and not options.question:
            next_answers = _stdout_to_stderr()(partial(next, keep_asking(options), None))
            while answers := next_answers():
                _show(command, options, answers)
            return
        with _stdout_to_stderr():
            result = work(**options.given | extra)
        if hardware.rank() == 0:
            _show(command, options, result)

    def with_words(*words: str, options: Any = None) -> None:
        value = words if command == "compare" else " ".join(words)
        entry(options=(options or kind()).model_copy(update={POSITIONAL[command][0]: value} if words else {}))

    entry.__annotations__["options"] = with_words.__annotations__["options"] = Annotated[kind, Parameter(name="*")]
    if command not in POSITIONAL:
        return entry
    name, about = POSITIONAL[command]
    with_words.__annotations__["words"] = Annotated[str, Parameter(name=name.upper(), help=about)]
    return with_words


def _show(command: str, options: Any, result: Json) -> None:
    if configured(options).as_json:
        print(json.dumps(result))
    else:
        getattr(terminal, f"show_{command}")(result)
    if result.get("ok") is False:
        sys.exit(2)
    if result.get("passed") is False:
        sys.exit(FAIL_UNDER_STATUS)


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
