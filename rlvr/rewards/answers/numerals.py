"""The ways to write one number and its unit. Numbers are exact rationals, and one past the limits is never computed.

Other languages' scale words and words for "or" come from Unicode's CLDR, which Babel loads on first use.
"""

import re
import unicodedata
from fractions import Fraction
from functools import cache
from typing import NamedTuple

LANGUAGES = "ar bn cs de el es fa fr he hi id it ja ko nl pl pt pt_PT ro ru sv th tr uk vi zh zh_Hant"
"""Loading all of CLDR would take a second, and many more of its words are also English."""
_AMBIGUOUS = {"of", "bin", "mil", "bil", "bio", "tri", "tis", "bln", "million", "billion", "조"}
"""These are also English or a unit. The Korean one also begins the word for "pieces"."""
_MINUS = re.compile(r"(?:[负負]|零下|マイナス|\b(?i:минус|menos|moins) |(?<=[\u3040-\u9fff])-)(?=\d)")
"""Babel has no words for the sign. Chinese and Japanese put no space before a minus, so there it is no hyphen."""

MAX_DIGITS = 200
MAX_EXPONENT = 200

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
SCALE_WORDS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES = SCALE_WORDS | {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8}

_BIG = "hundred|thousand|million|billion|trillion"
_DIGIT_WORD = "|".join(_SMALL.split()[1:10])
_UNDER_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{_DIGIT_WORD})\b)?|{_SMALL.replace(' ', '|')})\b"
_SIGN = r"(?P<sign>(?<![\w)%-])-[ ]?(?=\$)|(?<![\w)%-])-|^- |\bnegative |(?<!\d )\bminus )?"
_IN_WORDS = re.compile(
    rf"{_SIGN}\b(?P<words>(?:{_UNDER_100}|a(?= (?:{_BIG}|dozen)\b))"
    rf"(?:(?:[ -](?:{_BIG}|(?<=\ba )dozen)\b)+(?:(?:,? |-)(?:and )?{_UNDER_100})?)*)"
    rf"(?:[ -](?P<part>{'|'.join(_PARTS)})s?\b|(?P<half> and a half)| point(?P<point>(?: {_UNDER_100})+))?",
    re.I,
)
_DECIMAL = r"(?:\d{1,3}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3}|(?: \d{3})+(?!/))(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_IN_DIGITS = re.compile(
    rf"{_SIGN}(?:(?P<money>\$)[ ]?(?P<late_sign>-)?)?"
    rf"(?:(?P<whole>\d+)(?: | and )(?=\d+/\d))?(?P<top>{_DECIMAL})"
    r"(?:(?:e|[ ]?[x*][ ]?10\^)(?P<exponent>[-+]?\d+))?"
    rf"(?:[ ]?/[ ]?(?P<bottom>-?(?:{_DECIMAL})))?(?P<half> and a half)?"
    rf"(?P<scale>(?:[ -]?(?:{_BIG})\b)+|(?:k|bn)\b|(?(money)(?-i:[MB])\b))?",
    re.I,
)

_VULGAR = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
_SYMBOLS = str.maketrans(
    {char: " " + unicodedata.normalize("NFKC", char).replace("⁄", "/") for char in _VULGAR}
    | dict.fromkeys("−–‐‑‒﹣", "-")
    | dict.fromkeys("€£¥₹₩¢", "$")
    | dict.fromkeys("×·⋅", "*")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff", "")
    | {"⁄": "/", "∕": "/", "≈": "=", "٫": ".", "٬": ",", "’": "'"}
)
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
DECIMAL_COMMA = r"(?<=\d)\{,\}(?=(?:\d\d?|\d{4,})(?!\d|\{,\}))|(?<=\b0)\{,\}|\{\.\}"
"""LaTeX's braced comma, where it cannot group thousands."""
_REPEATING = re.compile(r"(?<![\d,])(\d{0,20})\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}")
_BESIDE_OR = re.compile(r"(?<=\bor )|(?<=\bor maybe )")
_ARGUMENT = r"(?:\{ ?(-?[\d.,]+) ?\}|(\d))"
_REWRITES = [
    (r"</?[a-zA-Z_]{1,12}>|<<[^<>]*>>|\\(?:left|right|displaystyle)\b|\\!|`", ""),
    (DECIMAL_COMMA, "."),
    (r"\{,\}|(?<=\d),\\[, ](?=\d{3})|(?<=\d)['_](?=\d{3}\b)", ","),
    (r"\^ ?\{? ?\\circ ?\}?", "°"),
    (r"\\(?:times|cdot|ast)(?![a-z])", "*"),
    (r"\\approx(?![a-z])|&=", "="),
    (r"\\div(?![a-z])", "÷"),
    (r"\\over(?![a-z])", "/"),
    (r"(?<=\d):00\b(?!:)", ""),
    (r"(?i)\A\W*(?:a )?half\W*\Z", "1/2"),
    (r"\\(?:pm|mp)(?![a-z])|\+/?-", "±"),
    (r"\\sqrt|\bsqrt|\bsquare root of ", "√"),
    (r"\\pi(?![a-z])|(?<![a-z])pi\b", "π"),
    (r"\\(?:[lg]eq?|[lg]t|neq?)(?![a-z])|[<>!]=|[≤≥≠]", "<"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),
    (rf"\\[dtc]?frac ?{_ARGUMENT} ?{_ARGUMENT}", r"\1\2/\3\4"),
    (r"\\[dtc]?frac|(?<=\}) ?(?=\{)", "÷"),
    (r"\\(?:overline|bar|dot|binom|log|ln|exp|sin|cos|tan|[lr]floor|[lr]ceil)(?![a-z])", "÷"),
    (r"\\(?:text|math|mbox|operatorname|boxed|fbox)[a-z]*|\\(?=[$%])|[{}]", ""),
    (r"\\[,;: ()\[\]\\]|\\q?quad|(?<=\d)~(?=[a-zA-Z])", " "),
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (r"\*\*+|__+", ""),
    (r"(?<=[a-zA-Z])(?:\^-?\d|_\d+)|(?<=[^a-zA-Z][ck]m)[23]\b|(?<=\d m)[23]\b", ""),
    (r"[^\S\n]+", " "),
]

_UNIT_SPELLINGS = (
    "mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, in inch inche, "
    "ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram, lb pound, oz ounce, ton, "
    "ml milliliter millilitre, l liter litre, gal gallon, cup, acre, ms millisecond, s sec second, min minute, "
    "h hr hour, day, week, month, yr year, ° deg degree, rad radian, % percent pct, $ dollar usd, ¢ cent, € euro eur, "
    "£, j joule, kj, n newton, w watt, kw, v volt, hz, c celsius, f fahrenheit, k kelvin, "
    "north, south, east, west, left, right, up, down, bc bce, ad ce, "
    "january, february, march, april, may, june, july, august, september, october, november, december"
)
_UNITS = {spelling: group.split()[0] for group in _UNIT_SPELLINGS.split(", ") for spelling in group.split()}
_SHORTHANDS = {"mph": "mi h", "kph": "km h", "kmh": "km h", "square": "2", "sq": "2", "squared": "2"}
_SHORTHANDS |= {"cubic": "3", "cu": "3", "cubed": "3"}


class Numeral(NamedTuple):
    start: int
    end: int
    value: Fraction | None
    """None for a numeral with no usable value, such as 1/0 or one with too many digits."""


def numerals(text: str) -> list[Numeral]:
    """The numbers in a text in `normal_notation`: those in digits, or failing that those in words.

    Beside digits, words are mostly prose ("one of the 72"), and count only as alternatives.
    """
    found = [Numeral(*match.span(), _digits_value(match)) for match in _IN_DIGITS.finditer(text)]
    if found and " or " not in text:
        return found
    words = [
        Numeral(*match.span(), _words_value(match))
        for match in _IN_WORDS.finditer(text)
        if not found or _BESIDE_OR.match(text, match.start()) or text.startswith(" or ", match.end())
    ]
    return sorted(found + words, key=lambda numeral: numeral.start)


def normal_notation(phrase: str) -> str:
    """Rewrite LaTeX, Markdown and Unicode variants as the notation that `numerals` reads."""
    if not phrase.isascii():
        phrase = _SUPERSCRIPT.sub(r"^\g<0>", phrase).translate(_SYMBOLS)
        phrase = unicodedata.normalize("NFKC", phrase).translate(_SYMBOLS)
    phrase = _REPEATING.sub(repeating_as_fraction, phrase)
    for pattern, replacement in _REWRITES:
        phrase = re.sub(pattern, replacement, phrase)
    return in_english(phrase).strip()


def spell(value: Fraction) -> str:
    """The one spelling of a value: an integer, a finite decimal, or else a fraction in lowest terms."""
    places = value.denominator.bit_length()
    scaled, remainder = divmod(abs(value.numerator) * 10**places, value.denominator)
    if remainder or value.denominator == 1:
        return str(value)
    digits = str(scaled).rjust(places + 1, "0")
    return f"{'-' if value < 0 else ''}{digits[:-places]}.{digits[-places:].rstrip('0')}"


def units_agree(a: frozenset[str], b: frozenset[str]) -> bool:
    """Either unit may be left out, and so may a price's rate and a temperature's scale."""
    less, more = sorted((a, b), key=len)
    return not less or a == b or (less < more and less <= {"$", "¢", "€"}) or a | b in ({"°", "c"}, {"°", "f"})


def unit_in(unit: str) -> frozenset[str]:
    """The known units that a text names, each in one spelling: "square feet" gives {ft, 2}."""
    words = re.findall(r"[a-z]+|[23°%$¢€£]", unit.lower())
    words = " ".join(_SHORTHANDS.get(word, word) for word in words).split()
    known = {_UNITS.get(word) or _UNITS.get(word.removesuffix("s"), "") for word in words} - {""}
    if known & {"c", "f"}:
        known.discard("°")
    return frozenset(known | ({"2", "3"} & set(words)) if known else ())


def in_english(text: str) -> str:
    """Rewrite `负5` as `-5`, `3万` as `3*10^4` and `72或96` as `72 or 96`."""
    if not any(map(str.isalpha, text)):  # a bare number need not wait for the data
        return text
    powers, scale = _foreign_scales()
    text = scale.sub(lambda match: f"*10^{powers.get(match[2].lower(), '?')}{match[1] or ''}", text)
    return with_or(r"OR(?!\W*\Z)").sub(" or ", _MINUS.sub(" -", text))


@cache
def with_or(pattern: str) -> re.Pattern[str]:
    """Compile a pattern in which OR stands for another language's "or" just before a number."""
    from babel import Locale

    words = [Locale.parse(language).list_patterns["or"]["2"].format("", "") for language in LANGUAGES.split()]
    spaced = "|".join(word.strip() for word in words if " " in word and word.strip() not in _AMBIGUOUS)
    unspaced = "|".join(word for word in (*words, "还是", "還是") if " " not in word)
    # One more letter may follow an unspaced word, as in 或者.
    word = rf"(?:(?<=[ {{])(?i:{spaced})(?![^ }}])|(?:{unspaced})[^\W\d]?)"
    return re.compile(pattern.replace("OR", word + r"(?=[-\s$*\\(}]{0,6}(?:\d|boxed|\Z))"))


def repeating_as_fraction(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    top = int(whole + fixed + period) - int("0" + whole + fixed)
    return rf"\frac{{{top}}}{{{(10 ** len(period) - 1) * 10 ** len(fixed)}}}"


@cache
def _foreign_scales() -> tuple[dict[str, int], re.Pattern[str]]:
    """The power of ten that each word stands for, and a pattern for such a word after a number."""
    from babel import Locale

    powers = {"千": 3, "百万": 6, "千万": 7, "百萬": 6, "千萬": 7, "billions": 9}  # CLDR's "billions" is French
    for language in LANGUAGES.split():
        forms = Locale.parse(language).compact_decimal_formats
        for by_size in (*forms["long"].values(), *forms["short"].values()):
            for size, form in by_size.items():
                word = unicodedata.normalize("NFKC", re.sub("[0'.\u200f]", "", form.pattern)).strip().lower()
                is_word = len(word) > 2 or (word and by_size in forms["long"].values() and not word.isascii())
                if is_word and "0" in form.pattern and word not in _AMBIGUOUS:
                    powers.setdefault(word, len(size) - form.pattern.count("0"))
    words = "|".join(sorted(powers, key=len, reverse=True))
    # The word must end here, and 千米, 千克 and 千瓦 are units.
    return powers, re.compile(rf"(?i)(?<=\d)(?:[ ~]|\\[, ])?(\\text\{{)? ?({words})(?![-a-zà-ӿ米克瓦])")


def _decimal(digits: str) -> Fraction:
    return Fraction(digits.replace(",", "").replace(" ", ""))


def _digits_value(match: re.Match[str]) -> Fraction | None:
    if not (match["scale"] or "").isascii():  # a letter such as the dotless i matched by ignoring case
        return None
    if len(match[0]) > MAX_DIGITS or abs(exponent := int(match["exponent"] or 0)) > MAX_EXPONENT:
        return None
    if not (bottom := _decimal(match["bottom"] or "1")):
        return None
    value = _decimal(match["top"]) * Fraction(10) ** exponent / bottom + int(match["whole"] or 0)
    if match["half"]:
        value += Fraction(1, 2)
    for word in re.findall(rf"{_BIG}|bn|[kmb]", (match["scale"] or "").lower()):
        value *= _SCALES[word]
    return -value if match["sign"] or match["late_sign"] else value


def _words_value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > MAX_DIGITS or not match[0].isascii():
        return None
    total = group = 0
    for word in re.findall("[a-z]+", match["words"].lower()):
        if word not in _SCALES:
            group += 1 if word == "a" else _WORDS.get(word, 0)
        elif _SCALES[word] <= 100:
            group *= _SCALES[word]
        else:
            total = total + group * _SCALES[word] if group else total * _SCALES[word]
            group = 0
    value = Fraction(total + group, _PARTS[match["part"].lower()] if match["part"] else 1)
    if match["half"]:
        value += Fraction(1, 2)
    if match["point"]:
        words = re.findall("[a-z]+", match["point"].lower())
        if any(_WORDS[word] > 9 for word in words):
            return None
        value += _decimal("." + "".join(str(_WORDS[word]) for word in words))
    return -value if match["sign"] else value
