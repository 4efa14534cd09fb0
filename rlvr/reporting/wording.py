"""The sentences that the terminal, the page and the model card share: verdicts, cautions and remarks."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from rlvr.notices import printable
from rlvr.reporting.metrics import interval, of_gain, percent, points, reading, with_interval
from rlvr.rewards.verifier import corrected_since
from rlvr.runs.figures import Attempt, Evaluation, Lift, PassAtK, Recipe, arms_in, estimate_of, rests_on_cut_offs
from rlvr.runs.records import Choice
from rlvr.runs.rollouts import Group, RewardedRollout
from rlvr.settings.fields import flag
from rlvr.types import Json, Message

LIFT_PARTS = {
    "value": "both answered",
    "finished": "both finished",
    "no_answer": "an arm gave no usable answer",
    "cut_off": "an arm was cut off",
}
ONE_SEED = "That is about this adapter, not about the recipe: another training seed would give another lift."
NOT_OVER_SEEDS = "The intervals cover the choice of test problems, not the luck of a training seed."
ANSWER_LENGTH = 60
MANY_CUT_OFF = 0.1
_REPEATS = "{:,} test row(s) repeat an earlier problem. Each distinct problem counts once."
_CLUSTERS = "Problems that are related, or ask the same, form {:,} clusters. Each interval allows for it."

# An evaluation


def verdict(result: Evaluation) -> str:
    """Whether the lift may be noise, or may have a cause other than better answers."""
    if not rests_on_cut_offs(result["split"]):
        return _against_chance(result)
    length = "shorter" if result["tuned"]["cut_off"] < result["base"]["cut_off"] else "longer"
    change = "lift" if result["lift"] > 0 else "fall"
    return (
        f"The replies became {length}: most of the {change} is on problems where a reply was cut off at "
        f"{_budget(result)}, so it may not hold under a larger {_budget_flag(result)}. {_against_chance(result)}"
    )


def _budget(result: Evaluation) -> str:
    return "the token budget of each set" if "sets" in result else f"{result['decoding']['max_tokens']} tokens"


def _budget_flag(result: Evaluation) -> str:
    return "--sets NAME.max-tokens" if "sets" in result else "--max-tokens"


def lift_in_brief(result: Any) -> str:
    """One line for a list of runs. It names the evaluation, unless that has the run's own settings."""
    if not (result and "tuned" in result):
        return "not evaluated"
    rates = f"{percent(result['base']['pass_at_1'])} to {percent(result['tuned']['pass_at_1'])}"
    which = f", in {result['name']}" if result["options"] else ""
    stale = ", but that is stale" if result["stale"] else ""
    return f"lift {with_interval(result)}, from {rates} on {result['n']:,} problems{which}{stale}"


def chosen_flags(choices: Mapping[str, Choice]) -> Iterator[tuple[str, str]]:
    """The flags that the check chose for each reason, and that reason."""
    for reason, names in groupby(choices, key=lambda name: choices[name]["reason"]):
        yield shlex.join(word for name in names for word in (flag(name), str(choices[name]["value"]))), reason


def cautions(result: Evaluation) -> Iterator[str]:
    yield from corrected_verifier(result)
    yield from left_out_or_failed(result)
    if clusters := result.get("clusters"):
        yield _CLUSTERS.format(clusters)
    if (count := len(result.get("by", ()))) > 1:
        yield f"The intervals by {result['by_column']} are corrected for its {count:,} values, and hold together."
    if result["options"].get("split") == "validation":
        yield "These are validation problems, for choosing among runs. Report the lift on the test split."
    if "base_adapter" in result:
        yield "The base arm is the adapter that training started from, so the lift is what RL added to it."
    if "tuned" in result and result.get("flagged", 0) is None:
        yield "The training problems are not at hand, so nothing shows that these were held out from them."
    if result.get("identical") == 1:
        yield "Every tuned completion equals the base's. The adapter is active, but too weak to change a token."
    if result.get("tuned", result["base"]).get("called_tool") == 0:
        yield "No episode called a tool. Show the model transcripts that do, with --shots or --warm-start gold."
    elif any(result[arm]["cut_off"] > MANY_CUT_OFF for arm in arms_in(result)):
        yield f"Many completions were cut off at {_budget(result)}. Try a larger {_budget_flag(result)}."


def corrected_verifier(result: Evaluation) -> Iterator[str]:
    """This alone does not make a result stale, since the correction may change none of its verdicts."""
    if corrected_since(result["basis"]["rules"], result["verifier"]):
        yield f"The {result['verifier']} verifier was corrected after it graded this. `rlvr eval` grades it again."


def left_out_or_failed(result: Evaluation | PassAtK) -> Iterator[str]:
    if count := result.get("repeats"):
        yield _REPEATS.format(count)
    if count := result.get("flagged"):
        yield f"{count:,} problem(s) that training saw, or that overlap one that it saw, are left out."
    if errors := _verifier_errors(result):
        yield f"The verifier failed on {errors} completion(s), which count as wrong. Their rows give the error."


def _verifier_errors(result: Evaluation | PassAtK) -> int:
    return sum(result[arm]["verifier_errors"] for arm in arms_in(result))


def lift_parts(result: Evaluation) -> dict[str, float]:
    return {label: result["split"][part] for part, label in LIFT_PARTS.items() if part in result["split"]}


def name_of_test(result: Lift) -> str:
    return f"McNemar, over {result['clusters']:,} clusters" if "clusters" in result else "exact McNemar"


def _against_chance(result: Evaluation) -> str:
    change = "lift" if result["lift"] > 0 else "fall"
    errors = _verifier_errors(result)
    failed = f"the verifier failed on {errors:,} of {2 * result['n']:,} completions"
    if result.get("rests_on_errors"):
        return f"This cannot be believed: {failed}, and those could account for the {change}. Fix the verifier."
    if not estimate_of(result).significant:
        noise = f"This may be noise: this test set can only detect about {result['detectable'] * 100:.1f} pts or more"
        return f"{noise}, and {failed}." if errors else f"{noise}."
    if errors:
        return f"The {change} is beyond chance on this test set, though {failed}."
    return f"The {change} is too large to be chance on this test set."


# A recipe, which is several training seeds


def recipe_summary(recipe: Recipe) -> str:
    return (
        f"Over {len(recipe['seeds'])} training seeds, the recipe's lift is {points(recipe['lift'])} "
        f"(95% interval {interval(recipe['lift_ci'])}, over seeds and problems). {_recipe_verdict(recipe)}"
    )


def _recipe_verdict(recipe: Recipe) -> str:
    change = "lift" if recipe["lift"] > 0 else "fall"
    if recipe.get("rests_on_errors"):
        return f"This cannot be believed: the verifier's errors could account for the {change}. Fix the verifier."
    if estimate_of(recipe).significant:
        return f"The {change} is too large to be the luck of the seeds or of the test set."
    return "This may be noise: it would take more seeds, or more test problems, to tell."


def recipe_score(recipe: Recipe) -> Iterator[str]:
    if "score_lift" in recipe:
        score = of_gain("mean score", [], recipe["score_lift"])
        yield f"The mean score changes by {score.change} (95% interval {score.interval}): {score.reading}."


def dead_seeds(recipe: Recipe) -> Iterator[str]:
    for seed in (each["seed"] for each in recipe["seeds"] if each.get("dead")):
        yield f"Seed {seed} has a dead adapter, since no step of its training had a gradient. It counts as no lift."


def recipe_cautions(recipe: Recipe) -> Iterator[str]:
    """Each caution comes once, though it may be true of several seeds."""
    yield from dead_seeds(recipe)
    yield from dict.fromkeys(caution for each in recipe["seeds"] if not each.get("dead") for caution in cautions(each))


# A comparison of arms


def comparison_scope(result: Json) -> str:
    n, whole = result["n"], result["test_size"]
    size = f"{n:,}" if n == whole else f"{n:,} of the {whole:,}"
    return f"On {size} problems of {result['data']}, checked by the verifier {result['verifier']}."


def unusable_shares(result: Json, arm: Json) -> list[str]:
    """The shares of replies that were cut off and that had no answer, where the file and the verifier show them."""
    knows_answers = "no_answer" in result["pairs"][0]["split"]
    shares = arm["cut_off"], arm["no_answer"] if knows_answers else None
    return ["unknown" if share is None else percent(share) for share in shares]


def pair_title(pair: Json) -> str:
    return f"{pair['b']} over {pair['a']}"


def pair_verdict(pair: Any) -> str:
    """A clause that follows "which"."""
    chance = ("is " if pair["significant"] else "") + reading(estimate_of(pair))
    if rests_on_cut_offs(pair["split"]) and not pair.get("rests_on_errors"):
        length = "shorter" if pair["cut_off_change"] < 0 else "longer"
        return f"is mostly that the replies became {length}, and {chance}"
    return chance


def pair_details(pair: Json) -> Iterator[str]:
    if pair["split"].get("value", pair["lift"]) != pair["lift"]:
        yield f"Where both gave a whole, usable answer: {points(pair['split']['value'])} of it."
    if "score_lift" in pair:
        yield f"In mean score, with part credit: {with_interval(pair['score_lift'])}."


def coverage(count: int, things: str) -> str:
    """What the intervals allow for, when every pair of `count` arms or runs is compared."""
    pairs = count * (count - 1) // 2
    corrected = f"Each interval and p between two {things} is corrected for {pairs} comparisons (Bonferroni)"
    return f"{corrected}, so they all hold together. {NOT_OVER_SEEDS}" if pairs > 1 else NOT_OVER_SEEDS


def gate_verdict(result: Json) -> str:
    """Whether the comparison passed --fail-under."""
    bar, first = f"{result['fail_under']:+g} pts", result["arms"][0]
    if result["passed"]:
        return f"Passed: every interval against {first['name']} lies above {bar}."
    failed = ", ".join(pair["b"] for pair in result["pairs"] if pair.get("passed") is False)
    errors = f", with the verifier's errors on {first['name']} counted as right" if first["verifier_errors"] else ""
    return f"Failed: against {first['name']}, the interval of {failed} does not lie above {bar}{errors}."


def lifts_kept(result: Json) -> list[str]:
    served = (arm for arm in result["arms"] if "lift_kept" in arm)
    return [f"{arm['name']} keeps {arm['lift_kept']:.0%} of the lift of {result['arms'][1]['name']}." for arm in served]


def prompt_of(arm: Json) -> str:
    prompt = arm["prompt"]
    about = f"{prompt['style']}, {prompt['examples']} example(s), format {prompt['format']}"
    tools = f", tools {' '.join(prompt['tools'])}" if prompt["tools"] else ""
    return f"{about}{tools} [{prompt['digest'][:6]}]"


def budget_of(arm: Json) -> str:
    return f"{arm['max_tokens']:,} tokens" + (f" in {arm['max_turns']} turns" if "max_turns" in arm else "")


def engine_of(arm: Json) -> str:
    return f"{arm['model']['quantisation'] or arm['model']['dtype']} on {arm['backend']}"


def comparison_cautions(result: Json) -> Iterator[str]:
    arms = result["arms"]
    for name, count in result["overlap"].items():
        if count is None:
            yield f"The training problems of {name} are not at hand, so nothing shows that these were held out."
        elif count:
            yield f"{count:,} problem(s) overlap the training problems of {name}, and are left out of every arm."
    yield from _unequal_conditions([arm for arm in arms if "backend" in arm])
    if files := [arm["name"] for arm in arms if arm["kind"] == "file"]:
        yield f"The prompt, token budget and training data behind {', '.join(files)} are not known."
    if result["left_out"]:
        yield f"{result['left_out']:,} problem(s) that a file lacks are left out, which helps it if it failed on them."
    if result["repeats"]:
        yield _REPEATS.format(result["repeats"])
    if clusters := result["pairs"][0].get("clusters"):
        yield _CLUSTERS.format(clusters)
    for arm in arms:
        if unused := arm.get("unused_rows"):
            yield f"{unused:,} row(s) of {arm['name']} are not used: they repeat another, or answer no problem here."
        if arm["cut_off"] is not None and arm["cut_off"] > MANY_CUT_OFF:
            yield f"{percent(arm['cut_off'])} of the completions of {arm['name']} were cut off by its token budget."
        if errors := arm["verifier_errors"]:
            yield f"The verifier failed on {errors:,} completion(s) of {arm['name']}, which count as wrong."
    for pair in result["pairs"]:
        if pair["identical"] == 1:
            yield f"Every completion of {pair['b']} equals that of {pair['a']}."


def _unequal_conditions(decoded: list[Json]) -> Iterator[str]:
    for aspect, describe in ("prompts", prompt_of), ("token budgets", budget_of), ("precisions or engines", engine_of):
        alike = defaultdict(list)
        for arm in decoded:
            alike[describe(arm)].append(arm["name"])
        if len(alike) > 1:
            listed = " ".join(f"{', '.join(names)}: {value}." for value, names in alike.items())
            yield f"The arms have different {aspect}, which may account for a lift. {listed}"


# Single completions, and training's groups of them


def shown_attempt(name: str, attempt: Attempt, with_score: bool) -> Json:
    """An attempt as printable text, for the terminal or the page to lay out."""
    text, (start, end) = attempt["completion"], attempt["span"] or (0, 0)
    return {
        "name": printable(name),
        "correct": attempt["correct"],
        "remarks": list(_remarks(attempt, with_score)),
        "turns": roles_and_texts(attempt.get("turns", [])[:-1]),  # the last turn is the completion
        # The text before, in and after the answer. It is cut first, since escaping would move the offsets.
        "parts": [printable(part) for part in (text[:start], text[start:end], text[end:])],
    }


def brief(answer: str) -> str:
    """An answer on one short line. In a code task it is a whole program, or its tests."""
    line = " ".join(printable(answer).split())
    return line if len(line) <= ANSWER_LENGTH else line[: ANSWER_LENGTH - 1] + "…"


def roles_and_texts(turns: Iterable[Message]) -> list[tuple[str, str]]:
    shown = []
    for turn in turns:
        calls = (json.dumps(call.get("function", call), ensure_ascii=False) for call in turn.get("tool_calls", ()))
        text = "\n".join(filter(None, [str(turn.get("content") or ""), *calls]))
        shown.append((printable(str(turn.get("role"))), printable(text)))
    return shown


def _remarks(attempt: Attempt, with_score: bool) -> Iterator[str]:
    if with_score:
        yield f"score {attempt['value']:z.3g}"
    if attempt["answer"] is None:
        yield "no usable answer"
    elif attempt["answer"] != attempt["completion"].strip():  # an environment gives the whole reply as the answer
        yield f"answer {brief(attempt['answer'])}"
    if attempt["finish"] == "length":
        yield "cut off"
    if error := attempt["error"]:
        yield f"verifier error: {printable(error)}"


def best_and_worst(group: Group) -> dict[str, RewardedRollout]:
    if group[0]["total"] == group[-1]["total"]:
        return {"first": group[0], "last": group[-1]}
    return {"best": group[0], "worst": group[-1]}


def group_summary(group: Group) -> str:
    right = f"{sum(each['correct'] for each in group)} of {len(group)} right"
    if "best" not in best_and_worst(group):
        return f"{right}, all with the same reward, so it taught nothing"
    return f"{right}, rewards " + " ".join(f"{each['total']:z.3g}" for each in group)


def reward_of(rollout: RewardedRollout) -> str:
    parts = ", ".join(f"{name} {value:z.3g}" for name, value in rollout["rewards"].items())
    return f"reward {rollout['total']:z.3g} ({parts})"
