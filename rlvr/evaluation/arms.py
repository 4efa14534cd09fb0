"""Base and tuned on one engine. They share everything here, and only the adapter differs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlvr.console import track
from rlvr.evaluation.completions import Store
from rlvr.model import Adapter, Decoding, Engine, Model, Query, Request
from rlvr.model.adapter import DeadAdapter
from rlvr.task import Attempt, Task
from rlvr.types import Problem

PROBE = "Question: Mia has 12 apples and gives 5 away. How many are left?\n<reasoning>12 - 5 = 7</reasoning><answer>7"
SAME = 1e-5


@dataclass
class Arms:
    model: Model
    adapter: Adapter | None
    engine: Engine
    store: Store
    _proven: bool = field(default=False, init=False)

    @property
    def adapters(self) -> dict[str, Adapter | None]:
        """By arm name. A model measured alone has only `base`."""
        return {"base": None} | ({"tuned": self.adapter} if self.adapter else {})

    def prove_active(self) -> None:
        """Stop unless this engine gives other log-probabilities with the adapter than without."""
        if self.adapter is None or self._proven:
            return
        ids = tuple(self.model.tokenizer.encode(PROBE))[: self.model.context - 1]
        query = [Query(ids[:1], ids[1:])]
        tuned, base = (dict(self.engine.score(query, adapter))[0] for adapter in (self.adapter, None))
        if not max(abs(a - b) for a, b in zip(base, tuned, strict=True)) > SAME:
            raise DeadAdapter(self.adapter.path, "this engine gives the same log-probabilities with it as without")
        self._proven = True

    def score(self, queries: Sequence[Query], label: str) -> dict[str, list[list[float]]]:
        """By arm, each query's log-probabilities."""
        self.prove_active()
        return {
            arm: [
                scores
                for _, scores in sorted(track(self.engine.score(queries, adapter), f"{label}, {arm}", len(queries)))
            ]
            for arm, adapter in self.adapters.items()
        }

    def complete(self, requests: Sequence[Request], decoding: Decoding) -> list[tuple[int, ...]]:
        """Saved tuned completions passed the probe when they were made, so reusing them starts no engine."""
        if self.store.count_missing([request for request in requests if request.adapter], decoding):
            self.prove_active()
        return self.store.complete(self.engine, requests, decoding)

    def attempt(
        self, task: Task, problems: Sequence[Problem], decoding: Decoding, samples: int = 1, seed: int = 0
    ) -> dict[str, list[Attempt]]:
        """By arm, `samples` graded attempts at the first problem, then at the second, and so on."""
        prompts = task.prompter.ids([problem.question for problem in problems], decoding.max_tokens)
        draws = [
            (
                prompt,
                random.Random(f"{seed}/{problem.id}/{draw}").getrandbits(31) if decoding.temperature else 0,
            )
            for problem, prompt in zip(problems, prompts, strict=True)
            for draw in range(samples)
        ]
        requests = [Request(prompt, adapter, seed) for adapter in self.adapters.values() for prompt, seed in draws]
        completions = [task.prompter.read(ids) for ids in self.complete(requests, decoding)]
        repeated = [problem for problem in problems for _ in range(samples)]
        return {
            arm: task.grade(repeated, completions[order * len(draws) :][: len(draws)])
            for order, arm in enumerate(self.adapters)
        }
