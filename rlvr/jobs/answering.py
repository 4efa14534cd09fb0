"""Answering questions that have no gold answer, as `ask` and `predict` do. No verifier of the user's is called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rlvr.environments import Environment
from rlvr.evaluation.arms import Weights
from rlvr.jobs.inputs import open_base, open_prompter, open_tuned, open_weights
from rlvr.jobs.problems import check_trusted
from rlvr.jobs.resolve import Job
from rlvr.model import Adapter, Generator
from rlvr.prompt import Prompter
from rlvr.rewards import load_verifier
from rlvr.rewards.custom import user_function
from rlvr.rewards.verifiers import is_own
from rlvr.rewards.verifiers.custom import extracted_by
from rlvr.rewards.verifiers.text import answer_spans
from rlvr.rollout import Arm, rollout
from rlvr.runs.problems import read_problems
from rlvr.task import open_environment
from rlvr.types import Json, Origin, Problem, Rollout, Splits


@dataclass(frozen=True)
class Answerer:
    prompter: Prompter
    environment: Environment | None
    weights: Weights
    max_tokens: int
    answer_in: Callable[[Rollout], str | None]

    def answer(self, engine: Generator, adapter: Adapter | None, problems: Sequence[Problem]) -> list[Json]:
        """Each problem's greedy `completion`, its `answer`, whether it was `cut_off`, and any `turns`."""
        arm, decoding = Arm(self.prompter, adapter, self.environment), self.prompter.decoding(self.max_tokens)
        return [
            {"completion": each.text, "answer": self.answer_in(each), "cut_off": each.cut_off}
            | ({"turns": list(each.turns)} if each.turns else {})
            for each in rollout(engine, arm, problems, decoding)
        ]


def open_answerer(job: Job[Any]) -> Answerer:
    check_trusted(job, job.settings, ("verifier", "tools", "env"))
    environment, answer_in = open_environment(job.settings, job.options.consent), _answer_reader(job)
    model, no_problems = open_base(job), Splits((), (), (), job.record["data"]["kind"] if job.record else "answer")
    prompter = open_prompter(job, model, no_problems, tools=environment.schemas if environment else [])
    weights = open_weights(job, model, open_tuned(job, model))
    return Answerer(prompter, environment, weights, job.settings.max_tokens, answer_in)


def _answer_reader(job: Job[Any]) -> Callable[[Rollout], str | None]:
    """The verifier's own reading, where it has one that needs no gold. Otherwise the text in the usual place."""
    given = job.settings.verifier
    if is_own(given):
        user = user_function(given)
        return partial(extracted_by, user, job.settings.time_limit) if user.extract_answer else _as_written
    if given == "auto" and job.record:
        given = job.record["verifier"]["name"]
    if given in ("number", "math", "choice"):
        kept = read_problems(job.run, job.record["data"]) if job.run and job.record else None
        has_commas = job.settings.decimal == "comma" or (kept and any(p.origin.comma_gold for p in kept.as_read.test))
        blank, verifier = Problem("", "0", origin=Origin(comma_gold="0" if has_commas else "")), load_verifier(given)
        return lambda reply: verifier([replace(reply, problem=blank)])[0].answer
    return (lambda reply: None if reply.cut_off else reply.text) if given == "code" else _as_written


def _as_written(reply: Rollout) -> str | None:
    spans, _ = answer_spans(reply.text, reply.cut_off)
    return reply.text[slice(*spans[-1])] if spans else None
