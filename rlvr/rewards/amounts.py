"""What may stand beside the number of a gold answer: a currency or a unit, and nothing that changes its meaning."""

import re

_CURRENCY = r"USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|BRL|MXN|ZAR|KRW|SGD|HKD|Rs\.?|Rp\.?|RM|kr\.?"
_BEFORE = re.compile(rf"[$*'\" ]*(?:[A-Za-z]? ?= ?)?(?:{_CURRENCY}|[\u20a0-\u20c0฿]|[A-Z]{{1,2}}\$)?[$+ ]*")
_WORD = r"[^\W\d_]++"
_UNIT = rf"{_WORD}(?:(?:[-/*']|\.? |\.| / ){_WORD}){{0,3}}\.?"
_AFTER = re.compile(rf"[$%‰°\u20a0-\u20c0 ]*(?:/ ?)?(?:{_UNIT}|\({_UNIT}\))?[$*'\".。 ]*")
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


def is_mangled(gold: str) -> bool:
    """Whether it is a spreadsheet's date or an account's negative, and so no expression either."""
    return bool(re.fullmatch(rf"\(\d\d+(?:\.\d+)?\)|[\d,.]+-|\d\d?-(?:{_MONTH})|(?:{_MONTH})-\d+", gold, re.I))


def fault(before: str, after: str, whole: str) -> str | None:
    """None if `whole` is an amount, given what stands before its number and after."""
    if ("(" in before and ")" in after) or re.fullmatch(r"[$% ]*(?:-|CR|DR|Cr|Dr)", after):
        return "this may be an account's way to write a sign: put a minus before the number, or nothing"
    if _DATE.search(f"{before} {after}"):
        return "a date, perhaps a spreadsheet's rewriting of a fraction: export the column as text"
    if re.fullmatch(r"[\d.]+K", whole):
        return "K may be thousands or kelvins: write the number in full"
    if not (_BEFORE.fullmatch(before) and _AFTER.fullmatch(after)) or _NO_UNIT.search(after):
        return "a label or a sentence, and not a value"
    return None
