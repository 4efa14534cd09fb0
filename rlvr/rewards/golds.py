"""Tries a verifier before any weights load, when a mismatch is still cheap to fix."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rlvr.errors import UserError
from rlvr.rewards.amounts import is_mangled
from rlvr.rewards.number import gold_fault
from rlvr.rewards.verifier import Verifier
from rlvr.types import Problem, Rollout

EXAMPLES = 3
PROBED_GOLDS = 20

_NONSENSE = {"an empty": "", "a nonsense": "<reasoning>qzx</reasoning><answer>vwq -804613.579</answer>"}
_FIXES = {
    "number": "Each must be one number, with at most a unit. Correct them, or use --verifier text for words, "
    "--verifier choice for lettered options or --verifier math for expressions.",
    "choice": "Each must be one option's letter, as in B, (B) or B. Paris. Correct them, or use --verifier text.",
    "text": "Correct or remove those rows, or write your own check: --verifier file.py:function.",
    "math": "Each must be LaTeX or plain mathematics. Correct them, or use --verifier text.",
    "code": "Correct those tests or their reference solutions, or remove the rows.",
}
_OWN_FIX = (
    "Correct the function or those rows. If a right completion does not simply state the gold answer, "
    "add reference(gold) to the file, returning a right completion, or None to skip this check."
)


def check_verifier(verifier: Verifier, problems: Sequence[Problem], reader: int = 2) -> None:
    """One that sees more than the gold may want more than the gold stated, so it is only asked to run, and to fail."""
    from rlvr import console

    if verifier.by_gold:
        return check_golds(verifier, [problem.answer for problem in problems], reader)
    probed = problems[:EXAMPLES]
    scores = verifier([stated(problem) for problem in probed])
    if all(score.error for score in scores):
        said = f"The verifier {verifier.name} fails on {stated(probed[0]).text!r}, as on all tried: {scores[0].error}."
        if all(" KeyError: " in str(score.error) for score in scores):
            raise UserError(f"{said} The data's columns are: {', '.join(map(str, probed[0].row))}. Correct the name.")
        console.warn(f"{said} Each failure counts as wrong. `rlvr grade` tries it on completions of yours.")
    return _warn_if_lax(verifier, probed)


def stated(problem: Problem) -> Rollout:
    """A completion to try a function on."""
    return Rollout(problem, f"<reasoning>It follows.</reasoning>\n<answer>{problem.answer or 1}</answer>")


def check_golds(verifier: Verifier, golds: Sequence[str], reader: int = 2) -> None:
    """Refuse golds that no completion could match, and warn of a verifier that cannot fail."""
    from rlvr import console  # Rich is slow to import, and scoring does not need it

    counts = Counter(golds)
    failures: dict[str, str | None] = {}
    short = 0.0
    for gold in console.track(counts, "Checking gold answers", len(counts)):
        if (reference := verifier.reference(gold)) is None:
            continue
        verdict = verifier.check(reference, gold, False)
        if verdict.value > 0 and not verdict.correct:
            short = max(short, verdict.value)
        elif not verdict.correct:
            failures[gold] = verdict.error
    if verifier.name == "math":
        failures |= {gold: gold_fault(gold) for gold in counts if is_mangled(gold)}
    if reader == 1:  # the first release took these, and its runs must still open
        doubted = counts if verifier.name == "number" else failures
        held = {gold: cause for gold in doubted if (cause := gold_fault(gold)) or verifier.name == "math"}
        if held:
            fate = "is read as that number, as when the run began" if doubted is counts else "may fail the verifier"
            console.warn(
                f"{sum(counts[gold] for gold in held):,} of {len(golds):,} gold answers only hold a number, such as "
                f"{_examples(held)}. Each {fate}, so figures may be wrong. Correct them, and start a new run."
            )
        failures = {gold: error for gold, error in failures.items() if gold not in held}
    if failures:
        raise UserError(
            f"{sum(counts[gold] for gold in failures):,} of {len(golds):,} gold answers do not pass the "
            f"verifier {verifier.name}, such as {_examples(failures)}. {_FIXES.get(verifier.name, _OWN_FIX)}"
        )
    if short:
        console.warn(f"The verifier {verifier.name} gives a gold answer only {short:g}, which is below --pass-mark.")
    _warn_if_lax(verifier, [Problem("", gold) for gold in list(counts)[:PROBED_GOLDS]])


def _warn_if_lax(verifier: Verifier, problems: Sequence[Problem]) -> None:
    from rlvr import console

    for kind, completion in _NONSENSE.items():
        if problems and all(verifier([Rollout(problem, completion)])[0].correct for problem in problems):
            console.warn(
                f"The verifier {verifier.name} accepts {kind} completion for every problem tried, "
                "so it may be unable to fail. Make it check the completion's answer."
            )
            return


def _examples(causes: Mapping[str, str | None]) -> str:
    return ", ".join(_example(gold, causes[gold]) for gold in list(causes)[:EXAMPLES])


def _example(gold: str, error: str | None) -> str:
    shown = repr(gold if len(gold) <= 60 else gold[:60] + "…")
    return f"{shown} ({error})" if error else shown
