"""The default verifier: find the answer, read it as an exact rational, and compare it with the gold.

A phrase must commit to one number. A hedge, a range, a bound or an unfinished sum is no answer.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from rlvr.rewards.answers import HEDGE, MAX_PHRASE, REACH, Span, is_stated, locate, marked_answer, trim
from rlvr.rewards.answers.numerals import MAX_DIGITS, Numeral, normal_notation, numerals, spell, unit_in, units_agree
from rlvr.rewards.verifier import Verifier
from rlvr.types import Score

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_DIGIT = re.compile(r"[\d¼-¾⅐-⅞]")
_LIST_MARKER = re.compile(r"^ ?\d{1,2}[.)] (?=[a-zA-Z].*\d.*\n)|(?<=\n) ?(?:\d{1,2}[.)]|-) (?=[a-zA-Z])")
_SENTENCE_BREAK = re.compile(r"(?<=[\w)][.!?]) (?=[A-Z])| ?\n\s*")
_BARE = re.compile(r"[-$ ]*\d[\d.,/]*[%$]?(?: [a-zA-Z]+){0,2}[.!]?")
_CHANGE = re.compile(r"\b(?:round|[a-z]{2}creas|r[io]s[ei]|gr[eo]w|f[ae]ll|drop|went|goes|chang)[a-z ]*\Z", re.I)
_REMARK = re.compile(r"\([^()]*\)")
_REASON = re.compile(r"\b(?:since|because|which|as there|given that|i\.e\.)|(?:,| -|—) ?not\b", re.I)
_HEDGED = re.compile(rf"\b(?:or|{HEDGE}|otherwise|(?:could|might) (?:also )?be)\b", re.I)
_AFTER_NUMBER = r"[%°$]?(?: ?(?!(?:in|on|at|for|of|by|is|are|so)\b)[^\W\d_]+\b\.?){0,2}?"
_ALTERNATIVES = re.compile(
    rf"{_AFTER_NUMBER}[ ,;(]*\b(?:or|(?:or |but )?(?:{HEDGE}))\b[a-z ,']{{0,24}}"
    rf"|[.?!\s]+(?:or|{HEDGE})\b[a-z ,']{{0,24}}|[%°$]? ?(?:to|through|and) ?",
    re.I,
)
_LIST = re.compile(rf"{_AFTER_NUMBER} ?(?:[,;&|/](?: and)?|and\b|to\b) ?|[%°$]?(?: ?(?!in |of |is )[a-z]+)? ", re.I)
_OPERATOR = re.compile(
    r"[%°$) ]*(?:[-+*/÷^±<>~—√x]|\.\.+|plus|minus|times|divided by)[-$( ]*|[:,.]|[ ]?[()]+[ ]?"
    r"|[ ]?[a-z]+ [-+*/÷] ",
    re.I,
)
_FEW = "(?:one|two|three|four|five|six|seven|eight|nine|ten)"
_PART = "half|(?:third|quarter|fourth|fifth|sixth|eighth|tenth)s?"
_FUNCTION = "log|ln|lg|exp|(?:arc)?(?:sin|cos|tan)h?|cot|csc|cbrt|abs|floor|ceil|factorial"
_BAD_BEFORE = re.compile(
    r"(?:[√π^÷±]|(?<!-)(?<!=)[<>]|\b[a-z] ?[-+*/](?= )|(?:n't|\b(?:not|cannot|never))(?: be| equal(?: to)?| exactly)?"
    r"|\b(?:at least|at most|than(?: or equal to)?|exceed(?:s|ing)?|in excess of|upwards of)"
    r"|\b(?:(?:any|every)(?:thing| number| value) but|except(?: for)?)"
    rf"|(?:%|\d/\d+|\b(?:{_PART}|percent|root|logarithm|log|reciprocal|factorial|sine|cosine)) of"
    rf"|\b(?:twice|thrice|{_FEW} (?:times|plus|minus))|\b(?:{_FUNCTION}|[fgh])(?=\())[ (]*\Z",
    re.I,
)
# These qualify a number that is stated outright, and are mere words elsewhere: "it adds up to 72", "they log 72 km".
_BAD_OPENING = re.compile(
    r"(?:\A|[:=]|\b(?:is|are|was|were|be|it's) )\W*(?:(?:just|well|slightly|somewhere|a little|a bit) )?"
    r"(?:over|under|above|below|beyond|up to|almost|nearly|half|double|triple"
    rf"|(?:the |a |any )?(?:square|cube|multiple|factor|divisor|opposite|negative|inverse) of|{_FUNCTION})[ (]*\Z",
    re.I,
)
_OVER = re.compile(r"(?<!left )(?<!carried )(?<!carries )(?<!hands )(?<!handed )\b(?:over|under) \Z", re.I)
_PERIOD = re.compile(r" (?:[a-z]+ )?(?:second|minute|hour|day|night|week|month|year)s\b", re.I)
_BAD_AFTER = re.compile(
    r" ?(?:[π√^÷±]|squared\b|cubed\b|factorial\b|[+/] ?(?:[a-gi-ln-ru-z]\b|\Z)|[-*] ?[xyn]\b)|[xy] ?[-+]"
    rf"|{_AFTER_NUMBER},? or (?:more|less|fewer|so|higher|lower|greater|above|below|over|under)\b"
    rf"|(?: and (?:up|above|below|over|under)| (?:doubled|tripled|halved)| (?:times|plus|minus|divided by) {_FEW})\W*\Z"
    r"| to the (?:power|[a-z]+ power)\b|,? (?:at (?:least|most)|max|maximum|minimum|tops)\W*\Z"
    r"|(?: degrees?|°[CF]?)? below zero\b| (?:halves|thirds|(?:four|fif|six|seven|eigh|nin|ten)ths)\b",
    re.I,
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|after|over|for|per|every|each|on|during|within|across|among|from|out of|with|by|at|all)"
    r" (?:the |all |those |these |[a-z]*(?:day|week|month|year) )?\Z",
    re.I,
)

# Matched against the reversed text, where the last number comes first.
_REVERSED_NUMBER = re.compile(r"[\d¼-¾⅐-⅞](?:[.,/]?\d){0,200}(?:\$?[-−](?!\w))?")
# `normal_notation` makes every currency a dollar and drops a unit's power, so these become words first.
_UNIT_SIGNS = str.maketrans({"€": " euro ", "£": " pound ", "¢": " cent ", "²": " squared", "³": " cubed"})
_CURRENCY = re.compile(r"(?i)\$|\b(?:euro?|pound|usd)(?= -?\d)")
_UNIT = re.compile(
    r"(?i)[ -]?(?!in [a-z\d]|left)(?:(?:square|sq\.?|cubic|degrees?|°) ?)?(?:[a-z]+|[%$°])"
    r"(?:(?: ?/ ?| per )[a-z]+| an hour| squared| cubed)*"
)

# What may stand around the number in a gold answer.
_CURRENCY_CODE = r"USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|BRL|MXN|ZAR|KRW|SGD|HKD|Rs\.?|Rp\.?|RM|kr\.?"
_BEFORE_GOLD = re.compile(rf"[$*'\" ]*(?:[A-Za-z]? ?= ?)?(?:{_CURRENCY_CODE}|[\u20a0-\u20c0฿]|[A-Z]{{1,2}}\$)?[$+ ]*")
_LETTERS = r"[^\W\d_]++"
_GOLD_UNIT = rf"{_LETTERS}(?:(?:[-/*']|\.? |\.| / ){_LETTERS}){{0,3}}\.?"
_AFTER_GOLD = re.compile(rf"[$%‰°\u20a0-\u20c0 ]*(?:/ ?)?(?:{_GOLD_UNIT}|\({_GOLD_UNIT}\))?[$*'\".。 ]*")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|(?:nov|dec)(?:ember)?"
)
_DATE = re.compile(rf"\b(?:{_MONTH})\b", re.I)
_NO_UNIT = re.compile(
    r"\b(?:is|are|was|were|has|have|had|will|not|below|[ap]\.?m|BCE?|AD)\b|\b[AP]\.?M\b"
    r"|[A-Z][a-z]+ [A-Z][a-z]|\A(?:st|nd|rd|th) |\A(?![JLNVW])[A-Z]\b"
)
"""A sentence, a time, a name such as "10 Downing Street" or "5th Avenue", or a label such as "221B"."""


def check_number(completion: str, gold: str, cut_off: bool = False) -> Score:
    answer, tagged, span = _read(completion, cut_off)
    cause = gold_fault(gold)
    if cause or answer is None or span is None or answer != number_in(gold):
        return Score.of(answer, False, tagged, span, cause)
    # An unmarked answer's span holds only its digits, so the unit is sought around it.
    start = len(completion[: span[0]].rstrip("$€£ "))
    end = span[1] if tagged else span[1] + 40
    return Score.of(answer, same_unit(completion[start:end][-MAX_PHRASE:], gold, answer), tagged, span)


NUMBER = Verifier("number", check_number, numeric=True)


def is_correct(completion: str, gold: str, cut_off: bool = False) -> bool:
    """Whether the completion's answer has the gold's value. Pass `cut_off` if it hit the token limit."""
    return check_number(completion, str(gold), cut_off).correct


def extract_answer(text: str) -> str | None:
    """The number that a completion answers with, spelled so that equal values give equal strings."""
    return _read(text, False)[0]


def canonical(gold: str) -> str | None:
    """A gold answer in the spelling of `extract_answer`, or None unless it is one value, with at most a unit."""
    return None if gold_fault(gold) else number_in(gold)


def number_in(text: str) -> str | None:
    """The one number that a text holds. "3 hours 20 minutes" and "2x" hold none, and "Room 101" does."""
    if (text := text.strip()).isdecimal():
        return stated_value(text)
    if not (parts := _around_number(text)):
        return None
    before, phrase, after = parts
    return None if re.fullmatch(r"[a-fijnp-rt-z]", after) or before[-1:].isalpha() else stated_value(phrase)


def gold_fault(gold: str) -> str | None:
    """Why a gold that holds one number cannot be taken to be that number."""
    if gold.isdecimal() or not (parts := _around_number(gold)) or number_in(gold) is None:
        return None
    before, phrase, after = parts
    if ("(" in before and ")" in after) or re.fullmatch(r"[$% ]*(?:-|CR|DR|Cr|Dr)", after):
        return "this may be an account's way to write a sign: put a minus before the number, or nothing"
    if _DATE.search(f"{before} {after}"):
        return "a date, perhaps a spreadsheet's rewriting of a fraction: export the column as text"
    if re.fullmatch(r"[\d.]+K", normal_notation(phrase)):
        return "K may be thousands or kelvins: write the number in full"
    if not (_BEFORE_GOLD.fullmatch(before) and _AFTER_GOLD.fullmatch(after)) or _NO_UNIT.search(after):
        return "a label or a sentence, and not a value"
    return None


def is_date_or_debit(gold: str) -> bool:
    """Whether it is a spreadsheet's date, such as `3-Apr`, or an account's negative amount, such as `(12)`."""
    return bool(re.fullmatch(rf"\(\d\d+(?:\.\d+)?\)|[\d,.]+-|\d\d?-(?:{_MONTH})|(?:{_MONTH})-\d+", gold, re.I))


def same_unit(phrase: str, gold: str, value: str) -> bool:
    """Whether the phrase gives this value in the gold's unit, or either names none."""
    wanted = [] if gold.isdecimal() else list(_units_of(gold, value))
    stated = list(_units_of(phrase, value)) if wanted else []
    return not stated or any(units_agree(wanted[-1], unit) for unit in stated)


def stated_value(phrase: str) -> str | None:
    """The value of a phrase that was given as the answer, such as the body of a tag."""
    if _INTEGER.fullmatch(phrase):
        return phrase
    if len(phrase) > MAX_PHRASE:
        return None
    text = _without_remarks(_LIST_MARKER.sub("", normal_notation(phrase)))
    sentences = [sentence for sentence in _SENTENCE_BREAK.split(text) if _DIGIT.search(sentence)]
    if len(sentences) < 2:
        return _sentence_value(text)
    # Several sentences are an answer and then its explanation, or else working that ends in the answer.
    opens = _BARE.fullmatch(sentences[0])
    earlier, later = sentences[:2] if opens else sentences[-2:]
    values = _sentence_value(earlier), _sentence_value(later)
    rivals = (opens and _BARE.fullmatch(later)) or _HEDGED.search(later) or earlier.endswith(" or")
    return None if rivals and values[0] != values[1] else values[0 if opens else 1]


def _read(completion: str, cut_off: bool) -> tuple[str | None, bool, Span | None]:
    """The answer, whether it was in tags, and where it stands. Several tags must agree."""
    text, spans, tagged, rest = locate(completion, cut_off, _has_number)
    if not spans:
        answer, span = (None, None) if cut_off else _last_number(text, rest)
        return answer, False, span
    values = set()
    for phrase in dict.fromkeys(text[start:end] for start, end in spans):
        values.add(_tag_value(phrase) if tagged else stated_value(phrase))
        if None in values or len(values) > 1:
            return None, tagged, None
    return values.pop(), tagged, spans[-1]


def _tag_value(body: str) -> str | None:
    """A tag may hold a whole solution, with its own box or closing statement."""
    if span := marked_answer(body, _has_number):
        return stated_value(body[span[0] : span[1]])
    return stated_value(body) if len(body) <= MAX_PHRASE else _last_number(body, 0)[0]


def _last_number(text: str, start: int) -> tuple[str | None, Span | None]:
    """The last number after `start`, and where it stands."""
    if digits := _REVERSED_NUMBER.search(text[start:][::-1]):
        span = len(text) - digits.end(), len(text) - digits.start()
    else:
        span = trim(text, (start, len(text)))
        span = max(span[0], span[1] - REACH), span[1]
    line = max(start, text.rfind("\n", start, span[0]) + 1)
    if span[0] - line > REACH:
        line = max(span[0] - REACH, text.find(" ", span[0] - REACH, span[0]) + 1)
    passage = text[line : span[1] + 40]
    answer = _last_value(passage.removeprefix("- "))
    return answer, span if answer is not None else None


def _last_value(passage: str) -> str | None:
    """The last number in a passage that marks no answer."""
    text = _without_remarks(normal_notation(passage))
    found = numerals(text)
    if not found or (text[found[-1].start : found[-1].end].lower() == "one" and len(text) > 4):
        return None
    return _committed(text, found, len(found) - 1, lists=False)


def _has_number(phrase: str) -> bool:
    """Whether a phrase mentions a number at all, usable or not."""
    if _DIGIT.search(phrase) or phrase.strip().lower() in ("half", "a half"):
        return True
    return bool(numerals(phrase[:MAX_PHRASE])) and is_stated(phrase)


def _sentence_value(text: str) -> str | None:
    text = _without_reason(text)
    if any(a.value != b.value and _HEDGED.search(text, a.end, b.start) for a, b in pairwise(numerals(text))):
        return None
    sides = [side.strip() for side in text.split("=") if side.strip()]
    if len(sides) < 2:
        return _main_value(text)
    if _assigns_several(sides):
        return None
    result = _main_value(sides[-1])
    return _main_value(sides[0]) if result is None and _BARE.fullmatch(sides[0]) else result


def _without_reason(text: str) -> str:
    """Keep the claim of "72, since 48 is only April", but not that of "5 shares, which is 5 * 20 = 100"."""
    if not (reason := _REASON.search(text)) or not _has_number(claim := text[: reason.start()]):
        return text
    hedge = _HEDGED.search(text, reason.end())
    goes_on = reason[0] == "which" or "=" in text[reason.end() :]
    if (hedge and _DIGIT.search(text, hedge.end())) or (goes_on and not _BARE.fullmatch(claim.rstrip(", "))):
        return text
    return claim


def _main_value(text: str) -> str | None:
    """The number that opens the text, or else the last that is not a circumstance such as "in 2 months"."""
    if not (found := numerals(text)):
        return None
    main = [i for i, numeral in enumerate(found) if not _before(_CIRCUMSTANCE, text, numeral)]
    last = main[-1] if main else len(found) - 1
    opens = not any(char.isalpha() for char in text[: found[0].start])
    return _committed(text, found, 0 if opens else last, lists=True)


def _without_remarks(text: str) -> str:
    """Drop "(48 + 24)" after a number, but keep "(or 96)" and the brackets of a sum."""
    first = _DIGIT.search(text)

    def replace(remark: re.Match[str]) -> str:
        if not first or first.start() > remark.start() or _HEDGED.search(remark[0]):
            return remark[0]
        before, after = text[: remark.start()], text[remark.end() :].lstrip()
        in_sum = before[-1].isdigit() or before.rstrip()[-1] in "+-*/÷^=" or after[:1] in tuple("+*/÷^")
        return remark[0] if in_sum else ""

    return _REMARK.sub(replace, text)


def _assigns_several(sides: list[str]) -> bool:
    """Whether the sides are those of "x = 3, x = 4"."""
    name = sides[0]
    return len(name) == 1 and any(re.search(rf"(?:,|and) {re.escape(name)} ?\Z", side) for side in sides[1:-1])


def _before(pattern: re.Pattern[str], text: str, numeral: Numeral) -> bool:
    return bool(pattern.search(text, max(0, numeral.start - 40), numeral.start))


def _is_qualified(text: str, numeral: Numeral) -> bool:
    """Whether the words around it bound it, deny it or compute with it. "Spread over 5 days" does none of these."""
    if _before(_BAD_BEFORE, text, numeral) or _before(_BAD_OPENING, text, numeral):
        return True
    if _BAD_AFTER.match(text, numeral.end):
        return True
    return _before(_OVER, text, numeral) and not _PERIOD.match(text, numeral.end)


def _committed(text: str, found: list[Numeral], index: int, lists: bool) -> str | None:
    """The value of `found[index]`, unless it is part of a sum, a hedge or, with `lists`, a list such as "3, 4"."""
    chosen = found[index]
    if chosen.value is None or _is_qualified(text, chosen):
        return None
    for left, right in pairwise(found[max(0, index - 1) : index + 2]):
        link = text[left.end : right.start]
        signed = not link.strip(" ") and text[right.start] == "-"
        if signed or not link or _OPERATOR.fullmatch(link):
            return None
        if link == " to " and right is chosen and _before(_CHANGE, text, left):
            continue
        if left.value != right.value and (_ALTERNATIVES.fullmatch(link) or (lists and _LIST.fullmatch(link))):
            return None
    spelled = spell(chosen.value)
    return spelled if len(spelled) <= MAX_DIGITS else None


def _units_of(phrase: str, value: str) -> Iterator[frozenset[str]]:
    """The known unit at each mention of the value."""
    phrase = re.sub(r"(?<!\\)\$+([^$]*[^$\s\\])\$+(?!\d)|[¥₹₩]", r"\1", phrase)  # LaTeX's dollars are no currency
    phrase = re.sub(r"(?<=[a-z}])\^?\{?([23])\b", lambda power: "²" if power[1] == "2" else "³", phrase)
    text = normal_notation(phrase.translate(_UNIT_SIGNS))
    for start, end, found in numerals(text):
        currency = _CURRENCY.search(text, max(0, start - len("pound ")), end)
        words = _UNIT.match((currency[0] if currency else "") + text[end:])
        if found is not None and abs(found) == abs(Fraction(value)) and words and (unit := unit_in(words[0])):
            yield unit


def _around_number(gold: str) -> tuple[str, str, str] | None:
    """What stands before its one number, the whole phrase, and what stands after."""
    start, end = marked_answer(gold, _has_number) or trim(gold, (0, len(gold)))
    if end - start > MAX_PHRASE or len(found := numerals(text := normal_notation(gold[start:end]))) != 1:
        return None
    currency = text.startswith("$", found[0].start)  # it belongs with the letters of "US$5"
    return text[: found[0].start + currency], gold[start:end], text[found[0].end :]
