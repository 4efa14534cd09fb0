"""The replies that the data holds, as rollouts. Each is replayed through the decoding loop, so real tools answer it."""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlvr.data.chat import transcripts_in
from rlvr.model import Decoding, Request, Sample
from rlvr.notices import track
from rlvr.prompt import Prompter
from rlvr.rewards.format import FORMATS
from rlvr.rollout import rollout
from rlvr.task import Task
from rlvr.types import Message, Problem, Rollout


def worth_trying(problems: Sequence[Problem]) -> Sequence[Problem]:
    """If some rows hold transcripts, only those. Worked examples made from the others would teach another style."""
    return [problem for problem in problems if any(transcripts_in(problem))] or problems


def gold_replies(
    task: Task, problems: Sequence[Problem], max_tokens: int, deadline: float = math.inf
) -> tuple[list[Rollout], str]:
    """For each problem, the first of its replies that the verifier accepts; and a sentence on one that it rejects."""
    decoding, rejection = task.prompter.decoding(max_tokens), ""
    accepted: list[Rollout] = []
    for problem in track(problems, "Checking gold replies", len(problems)):
        if accepted and time.time() > deadline:
            break
        faults = []
        for turns in _candidates(task, problem):
            replay = _Replay(task.prompter.of_set(problem.origin.source), iter(turns))
            (reply,) = rollout(replay, task.arm(), [problem], decoding)
            if not reply.cut_off and task.verifier([reply])[0].correct:
                accepted.append(reply)
                break
            fault = f"is longer than --max-tokens {max_tokens}" if reply.cut_off else "is rejected"
            faults.append(f"{problem.origin.where}: {reply.text[:200]!r} {fault}.")
        else:
            rejection = rejection or "".join(faults[:1])
    return accepted, rejection


def _candidates(task: Task, problem: Problem) -> Iterator[list[Message]]:
    """The model's turns: the row's own if it has a transcript, and then a worked example, which uses no tool."""
    for turns in transcripts_in(problem):
        yield [turn for turn in turns if turn["role"] == "assistant"]
    format = FORMATS[task.prompter.of_set(problem.origin.source).prompt["format"]]
    for text in () if task.environment else format.examples(problem):
        yield [{"role": "assistant", "content": text}]


@dataclass
class _Replay:
    """Stands in for the engine through one episode, and gives the next of these turns each time."""

    prompter: Prompter
    turns: Iterator[Message]

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        ids = self.prompter.reply_ids(next(self.turns, {"role": "assistant", "content": ""}))
        # An engine would stop at the first stop string, or at the budget.
        length = bisect_left(range(len(ids)), True, key=lambda n: self.prompter.read(ids[:n], decoding)[1] == "stop")
        yield 0, Sample(ids[: min(length, requests[0].budget(decoding))])
