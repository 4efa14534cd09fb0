"""The one loop from problems to rollouts. Training, validation, every measure and scripts all go through it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rlvr.environments import Environment
from rlvr.model import Adapter, Decoding, Generator, Request, Sample
from rlvr.prompt import Prompter
from rlvr.rewards.custom import in_order
from rlvr.types import Message, Problem, Rollout, set_by_set


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: a model and its prompt, with an adapter or without."""

    prompter: Prompter
    adapter: Adapter | None = None
    """The trainer's engine needs none, since it serves the adapter that is being trained."""
    environment: Environment | None = None
    """The task's tools or environment."""


def rollout(
    engine: Generator, arm: Arm, problems: Sequence[Problem], decoding: Decoding, seeds: Sequence[int] | None = None
) -> list[Rollout]:
    """One rollout for each problem, in order. Repeat a problem under other seeds to sample it several times."""
    prompts = arm.prompter.ids(problems, decoding.max_tokens)
    drawn = zip(problems, prompts, seeds or [0] * len(problems), strict=True)
    begun = [Rollout(problem, "", prompt_ids=ids, seed=seed) for problem, ids, seed in drawn]

    def finish(name: str, own: list[Rollout]) -> list[Rollout]:
        prompter, rule = arm.prompter.of_set(name), decoding
        if prompter is not arm.prompter:
            rule = prompter.decoding(prompter.budget(own[0].problem, decoding.max_tokens), decoding.temperature)
            rule = replace(rule, top_p=decoding.top_p)
        if arm.environment:
            return _play_episodes(engine, replace(arm, prompter=prompter), arm.environment, own, rule)
        return _take_turn(engine, replace(arm, prompter=prompter), own, rule, 0)

    return set_by_set(begun, finish) if "sets" in arm.prompter.prompt else finish("", begun)


def _play_episodes(
    engine: Generator, arm: Arm, environment: Environment, begun: list[Rollout], decoding: Decoding
) -> list[Rollout]:
    """Each turn is one batch, of the episodes that are still going."""
    episodes, concurrency = [environment.begin(each.problem) for each in begun], environment.options.concurrency
    rollouts, going = list(begun), list(range(len(begun)))
    for turn in range(environment.max_turns):
        replies = _take_turn(engine, arm, [rollouts[index] for index in going], decoding, turn)
        calls = {}
        for index, reply in zip(going, replies, strict=True):
            rollouts[index] = spoken = _with_turn(reply, arm.prompter)
            if not spoken.cut_off:
                respond = partial(episodes[index].respond, spoken.turns[-1], turn == environment.max_turns - 1)
                calls[index] = respond, environment.is_async(spoken.turns[-1])
        going = []
        for index, response in zip(calls, in_order(list(calls.values()), concurrency), strict=True):
            if response != []:
                rollouts[index] = _with_response(rollouts[index], response, arm.prompter, decoding)
                if not rollouts[index].cut_off:
                    going.append(index)
    outcomes = in_order([(episode.outcome, environment.is_async(None)) for episode in episodes], concurrency)
    ended = zip(rollouts, episodes, outcomes, strict=True)
    return [replace(each, outcome=outcome, environment=episode.instance) for each, episode, outcome in ended]


def _take_turn(engine: Generator, arm: Arm, so_far: list[Rollout], decoding: Decoding, turn: int) -> list[Rollout]:
    may_continue = arm.environment is not None and turn + 1 < arm.environment.max_turns
    requests = [
        Request(
            each.prompt_ids + each.completion_ids,
            arm.adapter,
            _seed(each, turn),
            spent=len(each.completion_ids),
            may_continue=may_continue,
        )
        for each in so_far
    ]
    samples = sorted(engine.generate(requests, decoding)) if requests else []
    return [_with_reply(so_far[index], sample, arm.prompter, decoding) for index, sample in samples]


def _seed(so_far: Rollout, turn: int) -> int:
    return random.Random(f"{so_far.seed}/{turn}").getrandbits(31) if turn else so_far.seed


def _with_reply(so_far: Rollout, sample: Sample, prompter: Prompter, decoding: Decoding) -> Rollout:
    text, finish = prompter.read(sample.ids, decoding)
    ids, logprobs = so_far.completion_ids + sample.ids, so_far.logprobs + sample.logprobs
    return replace(so_far, text=text, finish=finish, completion_ids=ids, logprobs=logprobs)


def _with_turn(so_far: Rollout, prompter: Prompter) -> Rollout:
    """Add the model's latest reply to the transcript."""
    written = so_far.completion_ids[len(so_far.mask) :]
    turn = {"role": "assistant", "content": so_far.text} if so_far.cut_off else prompter.turn_of(written, so_far.text)
    return replace(so_far, turns=(*so_far.turns, turn), mask=so_far.mask + (True,) * len(written))


def _with_response(spoken: Rollout, response: list[Message] | None, prompter: Prompter, decoding: Decoding) -> Rollout:
    """Add the environment's response, unless the turns or the tokens have run out. Earlier ids never change."""
    ids = prompter.response_ids(spoken.completion_ids, response) if response else ()
    if not response or len(spoken.completion_ids) + len(ids) >= decoding.max_tokens:
        return replace(spoken, finish="length")
    return replace(
        spoken,
        turns=(*spoken.turns, *response),
        completion_ids=spoken.completion_ids + ids,
        mask=spoken.mask + (False,) * len(ids),
        logprobs=spoken.logprobs and spoken.logprobs + (0.0,) * len(ids),
    )
