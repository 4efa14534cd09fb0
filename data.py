"""Which problems to train on. `None` leaves a choice to the preset; flags override these."""

from typing import Any

from rlvr.scripting import script_model

DATA: Any = None  # gsm8k, demo, a hub id, a file, a folder of splits, or rows that you build here: a list of dicts
QUESTION_COLUMN: str | None = None  # only where the names are unusual
ANSWER_COLUMN: str | None = None


def to_problem(row: dict[str, Any]) -> Any:
    """Edit it to return each row's question, or a dict with a "question" and an "answer", or None to skip the row."""
    return row


def build_dataset(split: str = "train") -> Any:
    """For scripts: the default run's problems, as a `datasets.Dataset` with `prompt`, `question` and `answer`."""
    return script_model().dataset(split)
