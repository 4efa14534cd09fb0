"""Which model to train, and how to ask it. `None` leaves a choice to the preset; flags override these."""

from typing import Any

from rlvr.scripting import script_model

MODEL: str | None = None  # a hub id or a folder
INSTRUCTION: str | None = None  # replaces the request for <reasoning> and <answer> tags; try one that names \boxed{}
SHOTS: int | None = None  # worked examples in the prompt


def __getattr__(name: str) -> Any:
    """`from model import model, tokenizer` gives the default run's. On use, so that Unsloth can be imported first."""
    if name not in ("model", "tokenizer"):
        raise AttributeError(name)
    return script_model() if name == "model" else script_model().tokenizer
