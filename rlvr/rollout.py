"""The one loop from problems to rollouts. Training, validation, every measure and scripts all go through it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlvr.model import Adapter, Decoding, Generator, Request, Sample
from rlvr.prompt import Prompter
from rlvr.types import Problem, Rollout
from rlvr.worlds import Episode, World


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: a model and its prompt, with an adapter or without."""

    prompter: Prompter
    adapter: Adapter | None = None
    """The trainer's engine needs none, since it serves the adapter that is being trained."""
    world: World | None = None
    """The task's tools or environment."""


def rollout(
    engine: Generator, arm: Arm, problems: Sequence[Problem], decoding: Decoding, seeds: Sequence[int] | None = None
) -> list[Rollout]:
    """One rollout for each problem, in order. Repeat a problem under other seeds to sample it several times.

    Each turn is one batch, of the episodes that are still going.
    """
    prompter, world, turns = arm.prompter, arm.world, arm.world.max_turns if arm.world else 1
    prompts = prompter.ids(problems, room_for(decoding.max_tokens, world))
    seeds = seeds or [0] * len(problems)
    rollouts = [
        Rollout(each, "", "stop", ids, seed=seed) for each, ids, seed in zip(problems, prompts, seeds, strict=True)
    ]
    episodes = [world.begin(problem, prompter.has_tool_role) for problem in problems] if world else []
    going = list(range(len(problems)))
    for turn in range(turns):
        asked, going = going, []
        requests = [_request(rollouts[index], arm.adapter, turn) for index in asked]
        for at, sample in sorted(engine.generate(requests, decoding) if requests else ()):
            index = asked[at]
            rollouts[index] = _with_reply(rollouts[index], sample, prompter, decoding)
            if episodes:
                rollouts[index], goes_on = _answered(
                    rollouts[index], episodes[index], prompter, decoding, turn == turns - 1
                )
                going += [index] * goes_on
    return [
        replace(each, outcome=episode.outcome()) for each, episode in zip(rollouts, episodes, strict=False)
    ] or rollouts


def room_for(max_tokens: int, world: World | None) -> int:
    """The context that a completion needs. A batch has one limit, so a late turn may overrun before it is trimmed."""
    return 2 * max_tokens if world else max_tokens


def _request(so_far: Rollout, adapter: Adapter | None, turn: int) -> Request:
    seed = random.Random(f"{so_far.seed}/{turn}").getrandbits(31) if turn else so_far.seed
    return Request(so_far.prompt_ids + so_far.completion_ids, adapter, seed)


def _with_reply(so_far: Rollout, sample: Sample, prompter: Prompter, decoding: Decoding) -> Rollout:
    left = decoding.max_tokens - len(so_far.completion_ids)
    text, finish = prompter.read(sample.ids[:left], decoding)
    ids, logprobs = so_far.completion_ids + sample.ids[:left], so_far.logprobs + sample.logprobs[:left]
    return replace(so_far, text=text, finish=finish, completion_ids=ids, logprobs=logprobs)


def _answered(
    so_far: Rollout, episode: Episode, prompter: Prompter, decoding: Decoding, last: bool
) -> tuple[Rollout, bool]:
    """With the world's response, and whether the model speaks again. Ids are appended, never tokenised anew."""
    written = len(so_far.completion_ids) - len(so_far.mask)
    turns = (*so_far.turns, {"role": "assistant", "content": so_far.text})
    spoken = replace(so_far, turns=turns, mask=so_far.mask + (True,) * written)
    response = None if spoken.cut_off else episode.respond(spoken.text, last)
    if response == []:
        return spoken, False
    ids = prompter.bridge(spoken.completion_ids, response) if response else ()
    if not response or len(spoken.completion_ids) + len(ids) >= decoding.max_tokens:
        return replace(spoken, finish="length"), False
    return replace(
        spoken,
        turns=(*turns, *response),
        completion_ids=spoken.completion_ids + ids,
        mask=spoken.mask + (False,) * len(ids),
        logprobs=spoken.logprobs and spoken.logprobs + (0.0,) * len(ids),
    ), True
