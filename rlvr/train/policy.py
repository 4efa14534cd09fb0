"""What a back end hands to the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlvr.files import Json
from rlvr.model import Generator


@dataclass(frozen=True)
class Policy:
    network: Any
    """The model with a fresh LoRA adapter."""
    tokenizer: Any
    micro_batch: int
    arguments: Json
    """The `GRPOConfig` fields that depend on the back end."""
    engine: Callable[[Any], Generator]
    """Given the trainer, an engine that serves the adapter as it is at each call."""
    mixins: tuple[type, ...] = ()
