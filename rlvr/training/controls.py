"""The rewards that replace correctness in the audit's controls: coin flips, or labels from the base's answers.

Labels are made once, before training. A vote within each group would mostly be a tie where groups are small.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlvr.environments.custom import CustomEnvironment
from rlvr.files import digest, read_json
from rlvr.notices import UserError
from rlvr.rewards import Shaping, Verifier
from rlvr.runs.folder import Run
from rlvr.task import Task
from rlvr.types import Problem, Rollout, Score

COIN = Shaping("coin", lambda rollouts: [random.Random(f"coin/{each.seed}").random() < 0.5 for each in rollouts])
LABELLED = ("majority", "wrong")
LEAST_VOTES = 2
"""An answer that came only once may never come again, and its reward would then never vary."""
PROBED = 32
"""How many right rollouts `check_extraction_ignores_gold` grades against another problem."""

Labels = Mapping[str, str]
"""By a problem's id, the answer that is rewarded."""


@dataclass(frozen=True)
class LabelReward(Shaping):
    labels: Labels = field(default_factory=dict)


def make_labels(control: str, rollouts: Sequence[Rollout], scores: Sequence[Score]) -> Labels:
    """Each problem's commonest answer, or its commonest wrong one. A tie goes to the answer that was drawn first."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for each, score in zip(rollouts, scores, strict=True):
        if score.answer is not None:
            votes[each.problem.id][score.answer] += 1
    if control == "wrong":
        for each, score in zip(rollouts, scores, strict=True):
            if score.answer is not None and (score.correct or score.error):  # after an error, it may be right
                del votes[each.problem.id][score.answer]
    return {
        problem: answer
        for problem, counts in votes.items()
        for answer, count in counts.most_common(1)
        if count >= LEAST_VOTES
    }


def labels_file(run: Run) -> Path:
    return run.path / "labels.json"


def label_reward(control: str, run: Run | None, verifier: Verifier) -> LabelReward:
    """Rewards the answer that equals the problem's label. The verifier only extracts it; its verdict is ignored."""
    if run is None or not labels_file(run).is_file():
        raise UserError(
            f"--control {control} rewards labels that the audit makes from the base's samples. Train without it, then "
            f"run `rlvr audit --only-control {control}`."
        )
    labels = read_json(labels_file(run))

    def matches_label(rollouts: Sequence[Rollout]) -> list[bool]:
        pairs = zip(rollouts, verifier(rollouts), strict=True)
        return [score.answer == labels[each.problem.id] for each, score in pairs]

    return LabelReward(control, matches_label, digest=digest(labels), labels=labels)


def with_labels(problems: Sequence[Problem], task: Task) -> Sequence[Problem]:
    """If labels are rewarded, only the problems that have one, since the others give no signal."""
    for reward in task.shaping:
        if isinstance(reward, LabelReward):
            return [problem for problem in problems if problem.id in reward.labels]
    return problems


def check_comparable(task: Task) -> None:
    if task.splits.kind == "code":
        raise UserError("Two programs cannot be compared as answers, so this task has no labels to reward.")
    if isinstance(task.environment, CustomEnvironment):
        raise UserError("An episode's last move is no answer to vote on, since the environment may have led to it.")


def check_extraction_ignores_gold(verifier: Verifier, rollouts: Sequence[Rollout], scores: Sequence[Score]) -> None:
    """Refuse a verifier whose extracted answer depends on the gold, since it would bias the vote towards right ones."""
    problems = list({each.problem.id: each.problem for each in rollouts}.values())

    def another(own: Problem) -> Problem:
        return max(problems, key=lambda other: (other.answer != own.answer, other != own))

    right = [(each, score) for each, score in zip(rollouts, scores, strict=True) if score.correct][:PROBED]
    again = verifier([replace(each, problem=another(each.problem)) for each, _ in right]) if right else []
    changed = sum(now.answer != then.answer and not now.error for (_, then), now in zip(right, again, strict=True))
    if changed > len(right) / 2:
        raise UserError(
            f"The answer that {verifier.name} reads in a completion depends on the problem, so a vote could "
            "favour right answers. Have it name the answer from the completion alone."
        )
