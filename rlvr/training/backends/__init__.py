"""The back ends that train a model. Each is a module of this package whose `load_policy(plan)` returns a `Policy`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from rlvr import hardware
from rlvr.files import read_json
from rlvr.model import Generator, Model, evaluation_backend
from rlvr.model.source import find_model, precision
from rlvr.notices import UserError, note
from rlvr.settings.fields import ModelSettings
from rlvr.types import Json

UNSLOTH_TYPES = ("llama", "mistral", "qwen2", "qwen3")
"""The model types that Unsloth has its own code for, and whose gradient there we have checked against a reference.

Its generic path for other types may switch vLLM off, change the precision, put LoRA on experts, or return a processor
in place of the tokenizer, and it does so only as the weights load.
"""


class Sampler(Protocol):
    def serving(self) -> AbstractContextManager[Generator]:
        """An engine for the adapter as it is now. The weights must not change within the block.

        All turns of an episode go in one block, so that they share one copy of the adapter and its cached prefixes.
        """


@dataclass(frozen=True)
class Policy:
    network: Any
    """The model with the LoRA adapter that is trained."""
    tokenizer: Any
    micro_batch: int
    arguments: Json
    """The `GRPOConfig` fields that depend on the back end."""
    sampler: Callable[[], AbstractContextManager[Sampler]]
    """Starts the engine that samples rollouts, and later stops it."""
    scoring: type
    """The trainer's mixin that computes log-probabilities: `_logprobs`, and a `compute_loss` that uses `_corrected`."""
    exact: bool = False
    """Whether sampler and trainer do the same float32 arithmetic, which leaves nothing to correct."""
    rounded: bool = False
    """Whether sampler and trainer multiply the same tensors in bfloat16, on a CPU."""

    def precision(self, model: Model) -> str:
        """The coarsest precision in its arithmetic. 4-bit weights count as bfloat16."""
        return "bfloat16" if self.rounded or model.load_in_4bit else model.dtype


def open_backend(name: str) -> ModuleType:
    """Call it before anything imports Transformers, which Unsloth has to patch first."""
    return import_module(f"rlvr.training.backends.{name}")


def choose_backend(settings: ModelSettings) -> hardware.Backend:
    """Training takes evaluation's back end, except that Unsloth replaces vLLM on one GPU where it trains the model.

    It reads only config.json, because Unsloth has to be imported before Transformers.
    """
    if settings.backend == "unsloth" and not hardware.gpus():
        raise UserError("Training on unsloth needs an NVIDIA GPU and none is visible. Use --backend transformers.")
    if settings.backend == "unsloth" and hardware.world_size() > 1:
        raise UserError(
            "Unsloth shares its weights with one vLLM engine, which cannot span several processes. "
            "Use `accelerate launch train.py --backend vllm`, or `python train.py` on one GPU."
        )
    backend = evaluation_backend(settings)
    if backend == "transformers" or settings.backend == "vllm" or hardware.world_size() > 1:
        return backend
    hardware.check_installed("unsloth")
    model_type = read_json(find_model(settings) / "config.json").get("model_type")
    if model_type in UNSLOTH_TYPES:
        return "unsloth"
    cause = f"The unsloth back end takes the model types {', '.join(UNSLOTH_TYPES)}, and this one is {model_type}."
    if settings.backend == "unsloth":
        raise UserError(f"{cause} Pass --backend {'transformers' if precision(settings) == 'float32' else 'vllm'}.")
    note(f"{cause} So vllm trains it, with two copies of the weights on the GPU.")
    return "vllm"
