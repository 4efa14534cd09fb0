"""Signs that the model is learning to get rewards without solving the task. They never stop a run.

Each step's groups become a few figures in its metrics, and the signs are read from those, so a resumed run sees
what an unbroken one would.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rlvr.environments.syntax import as_plain_turns
from rlvr.files import digest
from rlvr.runs.records import Flag, StepRecord
from rlvr.runs.rollouts import Group, RewardedRollout

FEW = 3
OVERRULED = 0.25
"""Shaping is suspect if it overrules the verifier in this share of groups, on average over `FEW` steps."""
RECENT = 50
"""Only learning within this many steps excuses it, since an early gain would hide a later hack."""
PROBLEMS = 24
EVERYWHERE = 0.9
"""One completion must win this share of the latest `PROBLEMS` problems. A real answer wins only some of them."""
QUOTED = 120


def figures_of(groups: Sequence[Group]) -> StepRecord:
    figures: StepRecord = {"overruled": fmean(map(_is_overruled, groups))}
    wins = Counter(key for group in groups for key in _winners(group))
    for key, count in wins.most_common(1):
        figures["winner"], figures["winner_share"] = key, count / len(groups)
    return figures


@dataclass(frozen=True)
class Watch:
    shaping: Mapping[str, float]
    """The weight of each reward but the verifier."""
    per_step: int
    validation_size: int

    def signs(self, history: Sequence[StepRecord], groups: Sequence[Group]) -> Iterator[Flag]:
        """`groups` are those that were saved of the last step."""
        yield from self._overruling(history, groups)
        yield from self._one_winner(history, groups)

    def _overruling(self, history: Sequence[StepRecord], groups: Sequence[Group]) -> Iterator[Flag]:
        shares = [row["overruled"] for row in history[-FEW:] if "overruled" in row]
        share = fmean(shares) if len(shares) == FEW else 0.0
        group = next(filter(_is_overruled, groups), None)
        if share < OVERRULED or group is None or not self.shaping or self._is_learning(history[-RECENT:]):
            return
        top, right = group[0]["rewards"], max(group, key=lambda each: each["value"])["rewards"]
        name = max(self.shaping, key=lambda name: self.shaping[name] * (top[name] - right[name]))
        finding = (
            f"In {share:.0%} of the last {FEW} steps' groups, the top-reward rollout scored below average with the "
            f"verifier. Lower the weight of the reward {name}, or fix it."
        )
        yield _flag(f"shaping {name}", finding, group[0])

    def _is_learning(self, span: Sequence[StepRecord]) -> bool:
        """A flat score can hide learning: a solved task cannot rise, and dynamic sampling picks harder problems."""
        validation = [row["validation"] for row in span if "validation" in row]
        improved = bool(validation) and validation[-1] - validation[0] > 0.5 / math.sqrt(self.validation_size)
        return improved or fmean(row["correct"] for row in span[-FEW:]) > 0.9

    def _one_winner(self, history: Sequence[StepRecord], groups: Sequence[Group]) -> Iterator[Flag]:
        count, key = math.ceil(PROBLEMS / self.per_step), history[-1].get("winner", "")
        share = sum(row["winner_share"] for row in history[-count:] if row.get("winner") == key) / count
        if share < EVERYWHERE:
            return
        won = [winners[key] for winners in map(_winners, groups) if key in winners]
        if won and not _share_a_gold(won):
            finding = (
                f"One completion had the top reward on {share:.0%} of the last {count * self.per_step} problems, "
                "whatever they asked. See whether the verifier and the rewards should accept it."
            )
            yield _flag("one winner", finding, min(won, key=lambda each: each["value"]))


def _share_a_gold(won: Sequence[RewardedRollout]) -> bool:
    golds = Counter(each["gold"].strip().casefold() for each in won if each["gold"])
    return max(golds.values(), default=0) > 0.75 * len(won)


def _is_overruled(group: Group) -> bool:
    return group[0]["value"] < fmean(each["value"] for each in group) - 1e-9


def _winners(group: Group) -> dict[str, RewardedRollout]:
    """The top-reward rollouts, by a hash of their text. If all rewards are equal, only right rollouts count."""
    best, worst = group[0]["total"], group[-1]["total"]
    return {
        digest(_written(each).casefold()): each
        for each in group
        if each["total"] == best and (each["correct"] or best > worst)
    }


def _written(rollout: RewardedRollout) -> str:
    """The text of all the model's turns, since honest episodes may end in the same words."""
    turns = [turn["content"] for turn in as_plain_turns(rollout.get("turns", ())) if turn["role"] == "assistant"]
    return " ".join(" ".join(turns or [rollout["completion"]]).split())


def _flag(kind: str, finding: str, example: RewardedRollout) -> Flag:
    text, verdict = _written(example), "right" if example["correct"] else "wrong"
    quote = text if len(text) <= QUOTED else f"{text[: QUOTED // 2]} … {text[-QUOTED // 2 :]}"
    return {
        "kind": kind,
        "group": example["group"],
        "message": f"This may be reward hacking. {finding} In group {example['group']}, {quote!r} was marked "
        f"{verdict} and rewarded {example['total']:.2f}: see `rlvr samples --rollouts --step {example['step']}`.",
    }
