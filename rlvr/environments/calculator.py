"""`--tools calculator`: arithmetic on fractions, by walking the syntax tree. Every value is bounded, and so is time."""

import ast
import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Any

Number = Fraction | float
"""A float is a value that is no longer exact."""

MAX_CHARACTERS = 1000
MAX_DIGITS = 900
"""The limit on a numerator and on a denominator, so that a fraction fits in a tool's result."""
DISPLAY_DIGITS = 12
_SPELLINGS = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "π": "pi", "\n": " "})
_TOO_LARGE = f"a number would have more than {MAX_DIGITS} digits"


def calculator(expression: str) -> str:
    """Work out an arithmetic expression, such as (12 + 30) * 2 or sqrt(2) ** 3."""
    if len(expression) > MAX_CHARACTERS:
        return f"Error: the expression has more than {MAX_CHARACTERS} characters."
    source = expression.translate(_SPELLINGS).strip()
    try:
        return _as_text(_evaluate(ast.parse(source, mode="eval").body, source))
    except (SyntaxError, RecursionError, MemoryError):  # the parser raises the last two for deep nesting
        return f"Error: that cannot be read as arithmetic. {_USAGE}"
    except ZeroDivisionError:
        return "Error: division by zero."
    except (ArithmeticError, ValueError, TypeError) as error:
        return f"Error: {error}."


def _evaluate(node: ast.expr, source: str) -> Number:
    match node:
        case ast.Constant(value) if type(value) is int:
            result = value
        case ast.Constant(float()):  # as it was written, since the float 0.1 is not a tenth
            result = _decimal(str(ast.get_source_segment(source, node)))
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_evaluate(operand, source))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_evaluate(left, source), _evaluate(right, source))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            result = _call(name, [_evaluate(each, source) for each in arguments])
        case _:
            raise SyntaxError
    return _bounded(result)


def _bounded(value: Any) -> Number:
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError("a number is too large")
        return value
    if _digits(exact := Fraction(value)) > MAX_DIGITS:
        raise OverflowError(_TOO_LARGE)
    return exact


def _digits(value: Fraction) -> float:
    return math.log10(max(abs(value.numerator), value.denominator))


def _call(name: str, values: list[Any]) -> Any:
    """Call a function, with whole numbers as the ints that `math` wants, unless the call would take long."""
    arguments = [int(each) if isinstance(each, Fraction) and each.denominator == 1 else each for each in values]
    costly = {"factorial": arguments, "comb": arguments, "round": arguments[1:]}.get(name, [])
    if any(abs(each) > 10 * MAX_DIGITS for each in costly):
        raise OverflowError(f"an argument is above {10 * MAX_DIGITS}")
    return _FUNCTIONS[name](*arguments)


def _decimal(text: str) -> Any:
    if abs((value := Decimal(text)).adjusted()) > MAX_DIGITS:
        raise OverflowError(_TOO_LARGE)
    return value


def _power(base: Number, exponent: Number) -> Any:
    if isinstance(base, Fraction) and _digits(base) and max(exponent, -exponent) > MAX_DIGITS / _digits(base):
        raise OverflowError(_TOO_LARGE)
    return base**exponent


def _sqrt(value: Number | int) -> Number:
    if not isinstance(value, float) and value >= 0:
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(value)


def _round(value: Number | int, places: int = 0) -> Fraction:
    """Halves go away from zero, as in school, and not to the even side, as in Python."""
    scale = Fraction(10) ** operator.index(places)
    rounded = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return rounded if value >= 0 else -rounded


def _as_text(value: Number) -> str:
    if isinstance(value, float):
        return f"{value + 0.0:.{DISPLAY_DIGITS}g}"  # adding zero drops the sign of -0.0
    exact = Context(prec=MAX_DIGITS + 1)
    quotient = exact.divide(value.numerator, value.denominator)
    if not exact.flags[Inexact]:
        return f"{quotient:f}"
    return f"{value}, about {quotient:.{DISPLAY_DIGITS}g}"


_CONSTANTS: dict[str, Any] = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": _sqrt,
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    **{name: getattr(math, name) for name in ("factorial", "comb", "floor", "ceil", "gcd", "lcm")},
    **{name: getattr(math, name) for name in ("exp", "log", "log10", "sin", "cos", "tan")},
}
_USAGE = f"Use numbers without commas, + - * / // % ** ( ), {', '.join([*_CONSTANTS, *_FUNCTIONS])}."
