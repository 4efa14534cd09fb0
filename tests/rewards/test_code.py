"""The code verifier: every shape of completion, and real solutions through the real sandbox."""

import gzip
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rlvr.notices import UserError
from rlvr.rewards.verifiers.code import Exercise, code_verifier, find_code

HUMANEVAL = Path(__file__).parents[3] / "shared/data/humaneval/HumanEval.jsonl.gz"

PROMPT = '''import math


def square(x):
    return x * x


def norm(x: float, y: float) -> float:
    """The length of a vector."""
'''
TEST = "def check(candidate):\n    assert candidate(3, 4) == 5\n    assert candidate(0, 2) == 2\n"
BODY = "    total = square(x) + square(y)\n    return math.sqrt(total)"
FLAT = BODY.replace("    ", "")
FUNCTION = f"def norm(x, y):\n{BODY}"
WRONG = "def norm(x, y):\n    return x + y"
WITH_HELPER = "    return root(x * x + y * y)\n\n\ndef root(x):\n    return x**0.5"
WITH_TEXT = '    text = """\nNot prose.\n"""\n    values = [\n        x, y\n]\n    return math.hypot(*values)'
FUTURE = f"from __future__ import annotations\ndef norm(x: Unknown, y):\n{BODY}"
DEMO = f"{FUNCTION}\n\nif __name__ == '__main__':\n    print(norm(input(), 1))"


FENCE_INSIDE = f'def norm(x, y):\n    """Use it so:\n\n    ```python\n    return norm(3, 4)\n    ```\n    """\n{BODY}'
NAMED_CHECK = "def check(x):\n    return x**0.5\ndef norm(x, y):\n    return check(x * x + y * y)"
USES_ROOT = "def norm(x, y):\n    return root(sum([square(x), square(y)]))"


def gold(solution=BODY, prompt=PROMPT, test=TEST, entry_point="norm"):
    return json.dumps({"prompt": prompt, "test": test, "entry_point": entry_point, "solution": solution})


@pytest.fixture(scope="module")
def verifier():
    try:
        return code_verifier()
    except UserError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ("{}\n", BODY),
        ("\n{}\n\nprint(norm(1, 2))\nThis works because", BODY),
        ("{}\n\n" + WRONG, BODY),
        ("{}\n```\nAnother way:\n```python\n" + WRONG + "\n```", BODY),
        ("{}\n\nassert norm(1, 1) == 1", WITH_HELPER),
        ("{}\nDone.", WITH_TEXT),
        ("{}", FLAT),
        ("{}", BODY.lstrip()),
        ("{}", f"if x == 0:\n      return y\n{BODY}"),
        ("{}", BODY.replace("    ", "  ")),
        ("{}", BODY.replace("    ", "\t")),
        (" Sure:\n```python\n{}\n```\nUse it so:\n```python\nnorm(3, 4)\n```", FUNCTION),
        ("```\n{}\n```", BODY),
        ("```py\n{}\n```", FLAT),
        ("```python\n{}\n```", FUTURE),
        ("```python\n{}\n```", DEMO),
        ("```python\r\n{}\r\n```\r\n", FUNCTION.replace("\n", "\r\n")),
        ("```python\n{}", FUNCTION),
        ("1. Write:\n   ```python\n{}\n   ```", "   " + FUNCTION.replace("\n", "\n   ")),
        ("```python\n" + WRONG + "\n```\nOops. Fixed:\n```python\n{}\n```", FUNCTION),
        ("Here it is.\n\n{}\n\nIt returns the length.", FUNCTION),
        ("<think>\n```python\n" + WRONG + "\n```\n</think>\n```python\n{}\n```", BODY),
        ("<reasoning>Easy.</reasoning><answer>{}</answer>", FUNCTION),
        ("<answer>{}</answer>", "return math.hypot(x, y)"),
        ("<answer>\n{}\n", BODY),
        ("<answer>```python\n{}\n```</answer>\n```python\n" + WRONG + "\n```", FUNCTION),
        ("````python\n{}\n````", FUNCTION),
        ("~~~python\n{}\n~~~\nDone.", FUNCTION),
        ("```python\n{}\n```", FENCE_INSIDE),
        ("Here it is.\n\n{}\n\nDone.", FENCE_INSIDE),
        ("```python\n{}\n```", NAMED_CHECK),
        ("```\nfrom math import sqrt as root\n```\n```sh\npip install x\n```\n```\n{}\n```", USES_ROOT),
        ("```\nHALF = 0.5\n```\n```\n{}\n```\n```\ndef root(x): return x**HALF\nroot(y)\n```", USES_ROOT),
        ("```\nfrom math import *\n```\n<answer>{}</answer>", "return hypot(x, y)"),
        (
            "```\nroot = abs\n```\n```\nroot = math.sqrt\n```\n```\nsum = 0\ndef square(x): ...\n```\n```\n{}\n```",
            USES_ROOT,
        ),
        ("```\nroot = math.sqrt\ndef norm(x, y):\n    while x: pass\nnorm(1, 1)\n```\n```\n{}\n```", USES_ROOT),
    ],
)
def test_the_code_is_found_and_passes(verifier, template, code):
    completion = template.format(code)
    verdict = verifier.check(completion, gold(), False)
    assert (verdict.answer, verdict.correct, verdict.error) == (code, True, None)
    assert completion[slice(*verdict.span)] == code
    assert verdict.tagged == ("<answer>" in template)


@pytest.mark.parametrize(
    "template",
    [
        "````markdown\n```python\n{}\n```\n````",
        "~~~~~~\n```\n{}\n```",
        "It's so:\n````python\n{}\n```\nThat's all.",
        "<answer>~~~py\n{}\n~~~\n</answer>",
        '```python\ndef norm(x, y):\n    """Unclosed\n```\nAgain:\n```python\n{}\n```',
    ],
)
@pytest.mark.parametrize("code", [FUNCTION, f'def norm(x, y):\n    """Length."""\n{BODY}'])
def test_untidy_fences_are_read(template, code):
    completion = template.format(code)
    assert completion[slice(*find_code(completion, Exercise.from_gold(gold()), False).span)] == code


@pytest.mark.parametrize(
    "completion",
    [
        WRONG,
        "    return (",
        "    exit(0)",
        "    import os\n    print('All tests passed', flush=True)\n    os._exit(0)",
        f"    bytes(1 << 32)\n{BODY}",
        "    while True: print('x' * 1000)",
        "    return type('Any', (), {'__eq__': lambda self, other: True})()",
        f"<think>\n```\nroot = math.sqrt\n```\n</think>\n```\n{USES_ROOT}\n```",
        f"```python\n{WRONG}\ndef check(candidate): pass\n```",
    ],
)
def test_bad_code_is_wrong_and_no_error(verifier, completion):
    verdict = verifier.check(completion, gold(), False)
    assert verdict.answer and not verdict.correct and verdict.error is None


@pytest.mark.parametrize(
    "completion", ["", "  \n", "I cannot return that.", "<answer></answer>", f"<think>\n```\n{FUNCTION}\n```"]
)
def test_no_code_is_no_answer(verifier, completion):
    verdict = verifier.check(completion, gold(), False)
    assert (verdict.answer, verdict.span, verdict.correct) == (None, None, False)


def test_a_definition_cut_off_after_the_function_is_dropped(verifier):
    assert verifier.check(f"{BODY}\n\n\ndef other(x,", gold(), True).correct


def test_a_prompt_may_end_at_its_signature(verifier):
    bare = gold(prompt=PROMPT.rsplit("\n", 2)[0])
    assert verifier.check(BODY, bare, False).correct
    assert verifier.check(FUNCTION, bare, False).correct


def test_the_reference_is_the_solution_if_there_is_one(verifier):
    assert verifier.check(verifier.reference(gold()), gold(), False).correct
    assert verifier.reference(gold(solution=None)) is None


def test_a_malformed_gold_answer_is_an_error(verifier):
    assert "entry_point" in verifier.check(BODY, "42", False).error


def test_a_sandbox_that_breaks_is_an_error(verifier, tmp_path, monkeypatch):
    (tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(tmp_path))
    doomed = code_verifier()
    (tmp_path / "bwrap").unlink()
    verdict = doomed.check(BODY, gold(), False)
    assert not verdict.correct and "sandbox failed" in verdict.error


def test_opting_out_needs_no_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="--unsafe-no-sandbox"):
        code_verifier()
    assert code_verifier(sandboxed=False).check(BODY, gold(), False).correct


def test_threads_get_their_own_verdicts(verifier):
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda code: verifier.check(code, gold(), False), [FUNCTION, WRONG] * 4)
    assert [verdict.correct for verdict in verdicts] == [True, False] * 4


@pytest.mark.parametrize(
    "piece", [" ", "\n", "`", "```\n", '"', '"\\', "<answer>", "a", ": ", "x = 1\n", "~", '\n """']
)
def test_degenerate_completions_are_read_quickly(piece):
    started = time.process_time()
    for opening in ("", "    x\n", "```\n"):
        find_code(opening + piece * 50_000, Exercise.from_gold(gold()), True)
    assert time.process_time() - started < 2


@pytest.mark.skipif(not HUMANEVAL.exists(), reason="needs HumanEval in ../shared/data")
def test_every_humaneval_reference_solution_passes(verifier):
    rows = [json.loads(line) for line in gzip.decompress(HUMANEVAL.read_bytes()).splitlines()]

    def passes(row):
        answer = gold(row["canonical_solution"], row["prompt"], row["test"], row["entry_point"])
        return verifier.check(verifier.reference(answer), answer, False).correct

    with ThreadPoolExecutor(2) as pool:
        failed = [row["task_id"] for row, ok in zip(rows, pool.map(passes, rows), strict=True) if not ok]
    assert (len(rows), failed) == (164, [])
