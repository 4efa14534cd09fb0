"""The base and tuned arms on one engine, so that only the adapter differs between them.

A request passes through three wrappers on its way to the engine. `Cached` answers it from saved completions, `Probed`
checks that its adapter is active, and `Paced` keeps to a time limit if there is one.
"""

import math
from collections import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import TypeVar

from rlvr.files import appending, digest, read_appended
from rlvr.model import Adapter, Decoding, Engine, Generator, Model, Query, Request, Sample, Tracked
from rlvr.model.adapters import DeadAdapter
from rlvr.notices import UserError, duration, note
from rlvr.runs.figures import ArmName
from rlvr.types import Json, Tokens

T = TypeVar("T")

PROBE = "Question: Mia has 12 apples and gives 5 away. How many are left?\n<reasoning>12 - 5 = 7</reasoning><answer>7"
SAME = 1e-5
"""Log-probabilities that differ by no more than this count as equal."""


@dataclass(frozen=True)
class Weights:
    """What a command measures, and the engine that serves it."""

    model: Model
    adapter: Adapter | None
    backend: str
    engine: "Probed"
    cached: "Cached"
    """The same engine, behind the saved completions."""
    start: Adapter | None = None
    """The base arm's adapter, where training began from one."""

    def by_arm(self, measure: Callable[[Adapter | None], T]) -> dict[ArmName, T]:
        """A model with no adapter has only `base`."""
        if self.adapter is None:
            return {"base": measure(self.start)}
        return {"base": measure(self.start), "tuned": measure(self.adapter)}


@dataclass(frozen=True)
class Cached:
    """A generator that saves each completion as it finishes, and asks its engine only for the missing ones.

    The key is a hash of the model, precision, engine, adapter, prompt, decoding and seed. The verifier is not part of
    it, so a new verifier grades the saved completions without starting the engine.
    """

    engine: Generator
    path: Path
    identity: Json
    """The model and the engine."""
    fresh: bool = False

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        keys = self._keys(requests, decoding)
        budgets = {key: request.budget(decoding) for key, request in zip(keys, requests, strict=True)}
        found = self._read(budgets)
        missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in found}
        if found:
            note(f"Reusing {len(found)} saved completions; {len(missing)} to decode")
        if missing:
            pending = list(missing)
            with appending(self.path) as save:
                for index, (ids, _) in Tracked(self.engine).generate(list(missing.values()), decoding):
                    found[pending[index]] = ids
                    save({"key": pending[index], "budget": budgets[pending[index]], "ids": ids})
        return enumerate(Sample(found[key]) for key in keys)

    def _keys(self, requests: Sequence[Request], decoding: Decoding) -> list[str]:
        rule = digest([self.identity, asdict(decoding) | {"max_tokens": None}])
        return [
            digest([rule, request.adapter and request.adapter.digest, request.prompt, request.seed])
            for request in requests
        ]

    def _read(self, budgets: dict[str, int]) -> dict[str, Tokens]:
        """A finished completion serves any token budget that it fits in. A cut-off one serves only its own."""
        if self.fresh:
            return {}
        return {
            key: tuple(ids)
            for key, budget, ids in read_appended(self.path, "key", "budget", "ids")
            if key in budgets and (budget == budgets[key] or len(ids) < min(budget, budgets[key]))
        }


class Probed:
    """An engine that serves an adapter only after showing that it changes the log-probabilities.

    If training began from the adapter `start`, any other adapter must also differ from that one. The `tuned` adapter
    is checked before any work at all, so that no time goes on the base arm of a lift that cannot be measured.
    """

    def __init__(
        self, engine: Engine, model: Model, start: Adapter | None = None, tuned: Adapter | None = None
    ) -> None:
        self._engine, self._model, self.longest_query = engine, model, engine.longest_query
        self._start, self._tuned = start, tuned
        self._active: set[Adapter] = set()
        self._scores: dict[Adapter | None, list[float]] = {}

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        for adapter in {self._tuned, *(request.adapter for request in requests)}:
            self.prove_active(adapter)
        return self._engine.generate(requests, decoding)

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        self.prove_active(self._tuned)
        self.prove_active(adapter)
        return self._engine.score(queries, adapter)

    def close(self) -> None:
        self._engine.close()

    def prove_active(self, adapter: Adapter | None) -> None:
        if adapter is None or adapter in self._active:
            return
        if adapter == self._start:
            if not adapter.blank and self._same(adapter, None):
                raise UserError(
                    f"This engine gives the same log-probabilities with the starting adapter in {adapter.path} as "
                    "without, so the lift would not be over that adapter. Try another --backend."
                )
        elif self._same(adapter, None):
            raise DeadAdapter(adapter.path, "this engine gives the same log-probabilities with it as without")
        elif self._start and self._same(adapter, self._start):
            raise DeadAdapter(adapter.path, "it gives the same log-probabilities as the starting adapter")
        self._active.add(adapter)

    def _same(self, first: Adapter, second: Adapter | None) -> bool:
        ids = tuple(self._model.tokenizer.encode(PROBE))[: self._model.context - 1]
        for each in (first, second):
            if each not in self._scores:
                self._scores[each] = dict(self._engine.score([Query(ids[:1], ids[1:])], each))[0]
        return not max(abs(a - b) for a, b in zip(self._scores[first], self._scores[second], strict=True)) > SAME


class OutOfTime(Exception):
    """Not a UserError, because checks catch those and continue."""


@dataclass
class Budget:
    """A limit on time."""

    deadline: float = math.inf

    def end_in(self, seconds: float) -> None:
        self.deadline = monotonic() + seconds

    def require(self, seconds: float = 0.0) -> None:
        left = self.deadline - monotonic()
        if left <= 0:
            raise OutOfTime("The time had run out.")
        if seconds > left:
            raise OutOfTime(f"It needs about {duration(seconds)} or more, and {duration(left)} were left.")


class Paced:
    """An engine that stops at the budget's deadline. The completions that it has finished by then are saved."""

    def __init__(self, engine: Engine, budget: Budget) -> None:
        self._engine, self._budget, self.longest_query = engine, budget, engine.longest_query

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        self._budget.require()
        return self._in_time(self._engine.generate(requests, decoding), len(requests))

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        self._budget.require()
        return self._in_time(self._engine.score(queries, adapter), len(queries))

    def close(self) -> None:
        self._engine.close()

    def _in_time(self, results: Iterator[T], total: int) -> Iterator[T]:
        try:
            for done, result in enumerate(results, 1):
                yield result
                if done < total:
                    self._budget.require()
        finally:
            if isinstance(results, abc.Generator):  # Closing makes vLLM drop the requests that it still holds.
                results.close()
