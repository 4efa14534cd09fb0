"""Text as the tokens that decide whether two questions are the same, whatever their case or wrapping."""

import re
import unicodedata
from functools import cached_property, lru_cache

RUN = 8
"""Texts are compared by runs of this many tokens."""
NUMBER = "#"
OPERATORS = frozenset("+-*/=<>^%")

# Thai, Lao, Myanmar, Khmer, kana and Chinese put no spaces between words, so each character is a token.
_UNSPACED = "\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3\u3041-\u30ff\u3400-\u9fff"
# `\w` leaves out combining accents and the vowel signs of Hebrew, Arabic and the Indic scripts.
_MARKS = "\xad\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff"
_LETTER = rf"[^\W\d_{_UNSPACED}]"
_TOKEN = re.compile(
    rf"{_LETTER}+(?:[{_MARKS}]{_LETTER}*)*|\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?|[{_UNSPACED}][\u3099\u309a]?"
    r"|[+/=<>^%×÷−＋＝]"
    r"|(?<!\*)[-*](?=\s*[\d(])|(?<=\s)[-*](?=\s)"  # as arithmetic, not as a hyphen or emphasis
)
_NOT_WORDS = OPERATORS | {NUMBER}
_UNSPACED_TOKEN = re.compile(f"[{_UNSPACED}]")
# Quotes, LaTeX's marks and arithmetic are no sign of a drawing.
_SYMBOL = r"""(?:[^\w\s{}$\\'"‘’“”+\-*/=<>^%]|_)"""
_DRAWN = re.compile(rf"(?<!\S){_SYMBOL}+(?!\S)|{_SYMBOL}{{3,}}|(?<=\d)_")
_DRAWN_SYMBOLS = 4
_SPACES_AND_QUOTES = re.compile(r"""[\s'"‘’“”]+""")
_SAME_SIGN = str.maketrans("×÷−", "*/-", ",\xad")
_NUMBER_WORDS = frozenset(
    """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety""".split()  # noqa: SIM905
)


class TextWords:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = tuple(map(_folded, _TOKEN.findall(text)))
        self.masked = tuple(map(_masked, self.tokens))
        """The tokens, with every number replaced by `NUMBER`."""

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Where each token stands in the text. Only a match needs this."""
        return [match.span() for match in _TOKEN.finditer(self.text)]

    @cached_property
    def gaps(self) -> list[str]:
        """What stands before each token, and after the last. The text's ends count as line breaks."""
        gaps = _TOKEN.split(self.text)
        gaps[0] = "\n" + gaps[0]
        gaps[-1] += "\n"
        return gaps

    @cached_property
    def runs(self) -> list[int]:
        """The hash of each run of masked tokens."""
        return list(map(hash, zip(*[self.masked[offset:] for offset in range(RUN)], strict=False)))

    @property
    def word_count(self) -> float:
        """Words other than numbers. A character of an unspaced script counts as half of one."""
        words = len(self.masked) - sum(map(_NOT_WORDS.__contains__, self.masked))
        return words if self.text.isascii() else words - sum(bool(_UNSPACED_TOKEN.match(t)) for t in self.masked) / 2

    @property
    def has_drawing(self) -> bool:
        """Whether symbols that are not tokens carry meaning here, as a grid's blanks or a maze's walls do."""
        return sum(map(len, _DRAWN.findall(self.text))) >= _DRAWN_SYMBOLS

    def symbols(self, start: int, end: int) -> tuple[str, tuple[str, ...], str]:
        """What stands before, between and after these tokens, without spaces, quotes and closing punctuation."""
        before, *between, after = (_SPACES_AND_QUOTES.sub("", gap) for gap in self.gaps[start : end + 1])
        return before.strip(".?!"), tuple(between), after.strip(".?!")


@lru_cache(maxsize=2**15)
def _folded(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold().translate(_SAME_SIGN)


@lru_cache(maxsize=2**15)
def _masked(token: str) -> str:
    return NUMBER if token[:1].isdecimal() or token in _NUMBER_WORDS else token
