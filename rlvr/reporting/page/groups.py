"""Which of training's groups the page shows: a few, from a few steps."""

from rlvr.runs.folder import Run
from rlvr.runs.records import StepRecord, flags_in
from rlvr.runs.rollouts import Group, read_step, saved_steps

STEPS = 5
GROUPS = 3


def chosen_groups(run: Run, history: list[StepRecord]) -> dict[int, list[Group]]:
    """By step, from the first to the latest. Those that a warning quotes lead, then those whose pay differs most."""
    saved = saved_steps(run)
    if not saved:
        return {}
    quoted = {(step, flag["group"]) for step, flag in flags_in(history)}
    marks = (saved[-1] * index / (STEPS - 1) for index in range(STEPS))
    steps = {min(saved, key=lambda step: abs(step - mark)) for mark in marks} | {step for step, _ in quoted}

    def interest(group: Group) -> tuple[bool, float]:
        return (group[0]["step"], group[0]["group"]) in quoted, group[0]["total"] - group[-1]["total"]

    chosen = {step: sorted(read_step(run, step), key=interest, reverse=True)[:GROUPS] for step in sorted(steps)}
    return {step: groups for step, groups in chosen.items() if groups}
