"""Read strict LaTeX as a value: a quantity, words, a time, a tuple, a set, an equation or a region.

math-verify's parser sees only an expression's shape, with a placeholder for each number and letter. Left to itself it
rounds decimals, adds in `2(3)`, calls `x` in `x(x+1)`, drops the `t` of `2t` as a unit, and folds `R` to `r`.
"""

import functools
import itertools
import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeAlias

import sympy
from math_verify import LatexExtractionConfig, parse

from rlvr.rewards.answers.numerals import unit_in
from rlvr.rewards.verifiers.math.notation import FUNCTIONS, GREEK, POWER, closing_bracket

MAX_SIGNS = 3
"""Each ± doubles the values."""

_SEPARATOR = r"[,;] ?(?:and\b|or\b)?|(?<![a-zA-Z\\])(?:and|or)\b"
_SIGN = r"[=<>]|\\(?:le|ge|ne|in|approx)(?![a-z])"
_SET_OPERATORS = {r"\cup": sympy.Union, r"\setminus": sympy.Complement, r"\cap": sympy.Intersection}
_BOUNDS = {"<": sympy.Lt, r"\le": sympy.Le, ">": sympy.Gt, r"\ge": sympy.Ge, r"\ne": sympy.Ne}
_MATRIX = re.compile(r"(.*?)\\begin\{[pb]?matrix\}((?:(?!\\begin).)*?)(?:\\\\ ?)?\\end\{[pb]?matrix\}")
_DATE = re.compile(r"\d+(?:-\d+)+|\d{1,4}/\d{1,2}/\d{2,4}")
_IN_BASE = re.compile(r"\(?(-?(?:[0-9][0-9A-Za-z.]*|[A-F][0-9A-F]+))\)?_\{\(?(\d{1,2})\)?\}")
_CLOCK = re.compile(r"([01]?\d|2[0-4])((?::[0-5]\d){0,2}) ?(?:(?:\\text\{ ?)?([ap])\.? ?m\.? ?\}?)?", re.I)
_LETTERS = re.compile(r"\(?[^\W\d_]\)?|(?=.*[^\W\d_]{2})[^\W\d_]+(?:[ .']+[^\W\d_]+|(?<=\w{3})-[^\W\d_]{3,})*")
_LETTER_UNIT = re.compile(r"(-?[\d.]+) ([msghLNJWVK](?:\^\{[23]\})?)")
_NOT_COEFFICIENTS = re.compile(r"_\{[^{}]*\}|(?<![a-zA-Z])[a-zA-Z]'*\([^()]*\)")

_QUALIFIERS = (
    "or|and|not|no|is|if|maybe|more|less|fewer|least|most|max|maximum|minimum|below|than|plus|minus|factorial|root|mod|modulo|over|under|"
    "half|halves|thirds?|quarters|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand|million)ths?|"
    "hundreds|thousands|millions|billions"
)
"""Words that change what the value says, and so are never dropped as a unit."""

_MONEY = re.compile(r"\\?([$€£]) ?(?=[-\d\\])")
_IN_TEXT = r"/?\\text\{(?:[^{}\d\\]|\{[23]\})*\}" + POWER
_UNIT_AFTER = re.compile(rf"(?:(?:°(?: ?[CF]\b)?|[%¢€$]|(?<=\d)(?:st|nd|rd|th)\b|{_IN_TEXT}) ?)+\Z")

MAX_EXPONENT = 10**5
"""A higher power, or the factorial of a larger number, is not worked out."""

_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_ATOM = re.compile(
    rf"(?P<syntax>\\(?:{FUNCTIONS}|frac|binom|sqrt|[lr]?floor|[lr]?ceil|sum|prod|max|min)(?![a-zA-Z])|\b[fg](?=\())"
    rf"|(?P<number>{_NUMBER})(?P<degrees>°)?"
    rf"|(?P<name>(?:\\(?:(?i:(?:var)?(?:{GREEK}))|infty|eta|zeta|kappa|nu|xi|chi|ell)(?![a-zA-Z])|\\text\{{[a-zA-Z]\}}"
    r"|\\(?:vec|hat|bar|overline)\{\w+\}|[a-zA-Z])(?:_\{[^{}]*\})?'*)"
    r"|(?P<unknown>[^-+*/^_!|=,()\[\]{} ])"
)
_NOT_ARITHMETIC = re.compile(
    r"\d \d|\d_|\d[eE][-+]?\d{6}|(?<![\\a-zA-Z])(?!abc)(?=[a-zA-Z]*[aeiou])[a-zA-Z]{4}|\{d[a-z]?\}\{d[a-z]\}"
)
_CONSTANTS = {r"\pi": sympy.pi, r"\infty": sympy.oo, "e": sympy.E, "i": sympy.I, "I": sympy.I}


@dataclass(frozen=True)
class Quantity:
    value: sympy.Expr
    unit: frozenset[str] = frozenset()
    decimal: Decimal | None = field(default=None, compare=False)
    """The digits, if it was written as one decimal."""
    product: sympy.Expr | None = None
    """The other reading of `5 m`, where the unit may be a variable."""


@dataclass(frozen=True)
class Words:
    """Words, a date, or anything not understood."""

    text: str
    product: sympy.Expr | None = None
    """The other reading of `abc`."""


@dataclass(frozen=True)
class InBase:
    digits: str
    base: int


@dataclass(frozen=True)
class Ratio:
    terms: tuple[sympy.Expr, ...]
    clock: bool = False
    """Whether it could be a time of day."""
    half: str = ""
    """`a` before noon and `p` after it, where that is said."""


@dataclass(frozen=True)
class Ordered:
    """A tuple, an interval, a vector, or a matrix as its rows."""

    brackets: str
    """A pair such as `(]` or `<>`, or else `row` or `column`."""
    items: tuple["Value", ...]


@dataclass(frozen=True)
class Unordered:
    items: tuple["Value", ...]
    bare: bool
    """Whether it is a list with no braces."""


@dataclass(frozen=True)
class Relation:
    sign: str
    """`=`, `<`, `\\le` or `\\ne`, between `difference` and 0."""
    difference: sympy.Expr


@dataclass(frozen=True)
class Named:
    """`x = 5`, `x \\in [0, 1]`, or `x < 2` as the region that it gives x."""

    name: str
    value: "Value"
    relation: Relation | None = None


Value: TypeAlias = Quantity | Words | InBase | Ratio | Ordered | Unordered | Relation | Named | sympy.Set


@functools.lru_cache(maxsize=4096)
def read(latex: str) -> Value:
    """The value of what `mathematics` returned. Anything not understood is `Words`, so no part is ever passed over."""
    latex = latex.strip()
    for reader in _list, _relation, _region, _bracketed, _matrix, _numeral, _ratio, _words, _quantity:
        if (value := reader(latex)) is not None:
            return value
    return Words(_unwrapped(latex).replace(" ", ""))


def points(value: Value) -> sympy.Set | None:
    """The real numbers that a value stands for, if it can be read as a set of them."""
    match value:
        case sympy.Set():
            return value
        case Named(_, inner):
            return points(inner)
        case Quantity(number) if number.is_real and number.is_number:
            return sympy.FiniteSet(number)
        case Ordered("()" | "(]" | "[)" | "[]" as brackets, (Quantity(low), Quantity(high))):
            if (high - low).is_extended_positive and low.is_extended_real and high.is_extended_real:
                return sympy.Interval(low, high, brackets[0] == "(", brackets[1] == ")")
        case Unordered(items, False) if all(isinstance(item, Quantity) for item in items):
            return sympy.FiniteSet(*(item.value for item in items if isinstance(item, Quantity)))
    return None


def _split(latex: str, separator: str) -> tuple[list[str], list[str]]:
    """The parts, and the separators between them, outside any bracket."""
    parts, separators, depth, start = [], [], 0, 0
    for token in re.finditer(rf"(?P<open>[(\[{{]|\\langle)|(?P<close>[)\]}}]|\\rangle)|{separator}", latex):
        depth += bool(token["open"]) - bool(token["close"])
        if depth == 0 and not token["open"] and not token["close"]:
            parts.append(latex[start : token.start()].strip())
            separators.append(token[0])
            start = token.end()
    return [*parts, latex[start:].strip()], separators


def _both_signs(latex: str) -> list[str]:
    pieces = re.split(r"\\(pm|mp)(?![a-z])", latex)
    signs = pieces[1::2]
    if not 0 < len(signs) <= MAX_SIGNS or r"\{" in latex:
        return [latex]
    if "mp" in signs:
        return [latex.replace(r"\pm", a).replace(r"\mp", b) for a, b in ("+-", "-+")]
    choices = itertools.product("+-", repeat=len(signs))
    return ["".join(a + b for a, b in zip(pieces[::2], (*choice, ""), strict=True)) for choice in choices]


def _list(latex: str) -> Value | None:
    parts, separators = _split(latex, _SEPARATOR)
    parts = [each for part in parts for each in _both_signs(part)]
    if len(parts) == 1:
        return None
    items = tuple(map(read, parts))
    either = any("or" in separator for separator in separators)
    if either and len(items := tuple(dict.fromkeys(items))) == 1:
        return items[0]
    names = {item.name for item in items if isinstance(item, Named)}
    regions = [points(item) for item in items]
    bounded = any(isinstance(item, Named) and isinstance(item.value, sympy.Set) for item in items)
    if len(names) == 1 and bounded and None not in regions:
        common = sympy.Intersection(*regions)
        return Named(names.pop(), sympy.Union(*regions) if either or common.is_empty else common)
    return Unordered(items, bare=True)


def _relation(latex: str) -> Value | None:
    sides, signs = _split(latex.removeprefix(r"\approx"), _SIGN)
    if not signs:
        return read(sides[0]) if latex.startswith(r"\approx") else None
    name = _unwrapped(sides[0]).replace(" ", "")
    named = _is_name(sides[0])
    if signs[-1] == r"\approx":
        exact = sides if named and len(sides) == 2 else sides[:-1]
        return read("=".join(exact)) if {*signs[:-1]} <= {"="} else None
    if named and signs == [r"\in"]:
        region = points(value := read(sides[1]))
        return Named(name, region if region and isinstance(value, Ordered) else value)
    values = [each.value if isinstance(each, Quantity) else getattr(each, "product", None) for each in map(read, sides)]
    if {*signs} != {"="}:
        return None if None in values or not {*signs} <= {*_BOUNDS} else _inequality(values, signs)
    left, right = values[0], values[-1]
    relation = None if left is None or right is None else Relation("=", left - right)
    if named:
        return Named(name, read(sides[-1]), relation)
    working = all(value is not None and value.is_number for value in values)
    return read(sides[-1]) if working else relation


def _is_name(side: str) -> bool:
    """Whether the left of an equation is like `x`, `a + b` or `f(2)`, and not like `2x`, `-x` or `\\pi`."""
    name = _NOT_COEFFICIENTS.sub("f", _unwrapped(side))
    if not re.search("[a-zA-Z]", name) or re.search(r"\d|\A-", name):
        return False
    return len(name) == 1 or not (isinstance(value := read(side), Quantity) and value.value.is_number)


def _inequality(sides: list[sympy.Expr], signs: list[str]) -> Value:
    links = list(zip(sides, signs, sides[1:], strict=False))
    unknowns = [side for side in sides if not (side.is_number and side.is_extended_real)]
    if len(unknowns) == 1 and unknowns[0].is_Symbol and all(unknowns[0] in link for link in links):
        bounds = [_BOUNDS[sign](left, right).as_set() & sympy.Reals for left, sign, right in links]
        return Named(unknowns[0].name, sympy.Intersection(*bounds))
    flipped = {">": "<", r"\ge": r"\le"}
    relations = [Relation(flipped[sign], b - a) if sign in flipped else Relation(sign, a - b) for a, sign, b in links]
    return Unordered(tuple(relations), bare=True) if len(relations) > 1 else relations[0]


def _region(latex: str) -> Value | None:
    if latex == r"\emptyset":
        return Unordered((), bare=False)
    if latex == r"\mathbb{R}":
        return sympy.Interval(-sympy.oo, sympy.oo)
    for command, combine in _SET_OPERATORS.items():
        if len(parts := _split(latex, re.escape(command))[0]) > 1:
            regions = [points(read(part)) for part in parts]
            return None if None in regions else functools.reduce(combine, regions)
    return None


def _bracketed(latex: str) -> Value | None:
    if latex.startswith(r"\langle") and latex.endswith(r"\rangle"):
        return Ordered("<>", tuple(map(read, _split(latex[7:-7], ",")[0])))
    braces = re.sub(r"\A\\\{(.*)\\\}\Z", r"{\1}", latex)
    if closing_bracket(braces, 0) != len(braces) - 1:
        return None
    brackets, inside = braces[0] + braces[-1], braces[1:-1]
    if brackets == "{}":
        if builder := re.fullmatch(r" ?[a-z](?: ?\\in ?\\mathbb\{R\})? ?[|:](.+)", inside):
            return read(builder[1])
        value = read(inside)
        return Unordered(tuple(dict.fromkeys(value.items)), False) if isinstance(value, Unordered) else value
    if len(parts := _split(inside, "[,;]")[0]) > 1:
        return Ordered(brackets, tuple(map(read, parts)))
    return read(inside) if brackets in ("()", "[]") else None


def _matrix(latex: str) -> Value | None:
    if not (matrix := _MATRIX.fullmatch(latex)):
        return None
    factor = matrix[1].strip(" *")
    rows = [
        tuple(read(f"{factor}({cell})" if factor else cell) for cell in row.split("&"))
        for row in matrix[2].split("\\\\")
    ]
    if all(len(row) == 1 for row in rows):
        return Ordered("column", tuple(row[0] for row in rows))
    return Ordered("row", rows[0]) if len(rows) == 1 else Ordered("column", tuple(Ordered("row", row) for row in rows))


def _numeral(latex: str) -> Value | None:
    """Digits that are not arithmetic."""
    if _DATE.fullmatch(latex):
        return Words(re.sub(r"\b0+(?=\d)", "", latex))
    if (based := _IN_BASE.fullmatch(latex)) and all(
        int(digit, 36) < int(based[2]) for digit in re.findall("[^-.]", based[1])
    ):
        return read(based[1]) if based[2] == "10" else InBase(based[1].upper().lstrip("0"), int(based[2]))
    if (time := _CLOCK.fullmatch(latex)) and (time[2] or time[3]):
        terms = (time[1] + (time[2] or ":00")).split(":")
        return Ratio(tuple(sympy.Integer(int(term)) for term in terms), True, (time[3] or "").lower())
    return None


def _ratio(latex: str) -> Value | None:
    if len(parts := _split(latex, ":")[0]) == 1:
        return None
    terms = tuple(map(_expression, parts))
    durations = re.fullmatch(r"\d+(?::[0-5]\d(?:\.\d+)?){1,2}", latex.replace(" ", ""))
    return None if None in terms else Ratio(terms, clock=bool(durations))


def _words(latex: str) -> Value | None:
    if not _LETTERS.fullmatch(words := _unwrapped(latex)):
        return None
    # As a product, "seat" would be "east".
    if words == latex and words not in ("no", "on") and re.fullmatch(r"[a-z]{2}|[^aeiouA-Z\W]{3,}", words):
        return None
    return Words(words.strip("()").replace(" ", "").casefold(), _expression(words))


def _quantity(latex: str) -> Value | None:
    """A value and its unit: `5 \\text{square feet}` gives 5 and {ft, 2}. A noun that is no unit is dropped."""
    if lettered := _LETTER_UNIT.fullmatch(latex):
        number = _expression(lettered[1])
        return None if number is None else Quantity(number, unit_in(lettered[2]), product=_expression(latex))
    latex, unit = _MONEY.sub("", latex), " ".join(_MONEY.findall(latex))
    after = _UNIT_AFTER.search(latex, 1)
    if after and not re.search(rf"\b(?:{_QUALIFIERS})\b", after[0], re.I):
        latex, unit = latex[: after.start()], f"{unit} {after[0]}"
    latex = latex.strip()
    if (value := _expression(latex)) is None:
        return None
    decimal = Decimal(latex) if re.fullmatch(r"-?\d+\.\d+(?:[eE][-+]?\d+)?", latex) else None
    return Quantity(value, unit_in(unit), decimal)


def _unwrapped(latex: str) -> str:
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", latex).strip().removesuffix(".")


def _expression(latex: str) -> sympy.Expr | None:
    """One expression as an exact SymPy value. None if it has no value, or holds anything that is not understood."""
    values: list[sympy.Expr] = []

    def placeholder(atom: re.Match[str]) -> str:
        if atom["syntax"]:
            return atom[0]
        values.append(_atom_value(atom))
        return rf"\variable{{v{len(values) - 1}}}"

    if _NOT_ARITHMETIC.search(latex) or any(atom["unknown"] for atom in _ATOM.finditer(latex)):
        return None
    if (shape := _parsed(_ATOM.sub(placeholder, latex))) is None:
        return None
    try:
        value = _filled(shape, values).doit()
    except (ArithmeticError, AttributeError, TypeError, ValueError):  # such as a maximum of complex numbers
        return None
    return None if value.has(sympy.nan, sympy.zoo) else value


def _filled(shape: sympy.Basic, values: list[sympy.Expr]) -> sympy.Basic:
    if shape.is_Symbol:
        return values[int(shape.name[1:])]
    parts = [_filled(part, values) for part in shape.args]
    grows = (shape.is_Pow or isinstance(shape, sympy.factorial | sympy.binomial)) and parts[0] not in (0, 1, -1)
    if grows and parts[-1].is_number and parts[-1].is_finite and abs(parts[-1].evalf(3)) > MAX_EXPONENT:
        raise OverflowError
    # SymPy's cube root of -8 is complex, and a textbook's is -2.
    if shape.is_Pow and parts[0].is_negative and parts[1].is_Rational and parts[1].q % 2:
        return (-1) ** (parts[1].p % 2) * (-parts[0]) ** parts[1]
    return shape.func(*parts) if parts else shape


def _atom_value(atom: re.Match[str]) -> sympy.Expr:
    if atom["number"]:
        return sympy.Rational(atom["number"]) * (sympy.pi / 180 if atom["degrees"] else 1)
    name = re.sub(r"\\text|[{} ]", "", atom["name"])
    return _CONSTANTS.get(name) or sympy.Symbol(name, real=True)


@functools.lru_cache(maxsize=4096)
def _parsed(shape: str) -> sympy.Expr | None:
    if shape.count("{") != shape.count("}"):
        return None
    found = parse(f"${shape}$", [LatexExtractionConfig()], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found and isinstance(found[0], sympy.Expr) else None
