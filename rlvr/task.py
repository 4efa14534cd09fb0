"""What training and evaluation must agree on: the problems, the prompt and the verifier."""

from dataclasses import dataclass
from pathlib import Path

from rlvr.config import DataSettings, Settings
from rlvr.data import Layout, Rows, load_splits
from rlvr.errors import UserError
from rlvr.prompt import Prompter
from rlvr.rewards import Shaping, Verifier, load_verifier
from rlvr.types import Splits


@dataclass(frozen=True)
class Task:
    splits: Splits
    prompter: Prompter
    verifier: Verifier
    """Gives both the main reward and every score that is reported."""
    shaping: tuple[Shaping, ...] = ()
    """The user's extra rewards. The prompt brings its format's."""


def source_of(data: object) -> str | Rows:
    """What the loaders take: a name, or the rows themselves."""
    if not isinstance(data, str | Path):
        return data if isinstance(data, Rows) else Rows(data)
    if str(data).startswith("<") and str(data).endswith(">"):
        raise UserError(
            f"The run was given its data as a Python object, {data}, which no file holds. Pass it again, "
            "as in rlvr.evaluate(data=...), or pass a file of the same rows as --data."
        )
    return str(data)


def layout_of(settings: DataSettings) -> Layout:
    return Layout(settings.question_column, settings.answer_column, settings.decimal)


def splits_of(settings: Settings) -> Splits:
    return load_splits(source_of(settings.data), layout_of(settings), validation_size=settings.validation_size)


def open_verifier(given: object, splits: Splits, *, allow_code: bool = False, sandboxed: bool = True) -> Verifier:
    if given == "auto":
        given = "code" if splits.kind == "code" else "number"
    if given == "code" and splits.kind != "code":
        raise UserError("The code verifier needs tasks in HumanEval's format. Pass such --data, or another --verifier.")
    if given == "code" and not allow_code:
        raise UserError("These tasks are checked by running code that the model writes. Pass --allow-code to agree.")
    return load_verifier(given, sandboxed=sandboxed)
