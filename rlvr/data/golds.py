"""A row's gold answer: text that may follow worked steps, or a list or an object.

Decimal commas are settled for a whole source at once. "2,5" must reach a numeric verifier as 2.5, and "1,250" next to
it is refused as ambiguous.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from rlvr.boxed import boxed_gold
from rlvr.data.records import NumberText, Record, as_native, column_key
from rlvr.notices import UserError, note
from rlvr.types import Problem

DecimalMark = Literal["point", "comma"]

# One number, with an optional sign, currency or unit. A pair such as "(2,5)" does not match.
_AMOUNT = re.compile(
    r"(?P<before>[-+−$€£¥\s]{0,5})(?P<digits>\d[\d.,' \xa0\u202f]{0,60}(?<=\d))"
    r"(?P<after>(?:[eE][-+]?\d+)?[^\d\\()\[\]{},]{0,20})"
)
_COMMA_STYLE = re.compile(r"(\d+|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?")
_POINT_STYLE = re.compile(r"(\d+|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?")
_PASS_DECIMAL = "Pass --decimal comma to read commas as decimal marks, or --decimal point to keep answers as written."


def read_gold(record: Record, column: str | None, needed: bool) -> tuple[str, str, Any]:
    """Return the gold's text, the worked steps before it, and its list or object if it is one."""
    if column is None or not (needed or record.is_filled(column)):
        return "", "", None
    value = record.get(column)
    if not needed and isinstance(value, str) and isinstance(parsed := record.native(column), list | dict):
        return value.strip(), "", parsed  # a list or an object in a CSV cell
    if not isinstance(value, list | dict):
        gold, steps = _answer_and_steps(record, column)
        if not (needed or steps) and isinstance(value, str) and value.strip() == gold:
            gold = value  # The user's own verifier may care about an indent.
        return gold, steps, None
    if needed or _is_list_of_one(value):  # Any other list or object is refused here.
        return *_answer_and_steps(record, column), as_native(value)
    return as_json(value), "", as_native(value)


def settle_golds(problems: Sequence[Problem], decimal: DecimalMark | None, numeric: bool) -> list[Problem]:
    """Decide for a whole source whether ["7"] stands for 7, and whether a comma is a decimal mark."""
    if any(each.structure is not None and not _is_unwrapped(each) for each in problems):
        # Some golds are real lists or objects, so a list of one is a list too.
        return [replace(p, answer=as_json(p.structure) if _is_unwrapped(p) else str(p.answer)) for p in problems]
    if (decimal or _detect_decimal_mark(problems, numeric)) == "comma":
        problems = [_with_decimal_comma(each, numeric) for each in problems]
    return [replace(each, answer=str(each.answer), structure=None) for each in problems]


def check_decimal_marks(problems: Sequence[Problem], separator: str) -> None:
    """Check a table whose answers stayed as written. Semicolons between cells are a sign of decimal commas."""
    first = _first_of_each_style(problems)
    if "point" in first or not (unsettled := first.get("either") or first.get("comma")):
        return
    where, answer = unsettled.origin.where, unsettled.answer
    if separator == ";":
        fault = "can be read two ways, since semicolons go with decimal commas"
        raise UserError(f'{where}: the answer "{answer}" {fault}. {_PASS_DECIMAL}')
    if "," in answer:
        note(f'{where}: the comma in the answer "{answer}" is not read as a decimal mark. {_PASS_DECIMAL}')


def as_json(field: Any, sort: bool = False) -> str:
    return json.dumps(as_native(field), ensure_ascii=False, sort_keys=sort)


def _answer_and_steps(record: Record, column: str) -> tuple[str, str]:
    text = record.text(column)
    if isinstance(text, NumberText):
        return text, ""
    text = text.strip()
    steps, marker, final = text.rpartition("####")
    if marker and not steps.endswith("#") and "\n" not in final.strip():
        if not final.strip():
            raise UserError(f'{record.where}: "{column}" has nothing after ####. Put the final answer there.')
        return final.strip(), steps
    if column_key(column) == "solution":
        if boxed := boxed_gold(text):
            return boxed, text
        if "\n" in text or "\\boxed" in text or len(text) > 200:
            raise UserError(
                f'{record.where}: "{column}" has worked steps but no final answer in \\boxed{{}} or after '
                "####. Add one, or name the column of answers with --answer-column."
            )
    return text, ""


def _is_list_of_one(gold: Any) -> bool:
    return isinstance(gold, list) and len(gold) == 1 and isinstance(gold[0], str | int | float) and gold[0] != ""


def _is_unwrapped(problem: Problem) -> bool:
    """Whether `read_gold` took the answer out of a list of one."""
    return _is_list_of_one(problem.structure) and not problem.answer.startswith("[")


def _detect_decimal_mark(problems: Sequence[Problem], numeric: bool) -> DecimalMark:
    first = _first_of_each_style(problems)
    # Among LaTeX answers, "-2,1" lists two roots.
    if "comma" not in first or any(re.search(r"\\[a-z]{2}", each.answer) for each in problems):
        return "point"
    if not numeric:  # The golds stay as written, so there is nothing to ask or to report.
        return "point" if first.keys() & {"either", "point"} else "comma"
    evidence = f'{first["comma"].origin.where} has a decimal comma ("{first["comma"].answer}")'
    for style, fault in ("either", "could be a decimal or a whole number"), ("point", "uses a decimal point"):
        if odd := first.get(style):
            raise UserError(f'{odd.origin.where}: the answer "{odd.answer}" {fault}, and {evidence}. {_PASS_DECIMAL}')
    note(f"{evidence}, so commas in answers are read as decimal marks. --decimal point keeps them as written.")
    return "comma"


def _with_decimal_comma(problem: Problem, numeric: bool) -> Problem:
    """A `numeric` verifier gets the answer with a decimal point. The problem's origin keeps both forms."""
    written = with_point = str(problem.answer)
    if (amount := _amount(problem.answer)) and _COMMA_STYLE.fullmatch(amount["digits"]):
        with_point = amount["before"] + re.sub(r"[^\d,]", "", amount["digits"]).replace(",", ".") + amount["after"]
    origin = problem.origin._replace(comma_gold=written, point_gold=with_point)
    return replace(problem, answer=with_point if numeric else written, origin=origin)


def _first_of_each_style(problems: Sequence[Problem]) -> dict[str | None, Problem]:
    return {_decimal_style(each.answer): each for each in reversed(problems)}


def _decimal_style(answer: str) -> Literal["point", "comma", "either"] | None:
    digits = amount["digits"] if (amount := _amount(answer)) else ""
    if "." not in digits and "," not in digits:
        return None
    if _POINT_STYLE.fullmatch(digits):
        return "either" if _COMMA_STYLE.fullmatch(digits) else "point"
    return "comma" if "," in digits and _COMMA_STYLE.fullmatch(digits) else None


def _amount(answer: str) -> re.Match[str] | None:
    """A value that its format marks as a number is never ambiguous, so it does not count."""
    return None if isinstance(answer, NumberText) else _AMOUNT.fullmatch(answer)
