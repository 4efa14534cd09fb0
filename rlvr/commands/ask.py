"""`rlvr ask`: put a question to the base and to the tuned model, with the run's prompt and tools."""

from collections.abc import Iterator
from typing import Any

from rlvr.commands.predict import Answerer, open_answerer
from rlvr.jobs.options import AskOptions, takes
from rlvr.jobs.resolve import resolve
from rlvr.notices import UserError, stderr, warn
from rlvr.types import Json, Problem


@takes(AskOptions)
def ask(options: AskOptions) -> Json:
    """Ask the base and the tuned model a question."""
    answerer = _open(options)
    if not (options.question or "").strip():
        raise UserError('There is no question. Pass one, as in rlvr.ask(question="What is 2 + 2?").')
    return _answers(answerer, str(options.question))


def keep_asking(options: AskOptions) -> Iterator[Json]:
    """Answer each line of the input. The weights are loaded once."""
    answerer = _open(options)
    while True:
        stderr.print("question (Ctrl-D ends): ", end="", style="bold")
        try:
            if question := input().strip():
                yield _answers(answerer, question)
        except EOFError:
            return
        except UserError as error:  # such as a question that is too long
            warn(str(error))


def _open(options: AskOptions) -> Answerer:
    if (job := resolve(options)).settings.env:
        raise UserError("An environment makes its problems from rows. Pass a file of them to `rlvr predict`.")
    return open_answerer(job)


def _answers(answerer: Answerer, question: str) -> Json:
    weights, problems = answerer.weights, [Problem(question.strip())]
    arms: Any = weights.by_arm(lambda adapter: answerer.answer(weights.engine, adapter, problems)[0])
    return {"question": problems[0].question, **arms}
