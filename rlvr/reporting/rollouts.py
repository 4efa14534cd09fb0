"""Training's groups as the terminal and the page show them: the best paid rollout beside the worst."""

from rich.text import Text

from rlvr.console import printable
from rlvr.reporting.samples import has_part_credit, show_attempts, show_question
from rlvr.reporting.terminal import say, stdout
from rlvr.runs.rollouts import Group, PaidRollout
from rlvr.runs.summaries import SampledGroups


def show_groups(result: SampledGroups) -> None:
    for found in result["groups"]:
        group, title = found["rollouts"], f"step {found['step']}, group {found['group']}"
        stdout.print(Text.assemble((title, "bold"), (f"  {tally(group)}", "dim")))
        show_question(group[0])
        shown = ends(group)
        if (match := group[found["match"]]) not in shown.values():
            shown["match"] = match
        show_attempts(shown, has_part_credit(group), [printable(payment(each)) for each in shown.values()])
    where = f"at step {result['step']}" if result["step"] else "in the steps kept"
    more = f" {result['more']} more: raise --show to see them." if result["more"] else ""
    say(f"{result['matched']} of {result['n']} groups match {where}.{more}")
    say(f"Steps kept: {', '.join(map(str, result['steps']))}.")


def ends(group: Group) -> dict[str, PaidRollout]:
    if group[0]["total"] == group[-1]["total"]:
        return {"first": group[0], "last": group[-1]}
    return {"best": group[0], "worst": group[-1]}


def tally(group: Group) -> str:
    right = f"{sum(each['correct'] for each in group)} of {len(group)} right"
    if "best" not in ends(group):
        return f"{right}, all paid alike, so it taught nothing"
    return f"{right}, paid " + " ".join(f"{each['total']:z.3g}" for each in group)


def payment(rollout: PaidRollout) -> str:
    rewards = ", ".join(f"{name} {value:z.3g}" for name, value in rollout["rewards"].items())
    return f"paid {rollout['total']:z.3g} ({rewards})"
