"""The terminal view of a judge's verdicts: the score, and beside it every reason to doubt the score."""

from rlvr.reporting.numbers import p_value, percent
from rlvr.reporting.terminal import caution, say, table
from rlvr.runs.figures import Judgement, Share
from rlvr.types import Estimate


def show_judge(result: Judgement) -> None:
    first, second = result["sides"]
    n, unread = result["n"], result["unreadable"]
    say(f"judge: {result['judge']['name']}")
    rate, bounds, p = result["win_rate"], result["win_rate_ci"], result["p_value"]
    if rate is None or bounds is None or p is None:
        say("win rate: none, since no pair got two readable verdicts", "bold")
    else:
        say(f"win rate of {second} over {first}: {percent(rate)} (a tie counts half)", "bold")
        say(f"95% interval: {_span(bounds)}, {p_value(p)} (exact sign test)")
    size = f"{n} pairs" if n == result["file_size"] else f"the first {n} of {result['file_size']} pairs"
    say(f"won {result['wins']}, lost {result['losses']}, tied {result['ties']}, undecided {unread['pairs']}, on {size}")
    say(f"ties: {result['position']['flips']} flipped with the order, {result['identical']} were identical")
    say(f"unreadable verdicts: {unread['verdicts']} of {unread['asked']}")
    lead = _above_half(Share(n=n - unread["pairs"], rate=rate, ci=bounds, p_value=p))
    if lead and not lead.significant:
        say("The gap from 50% may be noise.")
    if habits := _habits(result):
        say()
        table(["", "rate", "95% interval", "pairs"], habits)
    if (human := result.get("human")) and human["n"]:
        say()
        value = "undefined, since the labels never vary" if human["kappa"] is None else f"{human['kappa']:z.2f}"
        say(f"Cohen's kappa with the human labels: {value}")
    caution(_cautions(result))
    say("This is one model's opinion, not ground truth. Read some of the pairs before you rely on it.")
    say(f"samples: {result['samples']}")


def _cautions(result: Judgement) -> list[str]:
    unread, position, longer = result["unreadable"], result["position"], _above_half(result["longer"])
    found = []
    if unread["pairs"]:
        fix = (
            f"{unread['cut_off']} replies were cut off: raise --judge-max-tokens."
            if unread["cut_off"]
            else "Their rows show why; a stronger instruct model may do better as --judge."
        )
        found.append(
            f"The win rate leaves out {unread['pairs']} pair(s) with an unreadable verdict. With them it "
            f"would lie in the range {_span(unread['win_rate_range'])}. {fix}"
        )
    if result["same_family"]:
        found.append("The judge is from the judged model's family, and may favour text that is like its own.")
    if position["flips"] * 2 > position["n"]:
        found.append(
            "Most verdicts flipped with the order: this judge goes by position more than by content, "
            "which pulls the win rate towards 50%."
        )
    if longer and longer.significant and longer.value > 0:
        found.append("The judge favours the longer answer. Check that the winner is better, not just longer.")
    if (human := result.get("human")) and human["kappa"] is not None and human["kappa"] < 0.4:
        found.append("The judge agrees poorly with the human labels (kappa below 0.4).")
    if any((cut := result.get("cut_off", {})).values()):
        found.append(
            f"{cut['base']} base and {cut['tuned']} tuned answers were cut off at {result['max_tokens']} "
            "tokens and judged as they stood. Try a larger --max-tokens."
        )
    return found


def _habits(result: Judgement) -> list[list[str]]:
    shares = {"judge picks the answer shown first": result["position"], "judge picks the longer": result["longer"]}
    if human := result.get("human"):
        agreement = Share(n=human["n"], rate=human["agreement"], ci=human["agreement_ci"], p_value=None)
        shares["humans pick the longer"] = human["longer"]
        shares["judge agrees with humans"] = agreement
        shares["the same, ties left out"] = human["without_ties"]
    return [
        [label, percent(share["rate"]), _span(share["ci"]), str(share["n"])]
        for label, share in shares.items()
        if share["rate"] is not None and share["ci"]
    ]


def _above_half(share: Share) -> Estimate | None:
    """None where nothing was counted."""
    if share["rate"] is None or share["ci"] is None:
        return None
    low, high = share["ci"]
    return Estimate(share["n"], share["rate"] - 0.5, (low - 0.5, high - 0.5), share["p_value"])


def _span(bounds: list[float]) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"
