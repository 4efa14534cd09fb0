"""Each measurement as a plain function: flags become keywords, and the result is the object that `--json` prints.

A mistake raises `UserError`. A keyword that is None counts as not given.
"""

from importlib import import_module
from typing import Any

Json = dict[str, Any]


def _call(command: str, options: Json) -> Json:
    from rlvr.config import build

    module = import_module(f"rlvr.commands.{command}")
    return getattr(module, command)(build(module.Options, {k: v for k, v in options.items() if v is not None}))


def evaluate(**options: Any) -> Json:
    """Greedy pass@1 of base and tuned, and the lift."""
    return _call("evaluate", options)


def perplexity(**options: Any) -> Json:
    """Perplexity and bits per byte on a text."""
    return _call("perplexity", options)


def choice(**options: Any) -> Json:
    """MMLU-style accuracy."""
    return _call("choice", options)


def passk(**options: Any) -> Json:
    """pass@k and majority vote."""
    return _call("passk", options)


def contamination(**options: Any) -> Json:
    """Overlap between test items and the train split or a corpus."""
    return _call("contamination", options)


def judge(**options: Any) -> Json:
    """A second model's preference between two answers."""
    return _call("judge", options)
