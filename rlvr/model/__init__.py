"""Models, adapters and engines.

An engine generates completions and scores continuations. Every metric is built on those two calls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rlvr import hardware
from rlvr.model.adapters import Adapter
from rlvr.model.adapters import open_adapter as open_adapter
from rlvr.model.source import Model, precision
from rlvr.model.source import open_model as open_model
from rlvr.notices import UserError, track
from rlvr.types import Tokens

if TYPE_CHECKING:  # the engines also run where only torch, Transformers and PEFT are installed
    from rlvr.settings.fields import ModelSettings


@dataclass(frozen=True)
class Decoding:
    """The whole decoding rule. Nothing is filled in from the model's own defaults."""

    max_tokens: int
    end_ids: tuple[int, ...]
    stops: tuple[str, ...] = ()
    temperature: float = 0.0
    """Zero is greedy."""
    top_p: float = 1.0
    top_k: int = 0


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Tokens
    adapter: Adapter | None = None
    seed: int = 0
    """Each request has its own, so a sample does not depend on what it was batched with."""
    spent: int = 0
    """How much of the decoding's token budget the episode's earlier turns have used."""
    may_continue: bool = False
    """Whether the next call may bring this prompt and its reply again, with another turn after them."""

    def budget(self, decoding: Decoding) -> int:
        return decoding.max_tokens - self.spent


class Sample(NamedTuple):
    ids: Tokens
    """The new tokens, the one that ended them included."""
    logprobs: tuple[float, ...] = ()
    """Of each token, in the distribution that it was drawn from. Greedy decoding has none."""


@dataclass(frozen=True, slots=True)
class Query:
    context: Tokens
    """At least one token."""
    continuation: Tokens


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    different = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(different, min(len(first), len(second)))


class Generator(Protocol):
    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        """Yield each request's index and sample as it finishes."""


class Engine(Generator, Protocol):
    longest_query: int
    """The most tokens that a query's context and continuation may hold together."""

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        """Yield each query's index and the log-probability of each token of its continuation, in any order."""

    def close(self) -> None:
        """Free the weights. The next call loads them again."""


@dataclass(frozen=True)
class Tracked:
    """A generator that shows its progress."""

    engine: Generator

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        return track(self.engine.generate(requests, decoding), "Decoding", len(requests))


_held: dict[tuple, Engine] = {}
"""This process's one engine, under the model and the settings that it was opened with."""


def evaluation_backend(settings: "ModelSettings") -> hardware.Backend:
    """An adapter that Unsloth trained is evaluated on plain vLLM. On a GPU, only Transformers runs LoRA in float32."""
    needs_transformers = settings.backend == "auto" and (not hardware.gpus() or precision(settings) == "float32")
    if needs_transformers or settings.backend == "transformers":
        return "transformers"
    hardware.check_installed("vllm")
    return "vllm"


def open_engine(model: Model, settings: "ModelSettings", adapter: Adapter | None = None) -> Engine:
    """This process's one engine, which starts on first use. Asking for another model closes it.

    `adapter` tells vLLM which rank to make room for, which saves it a restart.
    """
    backend = evaluation_backend(settings)
    key = (model, backend, settings.gpu_memory, settings.tensor_parallel)
    if key in _held:
        return _held[key]
    close_engine()
    _held.clear()
    if backend == "vllm":
        from rlvr.model.vllm import VllmEngine

        _held[key] = VllmEngine(model, adapter, settings.gpu_memory, settings.tensor_parallel)
    elif settings.tensor_parallel > 1:
        raise UserError("Only vLLM spreads a model over GPUs. Pass --backend vllm, or leave out --tensor-parallel.")
    else:
        from rlvr.model.transformers.engine import TransformersEngine

        _held[key] = TransformersEngine(model)
    return _held[key]


def close_engine() -> None:
    """Free the engine's weights. It stays this process's engine, since a caller that holds it may start it again."""
    for engine in _held.values():
        engine.close()
