"""Whether an answer is the gold, kind by kind. docs/reference/verifiers.md lists the rules that are choices."""

from collections.abc import Sequence

import sympy
from sympy.core.evalf import PrecisionExhausted

from rlvr.rewards.answers.numerals import units_agree
from rlvr.rewards.verifiers.math import values
from rlvr.rewards.verifiers.math.values import Named, Ordered, Quantity, Unordered, Value, points

ROUNDED_DIGITS = 6
"""With this many significant digits, a decimal may stand for a value that has no finite decimal."""


def same(gold: Value, answer: Value) -> bool:
    """This is not symmetric: an answer may leave out the gold's base or brackets, but may not add them."""
    match gold, answer:
        case Quantity(), Quantity():
            return _same_quantity(gold, answer)
        case values.Words(a), values.Words(b):
            return a == b != ""
        case (values.Words(_, product), Quantity(value)) | (Quantity(value), values.Words(_, product)):
            return product is not None and _equal(product, value)
        case values.InBase(digits), Quantity(value):
            return digits == str(value)
        case values.Ratio(), values.Ratio():
            return _same_ratio(gold, answer)
        case (values.Ratio() as ratio, Quantity() as quantity) | (Quantity() as quantity, values.Ratio() as ratio):
            return _ratio_is(ratio, quantity.value)
        case values.Relation(), values.Relation():
            return _same_relation(gold, answer)
        case Named(), Named():
            if gold.name == answer.name:
                return same(gold.value, answer.value)
            if gold.relation and answer.relation and _same_relation(gold.relation, answer.relation):
                return True
            names = gold.name, answer.name  # `y` and `f(x)` stand for the same thing
            return "y" in names and any(name.endswith("(x)") for name in names) and same(gold.value, answer.value)
        case Named(relation=values.Relation() as relation), values.Relation():
            return _same_relation(relation, answer)
        case values.Relation(), Named(relation=values.Relation() as relation):
            return _same_relation(gold, relation)
        case Named(_, value), _:
            return same(value, answer)
        case _, Named(_, value):
            return same(gold, value)
        case Ordered(), Ordered():
            return _same_brackets(gold, answer) and _in_order(gold.items, answer.items)
        case Ordered("()" | "<>" | "row" | "column", items), Unordered(bare=True):
            is_named = any(isinstance(item, Named) for item in answer.items)  # `x = 1 or x = 2` is no pair
            return _in_order(items, _by_name(answer) if is_named else answer.items)
        case Unordered(), Ordered("()", items):
            return _in_order(_by_name(gold), items)
        case Unordered(), Unordered():
            return _same_list(gold, answer)
        case (sympy.Set(), _) | (_, sympy.Set()):
            return _same_points(points(gold), points(answer))
    return gold == answer


def _equal(a: sympy.Expr, b: sympy.Expr) -> bool:
    """Only a proof makes values equal. Arithmetic at one point settles most unequal pairs first, and quickly."""
    if a == b:
        return True
    difference = a - b
    if difference.is_Number or difference.has(sympy.oo, -sympy.oo):
        return difference == 0
    names = sorted(difference.free_symbols, key=str)
    point = {name: sympy.Rational(17 + 6 * at, 13) for at, name in enumerate(names)}
    try:
        if (sample := difference.evalf(subs=point, strict=True)).is_zero is False and sample.is_finite:
            return False
    except OverflowError:
        return False
    except (PrecisionExhausted, TypeError, ValueError):
        pass  # too near zero to tell, or not a number
    return sympy.expand(difference) == 0 or difference.equals(0) is True


def _same_quantity(a: Quantity, b: Quantity) -> bool:
    if not units_agree(a.unit, b.unit):
        return False
    if _equal(a.value, b.value) or _rounds(a, b.value) or _rounds(b, a.value):
        return True
    return any(x.product is not None and _equal(x.product, y.value) for x, y in ((a, b), (b, a)))


def _rounds(written: Quantity, exact: sympy.Expr) -> bool:
    """Whether `written` is `exact` rounded or cut short, where no decimal could have been exact."""
    if not written.decimal or len(written.decimal.normalize().as_tuple().digits) < ROUNDED_DIGITS:
        return False
    if not (exact.is_number and exact.is_real) or (exact.is_Rational and pow(10, exact.q.bit_length(), exact.q) == 0):
        return False
    last_place = sympy.Integer(10) ** written.decimal.as_tuple().exponent
    return bool(-0.5 <= ((exact - written.value) * sympy.sign(written.value) / last_place).evalf() < 1)


def _same_ratio(a: values.Ratio, b: values.Ratio) -> bool:
    if len(a.terms) != len(b.terms):
        return False
    if a.half and b.half:
        return _on_24_hours(a) == _on_24_hours(b)
    if a.clock or b.clock:
        return a.terms == b.terms or _on_24_hours(a) == _on_24_hours(b)
    if a.terms[0] == 0 or b.terms[0] == 0:
        return a.terms == b.terms
    return all(_equal(x / a.terms[0], y / b.terms[0]) for x, y in zip(a.terms, b.terms, strict=True))


def _on_24_hours(time: values.Ratio) -> tuple[sympy.Expr, ...]:
    hour, *rest = time.terms
    return (hour % 12 + (12 if time.half == "p" else 0), *rest) if time.half else time.terms


def _ratio_is(ratio: values.Ratio, value: sympy.Expr) -> bool:
    if len(ratio.terms) != 2:
        return False
    top, bottom = ratio.terms
    if bottom == 0:
        return ratio.clock and top == value
    # 5:12 may be the fraction 5/12. Nobody writes a ratio as 4:30 or 1:05.
    a_time = ratio.half or (ratio.clock and (bottom < 10 or sympy.gcd(top, bottom) != 1))
    return not a_time and _equal(top / bottom, value)


def _same_relation(a: values.Relation, b: values.Relation) -> bool:
    """One must be a constant multiple of the other. Nothing is solved, so the problem is not its own answer."""
    if a.sign != b.sign or not (a.difference.free_symbols and b.difference.free_symbols):
        return a == b
    factor = a.difference / b.difference
    # Simplifying can take minutes, and most factors are quickly shown to vary.
    elsewhere = {name: sympy.Symbol(f"{name}*", real=True) for name in factor.free_symbols}
    if not _equal(factor, factor.xreplace(elsewhere)):
        return False
    factor = sympy.simplify(factor)
    return bool(factor.is_number and (factor.is_nonzero if a.sign in ("=", r"\ne") else factor.is_positive))


def _same_brackets(a: Ordered, b: Ordered) -> bool:
    """Brackets matter where they could be an interval's, and a row is not a column."""
    kinds = {a.brackets, b.brackets}
    if len(kinds) == 1:
        return True
    return kinds != {"row", "column"} and not kinds & {"(]", "[)"} and (kinds != {"()", "[]"} or len(a.items) > 2)


def _in_order(golds: Sequence[Value], answers: Sequence[Value]) -> bool:
    return len(golds) == len(answers) and all(map(same, golds, answers))


def _by_name(group: Unordered) -> list[Named]:
    """The items of `y = 2, x = 1` in the order of their names, or none unless each has a name of its own."""
    named = {item.name: item for item in group.items if isinstance(item, Named)}
    names = sorted(named, key=lambda name: name.lstrip("\\"))
    return [named[name] for name in names] if len(names) == len(group.items) else []


def _same_list(gold: Unordered, answer: Unordered) -> bool:
    if len(gold.items) != len(answer.items):
        return False
    golds, answers = _by_name(gold), _by_name(answer)
    # `x = 1, y = 2` has an order. The roots `x_1 = 1, x_2 = 2` have none.
    unknowns = {item.name.partition("_")[0] for item in golds + answers}
    if len(unknowns) > 1:
        return _in_order(golds or gold.items, answers or answer.items)
    left = list(map(_without_index, answer.items))
    for item in map(_without_index, gold.items):
        if (match := next((each for each in left if same(item, each)), None)) is None:
            return False
        left.remove(match)
    return True


def _without_index(value: Value) -> Value:
    return Named(value.name.partition("_")[0], value.value, value.relation) if isinstance(value, Named) else value


def _same_points(a: sympy.Set | None, b: sympy.Set | None) -> bool:
    if isinstance(a, sympy.Interval) and isinstance(b, sympy.Interval):
        same_ends = (a.left_open, a.right_open) == (b.left_open, b.right_open)
        return same_ends and _equal(a.start, b.start) and _equal(a.end, b.end)
    return a is not None and b is not None and (a == b or a.symmetric_difference(b).is_empty is True)
