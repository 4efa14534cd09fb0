"""The terminal views of the main loop: the doctor, a training run and its evaluation."""

from rlvr.files import Json
from rlvr.reporting.terminal import interval, p_value, percent, points, say, table

RATES = {"tags_only": "right, in tags", "cut_off": "cut off", "no_answer": "no usable answer"}
PARTS = {
    "value": "both answered",
    "no_answer": "an arm gave no usable answer",
    "cut_off": "an arm was cut off",
}


def show_training(result: Json) -> None:
    say(f"adapter: {result['adapter']} (step {result['adapter_step']} of {result['steps']})")
    if scores := result["validation"]:
        say("validation pass@1: " + ", ".join(f"{percent(score)} at step {step}" for step, score in scores.items()))


def show_evaluation(result: Json) -> None:
    arms = [arm for arm in ("base", "tuned") if arm in result]
    for arm in arms:
        say(f"{arm:5} pass@1: {percent(result[arm]['pass_at_1'])}")
    size = (
        f"{result['n']} problems"
        if result["n"] == result["test_size"]
        else f"the first {result['n']} of {result['test_size']} problems"
    )
    if "tuned" in result:
        say(f"lift: {points(result['lift'])}", "bold")
        say(f"95% interval: {interval(result['lift_ci'])}, {p_value(result['p_value'])} (exact McNemar)")
        say(f"fixed {result['fixed']}, broken {result['broken']}, on {size}")
        say(verdict(result))
    else:
        say(f"on {size}")
    say()
    table(["", *arms], ([label, *(percent(result[arm][key]) for arm in arms)] for key, label in RATES.items()))
    if "tuned" in result:
        say()
        table(["the lift, where", ""], ([label, points(result["split"][part])] for part, label in PARTS.items()))
    for caution in cautions(result):
        say()
        say(caution, "yellow")
    say()
    say(f"samples: {result['samples']}")
    if "report" in result:
        say(f"report: {result['report']}")


def verdict(result: Json) -> str:
    low, high = result["lift_ci"]
    if result["p_value"] >= 0.05 or low <= 0 <= high:
        return f"This may be noise: this test set can only detect about {result['detectable'] * 100:.1f} pts or more."
    return f"The {'lift' if result['lift'] > 0 else 'fall'} is too large to be chance on this test set."


def cautions(result: Json) -> list[str]:
    arms = [result[arm] for arm in ("base", "tuned") if arm in result]
    found = []
    if result.get("flagged"):
        rest = result["unflagged"]
        without = (
            f"Without them: {points(rest['lift'])} ({interval(rest['lift_ci'])})."
            if rest
            else "None is left without them."
        )
        found.append(f"{result['flagged']} test problem(s) overlap the train split. {without}")
    if "tuned" in result and result.get("flagged", 0) is None:
        found.append("The training problems are not at hand, so nothing shows that these were held out from them.")
    if result.get("identical") == 1:
        found.append("Every tuned completion equals the base's. The adapter is active, but too weak to change a token.")
    if max(arm["cut_off"] for arm in arms) > 0.1:
        found.append(
            f"Many completions were cut off at {result['decoding']['max_tokens']} tokens. Try a larger --max-tokens."
        )
    if errors := sum(arm["verifier_errors"] for arm in arms):
        found.append(f"The verifier failed on {errors} completion(s), which count as wrong. Their rows give the error.")
    return found


def show_doctor(result: Json) -> None:
    for check in result["checks"]:
        say(
            f"{'ok' if check['ok'] else 'FIX':4}{check['name']}: {check['detail']}",
            "" if check["ok"] else "red",
        )
