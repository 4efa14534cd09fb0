"""Which problems to train on. `None` leaves a choice to the preset; flags override these."""

from typing import Any

DATA: str | None = "colours.csv"  # gsm8k, demo, a hub id, a file, or a folder of splits
QUESTION_COLUMN: str | None = "Sentence"  # only where the names are unusual
ANSWER_COLUMN: str | None = "Number"


def build_dataset(split: str = "train") -> Any:
    """For scripts: the default run's problems, as a `datasets.Dataset` with `prompt` and `answer`."""
    from eval import experiment
    from rlvr.scripting import script_model

    return script_model(experiment()).dataset(split)
