"""From a problem to token ids, and from token ids to completions and log-probabilities."""

from rlvr.model.adapter import Adapter, open_adapter
from rlvr.model.engine import Decoding, Engine, Generator, Query, Request, Sample, Tokens, open_engine
from rlvr.model.prompt import Completion, Prompt, Prompter, design_prompt
from rlvr.model.source import Model, open_model

__all__ = [
    "Adapter",
    "Completion",
    "Decoding",
    "Engine",
    "Generator",
    "Model",
    "Prompt",
    "Prompter",
    "Query",
    "Request",
    "Sample",
    "Tokens",
    "design_prompt",
    "open_adapter",
    "open_engine",
    "open_model",
]
