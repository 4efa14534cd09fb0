"""`rlvr grade`: score the completions that a file already holds, with no model."""

from dataclasses import replace
from statistics import fmean

from rlvr.data import load_graded
from rlvr.data.selection import clusters_of
from rlvr.evaluation.stats import rate_interval
from rlvr.jobs.options import GradeOptions, takes
from rlvr.jobs.resolve import configured
from rlvr.notices import UserError
from rlvr.rewards import check_golds, load_reward
from rlvr.rewards.answers.thinking import in_think_tags
from rlvr.rewards.checks import check_scale
from rlvr.rewards.custom import many_calls
from rlvr.rewards.verifier import in_use, short_names
from rlvr.task import call_options_of, layout_of, open_verifier, source_of
from rlvr.types import Json


@takes(GradeOptions)
def grade(options: GradeOptions) -> Json:
    """Try a verifier on a file of completions."""
    options = configured(options)
    if not options.data:
        raise UserError("Pass --data FILE: rows with a completion, and whatever else the verifier needs.")
    layout = replace(layout_of(options), completion_column=options.completion_column)
    splits, rollouts = load_graded(source_of(options.data), layout)
    rollouts = [replace(each, text=in_think_tags(each.text)) for each in rollouts]
    verifier = open_verifier(options, splits, options.consent)
    rewards = [load_reward(given, call_options_of(options, splits.test)) for given in options.reward]
    if not (verifier.digest or verifier.runs_code):  # A built-in one would silently fail an unreadable gold.
        check_golds(verifier, [problem.answer for problem in splits.test])
    # Several completions of one question are related. Rows with no question count as unrelated.
    asked = [each if each.question else replace(each, question=str(at)) for at, each in enumerate(splits.test)]
    clusters = clusters_of(asked, options.cluster_column)
    with many_calls():
        scores = verifier(rollouts)
    if any(score.value for score in scores) and not any(score.correct for score in scores):
        check_scale(verifier, splits.test)
    with in_use(verifier), many_calls():
        by_reward = dict(zip(short_names(rewards), (reward(rollouts) for reward in rewards), strict=True))
    grades = [
        {name: getattr(score, name) for name in ("correct", "value", "answer", "error")}
        | {"rewards": {name: values[index].value for name, values in by_reward.items()}}
        for index, score in enumerate(scores)
    ]
    return {
        "data": str(options.data),
        "verifier": verifier.name,
        "n": len(grades),
        "accuracy": fmean(score.correct for score in scores),
        "accuracy_ci": list(rate_interval({at: score.correct for at, score in enumerate(scores)}, clusters)),
        "mean_score": fmean(score.value for score in scores),
        "verifier_errors": sum(score.error is not None for score in scores),
        "scores": grades,
    }
