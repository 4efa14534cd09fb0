"""Which model to train, and how to ask it. `None` leaves a choice to the preset; flags override these."""

from typing import Any

MODEL: str | None = "model"  # a hub id or a folder
INSTRUCTION: str | None = ""  # replaces the built-in request for <reasoning> and <answer> tags
SHOTS: int | None = 0  # worked examples in the prompt


def __getattr__(name: str) -> Any:
    """`from model import model, tokenizer` gives the default run's, loaded on first use."""
    if name not in ("model", "tokenizer"):
        raise AttributeError(name)
    from eval import experiment
    from rlvr.scripting import script_model

    loaded = script_model(experiment())
    return loaded if name == "model" else loaded.tokenizer
