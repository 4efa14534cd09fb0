"""Checks a verifier against the gold answers before training, when a mismatch is still cheap to fix."""

from collections import Counter
from collections.abc import Sequence

from rlvr.errors import UserError
from rlvr.rewards.verifier import Verifier

EXAMPLES = 3
PROBED_GOLDS = 20

_NONSENSE = {"an empty": "", "a nonsense": "<reasoning>qzx</reasoning><answer>vwq -804613.579</answer>"}
_FIXES = {
    "number": "Each must be one number. Correct them, or use --verifier text for words "
    "or --verifier math for expressions.",
    "text": "Correct or remove those rows, or write your own check: --verifier file.py:function.",
    "math": "Each must be LaTeX or plain mathematics. Correct them, or use --verifier text.",
    "code": "Correct those tests or their reference solutions, or remove the rows.",
}
_OWN_FIX = (
    "Correct the function or those rows. If a right completion does not simply state the gold answer, "
    "add reference(gold) to the file, returning a right completion, or None to skip this check."
)


def check_golds(verifier: Verifier, golds: Sequence[str]) -> None:
    """Refuse golds that no completion could match, and warn of a verifier that cannot fail."""
    from rlvr import console  # Rich is slow to import, and scoring does not need it

    counts = Counter(golds)
    failures: dict[str, str | None] = {}
    for gold in console.track(counts, "Checking gold answers", len(counts)):
        if (reference := verifier.reference(gold)) is None:
            continue
        if not (verdict := verifier.check(reference, gold, False)).correct:
            failures[gold] = verdict.error
    if failures:
        examples = ", ".join(_example(gold, failures[gold]) for gold in list(failures)[:EXAMPLES])
        raise UserError(
            f"{sum(counts[gold] for gold in failures):,} of {len(golds):,} gold answers do not pass the "
            f"verifier {verifier.name}, such as {examples}. {_FIXES.get(verifier.name, _OWN_FIX)}"
        )
    probed = list(counts)[:PROBED_GOLDS]
    for kind, completion in _NONSENSE.items():
        if probed and all(verifier.check(completion, gold, False).correct for gold in probed):
            console.warn(
                f"The verifier {verifier.name} accepts {kind} completion for every gold answer tried, "
                "so it may be unable to fail. Make it compare the completion with the gold answer."
            )
            return


def _example(gold: str, error: str | None) -> str:
    shown = repr(gold if len(gold) <= 60 else gold[:60] + "…")
    return f"{shown} ({error})" if error else shown
