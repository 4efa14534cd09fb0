"""The mathematics in a stated answer, without the sentence or the markup around it."""

import re

from rlvr.rewards.notation import as_latex
from rlvr.rewards.number import extract_answer
from rlvr.rewards.numerals import numerals
from rlvr.rewards.phrase import stated_value

_BOLD = re.compile(r"(?<![^ ])\*\*(?=[^ *])(.+?)\*\*(?![^ .,])|\A\*\*|\*\*(?=\.?\Z)")
_FULL_STOP = re.compile(r"(?<!\.)\. ?\Z")
_FORMULA = re.compile(r"(?<!\\)\$+((?:\\.|[^$\\])+)\$+|(?<!\\)\\[(\[](.+?)\\[)\]]", re.S)
_JOINER = re.compile(r"[\s,]*(?:(?:and|or(?: maybe| perhaps| possibly)?)\s*)?")
_QUALIFIED_BEFORE = re.compile(
    r"(?:\b(?:not|least|most|than|over|under|up to|half of|twice|minus|negative) |-)\Z", re.I
)
_QUALIFIED_AFTER = re.compile(
    r" ?(?:\\?%|°|[ap]\.?m\b|(?:hundred|thousand|[mb]illion|trillion|squared|cubed|factorial|or [a-z]+)\b)", re.I
)
_LEAD_IN = re.compile(
    r"(?:[a-z][a-z\d ,']{1,80} (?:is|are|equals|be|get|gives|have):? |(?:so|thus|hence|therefore|it's),? "
    r"|[a-z ]*[a-z]{4} ?[=:] ?|\\text\{ ?\([A-E]\) ?\} ?)?"
    r"(?:(?:about|approximately|exactly|either) |~)?(?=.*[\d\\^+/])",
    re.I,
)
_HEDGED = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively|otherwise|could|might|not)\b", re.I)
_REMARK = re.compile(r"(?<=\S) \((?:≈|about|approx|roughly|exactly|since|because|i\.e\.)[^()]*\)\Z")
_COMMAND = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"(?<![a-z])(?!and\b|abc)(?=[a-z]*[aeiou])[a-z]{3}|\bis \d", re.I)
_PROSE = re.compile(r"\b[a-z]{3,} [a-z]|\d (?:or [a-z]|[a-z]{4})|\bis \d", re.I)
_SYMBOLIC = re.compile(r"\d[a-z]\b|\d!|\d_|\d [ap]\.?m\b|\\(?!text|frac)[a-z]")
_NUMBER_WORDS = re.compile(r"[a-z -]+", re.I)


def mathematics(phrase: str, marked: bool = True, is_gold: bool = False) -> str:
    """The answer in a phrase, as LaTeX. Alternatives stay together, so a hedge is compared as a list.

    A phrase that is not `marked` as the answer is merely the last line.
    """
    phrase = " ".join(phrase.replace("\\boxed", "").split())
    phrase = _BOLD.sub(r"\1", phrase)
    phrase = _FULL_STOP.sub("", _last_formulas(phrase) or phrase).strip()
    remark = _REMARK.search(phrase)
    latex = as_latex(phrase[: remark.start()] if remark and not _HEDGED.search(remark[0]) else phrase)
    if (lead_in := _LEAD_IN.match(latex)) and not _HEDGED.search(lead_in[0]):
        latex = latex[lead_in.end() :]
    if _NUMBER_WORDS.fullmatch(phrase) and [(n.start, n.end) for n in numerals(phrase)] == [(0, len(phrase))]:
        return stated_value(phrase) or latex
    in_prose = re.search(r"\d", latex) and _WORD.search(_COMMAND.sub("_", latex)) and _PROSE.search(phrase)
    # `number` finds the figure in a sentence, but would take 2x for 2, and a gold of 3 hours 20 minutes for 3.
    if not in_prose or _SYMBOLIC.search(latex) or (is_gold and len(numerals(phrase)) > 1):
        return latex
    return (stated_value(phrase) if marked else extract_answer(phrase)) or latex


def _last_formulas(phrase: str) -> str | None:
    """The formulas that a sentence ends on, with any word beside them that changes their meaning."""
    formulas = list(_FORMULA.finditer(phrase))
    if not formulas or re.search(r"\d", phrase[formulas[-1].end() :]):
        return None
    first = last = formulas.pop()
    found = first[1] or first[2]
    while formulas and (joiner := _JOINER.fullmatch(phrase, formulas[-1].end(), first.start())):
        first = formulas.pop()
        found = (first[1] or first[2]) + (" or " if "or" in joiner[0] else ", ") + found
    before, after = _QUALIFIED_BEFORE.search(phrase, 0, first.start()), _QUALIFIED_AFTER.match(phrase, last.end())
    return (before[0] if before else "") + found + (after[0] if after else "")
