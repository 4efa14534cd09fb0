"""What the base model can do before any training: under other prompts, and when it is sampled."""

import math
import random
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from rlvr.data.selection import spread
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import attempt
from rlvr.notices import UserError, note, stderr
from rlvr.prompt import Prompter, design_prompt
from rlvr.rollout import rollout
from rlvr.runs.figures import Attempt
from rlvr.settings.fields import Settings
from rlvr.task import Task
from rlvr.types import Json, Problem, Rollout, Score

OWN_PROMPT = "the run's own"
OTHER_PROMPTS: dict[str, Json] = {
    "4-shot": {"shots": 4, "shots_from": "across"},
    "8-shot": {"shots": 8, "shots_from": "across"},
    "4-shot, bare": {"shots": 4, "shots_from": "across", "format": "none"},
    "8-shot, bare": {"shots": 8, "shots_from": "across", "format": "none"},
    "zero-shot": {"shots": 0},
    "step by step": {"shots": 0, "instruction": 'Think step by step, then end with "The answer is" and the result.'},
    "boxed": {"shots": 0, "format": "boxed", "instruction": None},
}
"""The settings that each prompt changes."""
ZERO_SHOT_TOKENS = 256
"""With no examples to copy, a model answers at length, so such a prompt gets at least this many tokens."""
ROUNDS = 16, 48, 200
"""The search scores the prompts on this many problems in turn, and drops the worse half after each round."""


@dataclass
class PromptTrial:
    name: str
    changes: Json
    """The settings that give this prompt."""
    task: Task
    """The task with this prompt."""
    max_tokens: int
    search_tokens: int
    """The budget while prompts are compared. A batch takes as long as its longest reply."""
    attempts: list[Attempt] = field(default_factory=list)
    """The base's greedy attempts at the first problems."""

    @property
    def accuracy(self) -> float:
        return fmean(each["correct"] for each in self.attempts)

    @property
    def rank(self) -> tuple[int, float, float]:
        return len(self.attempts), self.accuracy, fmean(each["value"] for each in self.attempts)


def candidate_prompts(
    task: Task, settings: Settings, train: Sequence[Problem], max_tokens: int, fixed: Collection[str] = ()
) -> list[PromptTrial]:
    """The task's prompt, and each other that suits it and changes none of the `fixed` settings."""
    model, tools = task.prompter.model, task.prompter.prompt.get("tools", ())
    trials = [PromptTrial(OWN_PROMPT, {}, task, max_tokens, _search_tokens(task.prompter, settings, max_tokens))]
    for name, wanted in OTHER_PROMPTS.items():
        changes = {key: value for key, value in wanted.items() if value != getattr(settings, key)}
        has_one_layout = task.splits.kind != "code" and "sets" not in task.prompter.prompt
        if not has_one_layout or wanted["shots"] > len(train) or not changes.keys().isdisjoint(fixed):
            continue
        with stderr.capture():  # a prompt whose examples are all rejected is left out below, and needs no note
            changed = settings.model_copy(update=changes)
            prompt = design_prompt(model, changed, train, verifier=task.verifier, tools=tools)
        has_examples = any(turn["role"] == "assistant" for turn in prompt["preamble"])
        tokens = max_tokens if has_examples or "max_tokens" in fixed else max(max_tokens, ZERO_SHOT_TOKENS)
        is_new = not any((each.task.prompter.prompt, each.max_tokens) == (prompt, tokens) for each in trials)
        if is_new and has_examples == bool(wanted["shots"]):
            label = name if tokens == max_tokens else f"{name} in {tokens} tokens"
            prompter = Prompter(model, prompt)
            searched = _search_tokens(prompter, settings, tokens)
            trials.append(PromptTrial(label, changes, replace(task, prompter=prompter), tokens, searched))
    return trials


def _search_tokens(prompter: Prompter, settings: Settings, max_tokens: int) -> int:
    """A model that does not think first copies the length of several examples, so four times the longest is ample."""
    examples = [turn["content"] for turn in prompter.prompt["preamble"] if turn["role"] == "assistant"]
    if len(examples) < 4 or settings.thinking:
        return max_tokens
    return min(max_tokens, 4 * max(12, *(len(prompter.encode(text)) for text in examples)))


def try_prompts(
    trials: Sequence[PromptTrial], weights: Weights, problems: Sequence[Problem], deadline: float = math.inf
) -> list[PromptTrial]:
    """Score the base under the prompts by successive halving, and return them, best first. A tie goes to the earlier.

    A prompt that does not fit the model's context is left out. After the `deadline`, no further round begins.
    """
    order, left = spread(problems, ROUNDS[0]), list(trials)
    for size in ROUNDS:
        for trial in list(left):
            if time.time() > deadline and trials[0].attempts and not trial.attempts:
                left.remove(trial)
            elif further := order[len(trial.attempts) : size]:
                try:
                    decoding = trial.task.prompter.decoding(trial.search_tokens)
                    trial.attempts += attempt(weights, weights.start, trial.task, further, decoding)
                    note(f"Base model on {len(trial.attempts)} problems, {trial.name}: {trial.accuracy:.1%}")
                except UserError as error:
                    if trial is trials[0]:
                        raise
                    note(f"Leaving out a prompt ({trial.name}). {error}")
                    left.remove(trial)
        left.sort(key=lambda trial: trial.rank, reverse=True)
        left = [trial for trial in left[: math.ceil(len(left) / 2)] if trial.rank[2] > 0]
        if not left or time.time() > deadline:
            break
    return sorted((trial for trial in trials if trial.attempts), key=lambda trial: trial.rank, reverse=True)


def sample_base(
    task: Task, weights: Weights, settings: Settings, problems: Sequence[Problem], total: int, group: int
) -> tuple[list[Rollout], list[Score]]:
    """Draw and score `total` rollouts of the base as training would decode them, `group` for each problem in turn.

    The problems are shuffled, and used again if they run out. A seed depends only on the problem and on how often it
    has been drawn, so calls with other sizes share saved completions.
    """
    order = random.Random(f"base/{settings.seed}").sample(range(len(problems)), len(problems))
    repeated, seeds = [], []
    for count in range(total):
        epoch, at = divmod(count // group, len(problems))
        repeated.append(problems[order[at]])
        seeds.append(random.Random(f"base/{settings.seed}/{at}/{epoch * group + count % group}").getrandbits(31))
    note(f"Sampling the base {total:,} times on training problems")
    decoding = task.prompter.decoding(settings.train_max_tokens or settings.max_tokens, settings.temperature)
    decoding = replace(decoding, top_p=settings.top_p)
    rollouts = rollout(weights.cached, task.arm(weights.start), repeated, decoding, seeds)
    return rollouts, task.verifier(rollouts)
