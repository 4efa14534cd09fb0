"""The checks of the headline lift on its own test set: noise, format, a weak baseline and leakage."""

from statistics import fmean

from rlvr.commands.audit.evidence import MOST_SEEN, Evidence, Finding, is_mostly_gone, not_run, remainder_verdict
from rlvr.evaluation.baseline import OWN_PROMPT, candidate_prompts, try_prompts
from rlvr.evaluation.lift import evaluate_rows, lift_within, paired, solve_greedily, solved
from rlvr.notices import UserError, note
from rlvr.reporting.metrics import lift_text, p_value, percent, points
from rlvr.reporting.wording import ONE_SEED, verdict
from rlvr.runs.results import was_cut_off


def noise(evidence: Evidence) -> Finding:
    lift, evaluation = evidence.lift, evidence.evaluation
    figure = f"{lift_text(lift)}, {p_value(lift.p_value or 0)}; detects {evaluation['detectable'] * 100:.1f} pts"
    if lift.is_gain:
        return Finding("holds", figure, f"{verdict(evaluation)} {ONE_SEED}")
    if lift.value > 0 or lift.rests_on_errors:
        return Finding("inconclusive", figure, verdict(evaluation))
    return Finding("fails", figure, "The tuned model is no better than the base.")


def format_or_truncation(evidence: Evidence) -> Finding:
    """Measure the part of the lift on problems that both arms answered, with twice the tokens if any was cut off."""
    rows, doubled = evidence.rows, "no longer budget tried"
    if any(map(was_cut_off, rows)):
        try:
            rows = evaluate_rows(evidence.weights, evidence.task, evidence.problems, 2 * evidence.max_tokens)
            doubled = f"{points(paired(rows).value)} with twice the tokens"
        except UserError as error:
            note(f"Twice the token budget is not tried. {error}")
    if evidence.task.verifier.gives_answers():
        answered = lift_within(rows, ["value"])
        return remainder_verdict(
            evidence.lift,
            answered,
            f"{lift_text(answered)} where both answered; {doubled}",
            holds="The gain is in the answers themselves.",
            fails="Most of the lift comes from finishing in time or from writing a readable answer.",
        )
    finished = lift_within(rows, ["value", "no_answer"])
    figure = f"{lift_text(finished)} where both finished"
    if is_mostly_gone(evidence.lift, finished):
        return Finding("fails", figure, "Most of the lift comes from finishing in time.")
    sentence = "Your verifier does not say which replies had a usable answer. Have it return `answer` beside `score`."
    return Finding("inconclusive", figure, sentence)


def weak_baseline(evidence: Evidence) -> Finding:
    """Choose the base's best prompt on validation, and compare the tuned model with the base under that prompt."""
    job, weights, splits = evidence.job, evidence.weights, evidence.trained
    if not (splits and splits.validation):
        return not_run("There is no validation split to choose a prompt on.")
    trials = candidate_prompts(evidence.task, job.settings, splits.train, evidence.max_tokens)
    best, *others = try_prompts(trials, weights, splits.validation[: job.options.limit])
    if not others:
        return not_run("No other prompt suits this task and fits the model's context.")
    name, base = best.name, solve_greedily(weights, weights.start, best.task, evidence.problems, best.max_tokens)
    own = solved(evidence.rows, "base")
    if sum(base.values()) < sum(own.values()):  # A bad choice on validation must not make the lift look larger.
        name, base = OWN_PROMPT, own
    remaining = evidence.compare(base, solved(evidence.rows, "tuned"))
    return remainder_verdict(
        evidence.lift,
        remaining,
        f"{lift_text(remaining)} over the base's best prompt ({name}, {percent(fmean(base.values()))})",
        holds="The tuned model beats the base under both its own prompt and the best one on validation.",
        fails="A better prompt gives the base model most of the lift, with no training.",
    )


def leakage(evidence: Evidence) -> Finding:
    """The lift already leaves out what training saw, so this asks whether the rest still represents the test set."""
    seen, size = evidence.task.flagged, len(evidence.task.distinct)
    if seen is None:
        return not_run("The train split is not at hand to compare with.")
    figure = f"{seen} of {size} flagged"
    if seen >= MOST_SEEN * size:
        return Finding("fails", figure, "Training saw so much of the test set that the rest may not stand for it.")
    if seen:
        return Finding("holds", figure, "The lift leaves out the problems that overlap the train split.")
    return Finding("holds", figure, "No test problem is in the train split.")
