"""The two verbs that every metric is written against, and the choice of who carries them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rlvr import hardware
from rlvr.errors import UserError
from rlvr.model.adapter import Adapter
from rlvr.model.source import Model
from rlvr.types import Tokens

if TYPE_CHECKING:  # the engines run where only torch, Transformers and PEFT are installed
    from rlvr.config import ModelSettings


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


def shared_length(first: Tokens, second: Tokens) -> int:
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


_held: dict[tuple, Engine] = {}


def open_engine(model: Model, settings: "ModelSettings", adapter: Adapter | None = None) -> Engine:
    """This process's one engine, which starts on first use. Asking for another model closes it.

    `adapter` tells vLLM which rank to make room for, which saves it a restart.
    """
    backend = hardware.evaluation_backend(settings.backend)
    key = (model, backend, settings.gpu_memory, settings.tensor_parallel)
    if key not in _held:
        while _held:
            _held.popitem()[1].close()
        _held[key] = _new_engine(backend, model, settings, adapter)
    return _held[key]


def _new_engine(backend: str, model: Model, settings: "ModelSettings", adapter: Adapter | None) -> Engine:
    if backend == "vllm":
        from rlvr.model.vllm_engine import VllmEngine

        return VllmEngine(model, adapter, settings.gpu_memory, settings.tensor_parallel)
    if settings.tensor_parallel > 1:
        raise UserError("Only vLLM spreads a model over GPUs. Pass --backend vllm, or leave out --tensor-parallel.")
    from rlvr.model.transformers_engine import TransformersEngine

    return TransformersEngine(model)
