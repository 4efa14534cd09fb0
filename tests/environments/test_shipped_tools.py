import shutil

import pytest

from rlvr.environments.calculator import calculator
from rlvr.environments.tools import python_in
from rlvr.notices import UserError
from rlvr.sandbox import Sandbox, SandboxLimits
from rlvr.settings.fields import Settings
from rlvr.task import Consent, open_environment

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def toolbox(*tools, allowed=True):
    return open_environment(Settings.model_construct(tools=tools), Consent(allowed))


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("168 / 2", "84"),
        ("0.1 + 0.2", "0.3"),
        ("1/3", "1/3, about 0.333333333333"),
        ("2 * 3^2 × 1.50", "27"),
        ("10**30 + 1", "1000000000000000000000000000001"),
        ("2 ** -2", "0.25"),
        ("sqrt(9/4)", "1.5"),
        ("sqrt(2) ** 2", "2"),
        ("round(2.5) + round(-0.125, 2)", "2.87"),
        ("comb(5, 2) + factorial(3) % 4", "12"),
        ("1 / (2 - 2)", "Error: division by zero."),
    ],
)
def test_the_calculator_is_exact_where_it_can_be(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    "expression",
    [
        *("9**9**9", "1e999999999", "pi**9**9", "factorial(10**9)", "round(1, 10**9)", "10**800 * 10**800"),
        *("(-8) ** 0.5", "sqrt(-1)", "sqrt()", "1,200 * 3", "'a' * 9", "True + 1", "open('x')", "(1).real", ""),
        *("-" * 999 + "1", "(" * 400 + "1" + ")" * 400, "1+" * 600 + "1", "1\0"),
    ],
    ids=lambda expression: ascii(expression[:20]),
)
def test_the_calculator_answers_anything_else_with_an_error(expression):
    assert calculator(expression).startswith("Error: ")


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print('a')\nx = 6\nx * 7", "a\n42"),
        ("if __name__ == '__main__':\n    print(1)\n    exit()", "1"),
        ("x = 1", "The code printed nothing."),
        ("print(1)\n1 / 0", "1\nError: ZeroDivisionError: division by zero (line 2)"),
        ("x = (", "Error: SyntaxError: '(' was never closed (<code>, line 1)"),
        ("bytes(2**31)", "Error: MemoryError: the code passed its memory limit (line 1)"),
        ("import os; os._exit(0)", "Error: the code ended the interpreter."),
        (f"import os; os.path.exists({__file__!r})", "False"),
    ],
)
def test_python_says_what_happened(code, result):
    turn = {"tool_calls": [{"function": {"name": "python", "arguments": {"code": code}}}]}
    assert toolbox("python").respond(turn, last=False)[0]["content"] == result


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "limits", "limit"),
    [
        ("while True: pass", SandboxLimits(cpu_seconds=1), "1 s of processor time"),
        ("while True: print('x' * 999)", SandboxLimits(), "1 MiB of output"),
    ],
)
def test_python_names_the_limit_after_what_was_printed(code, limits, limit):
    result = python_in(Sandbox(shutil.which("bwrap"), limits))(f"print('begun')\n{code}")
    assert result.startswith("begun\n")
    assert result.endswith(f"Error: the code passed its limit of {limit}.")
    assert len(result) <= 2000


@needs_sandbox
def test_a_run_records_names_that_no_release_changes():
    functions = toolbox("calculator", "python").functions
    assert [(each.name, each.digest) for each in functions] == [("calculator", "shipped"), ("python", "shipped")]


def test_python_needs_consent():
    with pytest.raises(UserError, match="--allow-code"):
        toolbox("python", allowed=False)


def test_an_unknown_tool_is_refused_with_the_choices():
    with pytest.raises(UserError, match=r"calculator, python, file\.py"):
        toolbox("calc")
