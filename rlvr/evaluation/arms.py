"""Base and tuned on one engine. They share everything here, and only the adapter differs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rlvr.model import Adapter, Decoding, Engine, Generator, Model, Query, Request, Sample
from rlvr.model.adapter import DeadAdapter
from rlvr.runs.figures import ArmName

T = TypeVar("T")

PROBE = "Question: Mia has 12 apples and gives 5 away. How many are left?\n<reasoning>12 - 5 = 7</reasoning><answer>7"
SAME = 1e-5


class Probed:
    """An engine that serves an adapter only after showing that it changes the log-probabilities."""

    def __init__(self, engine: Engine, model: Model) -> None:
        self._engine, self._model, self.longest_query = engine, model, engine.longest_query
        self._active: set[Adapter] = set()

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        for adapter in {request.adapter for request in requests}:
            self.prove_active(adapter)
        return self._engine.generate(requests, decoding)

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        self.prove_active(adapter)
        return self._engine.score(queries, adapter)

    def close(self) -> None:
        self._engine.close()

    def prove_active(self, adapter: Adapter | None) -> None:
        if adapter is None or adapter in self._active:
            return
        ids = tuple(self._model.tokenizer.encode(PROBE))[: self._model.context - 1]
        query = [Query(ids[:1], ids[1:])]
        tuned, base = (dict(self._engine.score(query, each))[0] for each in (adapter, None))
        if not max(abs(a - b) for a, b in zip(base, tuned, strict=True)) > SAME:
            raise DeadAdapter(adapter.path, "this engine gives the same log-probabilities with it as without")
        self._active.add(adapter)


@dataclass(frozen=True)
class Weights:
    """What a command measures, and the engine that serves it."""

    model: Model
    adapter: Adapter | None
    backend: str
    engine: Probed
    cached: Generator
    """The same engine, behind the saved completions."""

    def by_arm(self, measure: Callable[[Adapter | None], T]) -> dict[ArmName, T]:
        """A model alone has only `base`. Tuned goes first, so that a dead adapter wastes no time."""
        if self.adapter is None:
            return {"base": measure(None)}
        tuned = measure(self.adapter)
        return {"base": measure(None), "tuned": tuned}
