"""The verifier for answers that are words: the same text, whatever the case, spacing or wrapping."""

import re
import unicodedata

from rlvr.rewards.position import Span, is_stated, locate, marked, trim
from rlvr.rewards.verifier import Verifier
from rlvr.types import Score

_TYPOGRAPHY = str.maketrans("‘’“”−–‐‑", "''\"\"----", "\u200b\u2060\ufeff")
_WRAPPED = re.compile(r"(\*\*|[`\"'])((?:(?!\1).)+)\1|\\(?:text|textbf|mathrm)\{([^{}]+)\}")
_MAX_WRAPPINGS = 4
_MAX_EXCESS = 10_000
"""Text this much longer than the gold is not normalised: NFKC is quadratic in a run of accents."""


def normal_text(text: str) -> str:
    """The form in which texts are compared: NFKC, case folded, single spaces, no wrapping or full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY).split())
    for _ in range(_MAX_WRAPPINGS):
        text = text.rstrip(".。 ") or text
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = (wrapped[2] or wrapped[3]).strip()
    return text


def answer_spans(completion: str, cut_off: bool, gold: str = "") -> tuple[list[Span], bool]:
    """Where the answer's text stands, and whether in tags. With no marker, it is the last line.

    `gold` only keeps an answer that looks like a placeholder, such as "?", from being passed over.
    """

    def plausible(phrase: str) -> bool:
        return is_stated(phrase) or phrase.strip() == gold.strip() != ""

    text, spans, tagged, rest = locate(completion, cut_off, plausible)
    if tagged:
        return [marked(text, span, False, plausible) or span for span in spans], True
    if spans or cut_off:
        return spans, False
    start, end = trim(text, (rest, len(text)))
    start = max(start, text.rfind("\n", start, end) + 1)
    if (reasoning := text.rfind("</reasoning>", start, end)) >= 0:
        start = reasoning + len("</reasoning>")
    line = text[start:end].strip()
    return [trim(text, (start, end))] if plausible(line) and not line.startswith("</") else [], False


def bare_gold(gold: str) -> str:
    """A gold answer without the box or the worked solution that some data sets keep around it."""
    start, end = marked(gold, (0, len(gold)), False) or trim(gold, (0, len(gold)))
    return gold[start:end]


def check_text(completion: str, gold: str, cut_off: bool = False) -> Score:
    spans, tagged = answer_spans(completion, cut_off, gold)
    if any(end - start > 4 * len(gold) + _MAX_EXCESS for start, end in spans):
        return Score.of(None, False, tagged)
    answers = {normal_text(phrase) for phrase in {completion[start:end] for start, end in spans}}
    if len(answers) != 1 or not (answer := answers.pop()):
        return Score.of(None, False, tagged)
    return Score.of(answer, answer == normal_text(bare_gold(gold)), tagged, spans[-1])


TEXT = Verifier("text", check_text)
