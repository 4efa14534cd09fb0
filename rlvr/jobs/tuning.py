"""What `rlvr check` measures and `--auto` applies: the base is tried on the task, and the open settings are chosen.

Only the train and validation splits are decoded.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rlvr import hardware
from rlvr.data.chat import transcripts_in
from rlvr.environments.tools import tool_use
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.baseline import PromptTrial, candidate_prompts, sample_base, try_prompts
from rlvr.evaluation.stats import detectable
from rlvr.jobs.options import TrainOptions
from rlvr.jobs.plans import can_share_process, prepare, untrained_weights
from rlvr.jobs.resolve import Job
from rlvr.model import close_engine, shared_length
from rlvr.notices import UserError, note, stderr, warn
from rlvr.processes import run_in_subprocess
from rlvr.replies import gold_replies, worth_trying
from rlvr.reporting.wording import chosen_flags
from rlvr.runs.figures import asked_record, attempt_record
from rlvr.runs.folder import Run
from rlvr.runs.records import Choice
from rlvr.settings.fields import Settings
from rlvr.training.plan import Plan
from rlvr.types import Estimate, Json, Problem, Rollout, Score

TEMPERATURES = 1.0, 0.7
GROUP_SIZES = 8, 4
SAMPLED_PROBLEMS = 24
GOLD_TRIED = 100
LEAST_SIGNAL = 0.05
"""With a smaller share of groups whose scores differ, GRPO has too little to learn from."""
SOLVED = 0.95
WARM_START_BELOW = 0.5
"""Gold replies are trained on first if the best prompt solves less than this share."""
SEARCH_SHARE = 0.2
"""Under --minutes, the search for a prompt begins nothing new after this share of the time."""
SHARE_BEFORE_GOLD, SAMPLED_BEFORE_GOLD = 0.04, 6
"""Under --minutes, the check is shorter where the data holds replies, since a warm start gains from every minute."""


class _Sampling(NamedTuple):
    """Samples of the base at one temperature, in groups of one size."""

    temperature: float
    size: int
    rollouts: Sequence[Rollout]
    scores: Sequence[Score]

    @property
    def signal(self) -> float:
        groups = [self.scores[at : at + self.size] for at in range(0, len(self.scores), self.size)]
        return fmean(len({score.value for score in group}) > 1 for group in groups)


class _Choices(dict[str, Choice]):
    """The settings that have been chosen so far. One that the user gave is never changed."""

    def __init__(self, job: Job[TrainOptions]) -> None:
        self.job = job

    def choose(self, reason: str, **values: Any) -> None:
        self.update({name: Choice(value=values[name], reason=reason) for name in values if name not in self.job.chosen})

    @property
    def settings(self) -> Settings:
        return self.job.settings.model_copy(update={name: each["value"] for name, each in self.items()})


def with_choices(job: Job[TrainOptions], backend: str) -> Job[TrainOptions]:
    """The job with the settings that the check chooses."""
    if hardware.world_size() > 1:
        raise UserError("--auto runs on one process. Run `rlvr check`, and launch with the flags that it prints.")
    found = check_base(job, backend)
    if found["verdict"] == "no_signal" and found["settings"].get("warm_start", job.settings.warm_start) == "none":
        raise UserError(f"{found['sentence']} To train regardless, leave out --auto.")
    (warn if found["verdict"] == "solved" else note)(found["sentence"])
    for flags, reason in chosen_flags(found["choices"]):
        note(f"--auto chose {flags}: {reason}.")
    return replace(job, settings=job.settings.model_copy(update=found["settings"]), choices=found["choices"])


def check_base(job: Job[TrainOptions], backend: str) -> Json:
    """Everything in a check but the timed step. It writes only to a scratch folder."""
    close_engine()
    with TemporaryDirectory(prefix="rlvr-check-") as scratch:
        work = partial(_check_base, replace(job, run=Run(Path(scratch))))
        return work() if can_share_process(job, backend) else run_in_subprocess(work)


def _check_base(job: Job[TrainOptions]) -> Json:
    plan = prepare(job.settings, job.options, "transformers")
    weights, splits, choices = untrained_weights(job, plan), plan.task.splits, _Choices(job)

    trials = candidate_prompts(plan.task, job.settings, splits.train, job.settings.max_tokens, job.chosen)
    may_use_gold = "warm_start" not in job.chosen or job.settings.warm_start == "gold"
    has_replies = any(map(_has_written_reply, worth_trying(plan.problems)[:GOLD_TRIED]))
    is_hurried = may_use_gold and has_replies and bool(job.settings.minutes)
    seconds = (SHARE_BEFORE_GOLD if is_hurried else SEARCH_SHARE) * (job.deadline - job.started)
    ranked = try_prompts(trials, weights, splits.validation or plan.problems, job.started + seconds)
    best = ranked[0]
    reason = f"of {len(ranked)} prompts, the base does best with this one, at {best.accuracy:.0%}"
    choices.choose(reason, **{name: value for name, value in best.changes.items() if value is not None})
    right = [each["tokens"] for each in best.attempts if each["correct"] and each["finish"] == "stop"]
    if not _choose_budget(choices, right, "the base's right replies") and best.max_tokens > job.settings.max_tokens:
        choices.choose("a prompt without examples gets long replies", max_tokens=best.max_tokens)

    count = SAMPLED_BEFORE_GOLD if is_hurried and best.accuracy < WARM_START_BELOW else SAMPLED_PROBLEMS
    sampling = _choose_sampling(choices, replace(plan, task=best.task), weights, count, job.started + 2 * seconds)
    weights.engine.close()
    verdict = "no_signal" if sampling.signal < LEAST_SIGNAL else "ready"
    if min(best.accuracy, fmean(score.correct for score in sampling.scores) + LEAST_SIGNAL) >= SOLVED:
        verdict = "solved"
    if may_use_gold:
        _choose_warm_start(choices, plan, best, sampling, has_replies)
    if splits.validation and job.settings.validate_every:
        choices.choose("validation can tell the best checkpoint", keep="best")

    with stderr.capture():  # its notes have been shown once
        final = prepare(choices.settings, job.options, "transformers", splits=splits)
    drawn = list(zip(sampling.rollouts, sampling.scores, strict=True))
    shown = [*drawn[:2], *drawn[-2:]]  # two samples each of two problems
    return {
        "verdict": verdict,
        "sentence": _sentence(verdict, best, sampling, choices.settings),
        "prompt": final.task.prompter.text(final.problems[0]),
        "prompts": [{"name": each.name, "n": len(each.attempts), "pass_at_1": each.accuracy} for each in ranked],
        "samples": [{**asked_record(each.problem), **attempt_record(each, score)} for each, score in shown],
        "signal": sampling.signal,
        **(tool_use([each.turns for each in sampling.rollouts]) if "tools" in plan.task.prompter.prompt else {}),
        "verifier_errors": [score.error for score in sampling.scores if score.error],
        "detectable": _detectable(len(plan.task.tested), best.accuracy),
        "test_size": len(plan.task.tested),
        "train_size": len(plan.problems),
        "settings": {name: each["value"] for name, each in choices.items()},
        "choices": dict(choices),
    }


def _choose_budget(choices: _Choices, lengths: Sequence[int], whose: str) -> bool:
    """Training gets a quarter more tokens than 95% of the replies need, and evaluation twice that."""
    if len(lengths) < 5 or not choices.job.chosen.keys().isdisjoint({"max_tokens", "train_max_tokens"}):
        return False
    needed = sorted(lengths)[math.ceil(0.95 * len(lengths)) - 1]
    tokens = math.ceil(1.25 * needed)
    choices.choose(f"95% of {whose} fit in {needed} tokens", train_max_tokens=tokens, max_tokens=2 * tokens)
    return True


def _choose_sampling(choices: _Choices, plan: Plan, weights: Weights, count: int, deadline: float) -> _Sampling:
    """The temperature and group size that give the most groups with signal for the tokens that they cost."""
    settings, given, tried = choices.settings, choices.job.chosen, []
    sizes = [settings.generations] if "generations" in given else GROUP_SIZES
    for temperature in [settings.temperature] if "temperature" in given else TEMPERATURES:
        heated = settings.model_copy(update={"temperature": temperature})
        drawn = sample_base(plan.task, weights, heated, plan.problems, count * sizes[0], sizes[0])
        tried += [_Sampling(temperature, size, *drawn) for size in sizes]
        if time.time() > deadline:
            break

    def signal_per_token(each: _Sampling) -> float:
        """A step computes the worked examples once, a question once for its group, and each reply."""
        prompts = [one.prompt_ids for one in each.rollouts]
        shared = shared_length(min(prompts), max(prompts))
        asked = shared / settings.prompts_per_step + fmean(map(len, prompts)) - shared
        return each.signal / (asked + each.size * fmean(len(one.completion_ids) for one in each.rollouts))

    best = max(tried, key=signal_per_token)
    if best.signal:
        reason = f"{best.signal:.0%} of such groups have signal, the most for the compute"
        choices.choose(reason, temperature=best.temperature, generations=best.size)
    return best


def _choose_warm_start(choices: _Choices, plan: Plan, best: PromptTrial, sampling: _Sampling, written: bool) -> None:
    """A weak base is trained on gold replies first if they show a way to the answer, or if GRPO has no signal."""
    problems, job = worth_trying(plan.problems)[:GOLD_TRIED], choices.job
    is_weak = best.accuracy < WARM_START_BELOW
    is_needed = is_weak and (sampling.signal < LEAST_SIGNAL or written)
    if not (is_needed or job.settings.warm_start == "gold" or job.settings.steps == 0):
        return
    without_examples = {"shots": job.chosen.get("shots", 0)}
    with stderr.capture():
        settings = job.settings.model_copy(update=without_examples)
        task = prepare(settings, job.options, "transformers", splits=plan.task.splits).task
    room = task.prompter.model.context - max(map(len, task.prompter.ids(problems, 1)))
    replies, _ = gold_replies(task, problems, job.chosen.get("max_tokens", room))
    if replies:
        for name in best.changes:
            choices.pop(name, None)
        reason = f"the best prompt solves {best.accuracy:.0%}, and the data holds replies that the verifier accepts"
        choices.choose(reason, warm_start="gold")
        choices.choose("the warm start teaches what examples would show", **without_examples)
        _choose_budget(choices, [len(each.completion_ids) for each in replies], "the gold replies")
    elif sampling.signal < LEAST_SIGNAL and any(score.correct for score in sampling.scores):
        choices.choose("the base is right too seldom for GRPO alone", warm_start="self")


def _has_written_reply(problem: Problem) -> bool:
    """Whether the row holds more than a bare number or name."""
    is_long = problem.structure or len(problem.answer.split()) > 2
    return bool(problem.solution or is_long or any(transcripts_in(problem)))


def _detectable(test_size: int, accuracy: float) -> float:
    """This assumes that the arms disagree on half as many problems as independent ones would."""
    return detectable(Estimate(test_size, 0.0, (0.0, 0.0), fixed=round(test_size * accuracy * (1 - accuracy))))


def _sentence(verdict: str, best: PromptTrial, sampling: _Sampling, settings: Settings) -> str:
    solves = f"The base solves {best.accuracy:.0%} with its best prompt"
    if verdict == "solved":
        return f"{solves}, so there is little to learn. Use harder problems or a smaller model."
    found = f"{solves}, and {sampling.signal:.0%} of groups have signal"
    if settings.warm_start != "none":
        return f"{found}. Train with --warm-start {settings.warm_start}."
    if verdict == "ready":
        return f"{found}, so GRPO has something to learn from."
    return (
        f"{found}, so GRPO would learn nothing. Give the verifier part credit, add a `solution` column for a warm "
        "start, or use easier problems or a larger model."
    )
