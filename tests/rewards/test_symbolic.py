import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rlvr.notices import UserError
from rlvr.rewards import load_verifier
from rlvr.rewards.verifiers.math import math_verifier

ROOT = Path(__file__).parents[2]
MATH500 = ROOT.parent / "shared" / "data" / "math500" / "math500_test.json"


@pytest.fixture(scope="module")
def check():
    return load_verifier("math").check


@pytest.mark.parametrize(
    ("completion", "gold", "correct"),
    [
        ("<answer>\\frac{\\sqrt{2}}{2}</answer>", "\\frac{1}{\\sqrt{2}}", True),
        ("<answer>$(x+1)^2$</answer>", "x^2+2x+1", True),
        ("<answer>1,250</answer>", "1250", True),
        ("<answer>0.5</answer><answer>\\frac12</answer>", "1/2", True),
        ("<answer>She sold 72 clips.</answer>", "72", True),
        ("<answer>The value of $x$ is $3\\pi$.</answer>", "3\\pi", True),
        ("<answer>The roots are $2$ and $1$.</answer>", "1, 2", True),
        ("So $\\boxed{\\left(3, \\frac{\\pi}{2}\\right)}$.", "(3,\\pi/2)", True),
        ("The answer is \\(2\\sqrt{3}\\). Checked 2 ways.", "\\sqrt{12}", True),
        ("We expand.\nThis gives $x^2 - 1$.", "(x-1)(x+1)", True),
        ("It is $\\boxed{\\frac34},$ or $\\boxed{0.75}$.", "3/4", True),
        ("The answer is x = 2√3 or x = −½.", "-0.5, \\sqrt{12}", True),
        ("<answer>2√3</answer>", "2*sqrt(3)", True),
        ("<answer>0</answer><answer>1e-9</answer>", "1e-9", False),
        ("The answer is 96, since 72 leaves out a month.", "72", False),
        ("<answer>6 × $12 = $72</answer>", "72", True),
        ("<answer>x^2+1</answer>", "(x+1)^2", False),
        ("<answer>3 or 4</answer>", "4", False),
        ("<answer>3 or maybe 4</answer>", "4", False),
        ("<answer>$3$ or $4$</answer>", "4", False),
        ("\\boxed{3} or \\boxed{4}", "4", False),
        ("$\\boxed{3}$ or $\\boxed{4}$", "4", False),
        ("$\\boxed{3}$ or $\\boxed{4}$", "3", False),
        ("<answer>3</answer><answer>4</answer>", "4", False),
        ("<think>\\boxed{4}", "4", False),
        ("", "4", False),
    ],
)
def test_compares_by_meaning(check, completion, gold, correct):
    verdict = check(completion, gold, False)
    assert (verdict.correct, verdict.error) == (correct, None)


def test_a_cut_off_completion_gets_no_fallback(check):
    assert [check("This gives $4$", "4", cut_off).correct for cut_off in (False, True)] == [True, False]


def test_each_thread_gets_its_own_verdict(check):
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda n: check(f"\\boxed{{{n}}}", str(n - n % 2), False), range(40)))
    assert [(v.answer, v.correct) for v in verdicts] == [(str(n), n % 2 == 0) for n in range(40)]


def test_an_endless_computation_is_an_error_and_the_next_check_works():
    check = math_verifier(timeout=2).check
    verdict = check("\\boxed{\\prod_{k=1}^{10^9} (k^k + 1)}", "1", False)
    assert not verdict.correct
    assert "timed out" in verdict.error
    assert check("\\boxed{1}", "1", False).correct


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from rlvr.rewards import load_verifier\n"
        "print(load_verifier('math').check('#### 1', '1', False).correct)"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True\n", "")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_parent_leaves_no_worker_and_no_noise():
    script = (
        "from rlvr.rewards.verifiers.math import math_verifier\n"
        "verifier = math_verifier()\n"
        "print(verifier.check('#### 1', '1', False).correct, flush=True)\n"
        "input()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, text=True, **pipes) as parent:
        assert parent.stdout.readline() == "True\n"
        (worker,) = psutil.Process(parent.pid).children()
        parent.kill()
        assert parent.stderr.read() == ""
    deadline = time.monotonic() + 30
    while not has_ended(worker):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(not MATH500.exists(), reason="needs a local copy of MATH-500")
def test_math500_solutions_pass_their_own_gold_and_not_the_next(check):
    rows = json.loads(MATH500.read_text(encoding="utf-8"))
    assert sum(check(row["solution"], row["answer"], False).correct for row in rows) == 500
    shifted = zip(rows, rows[1:] + rows[:1], strict=True)
    passed = [(a["answer"], b["answer"]) for a, b in shifted if check(a["solution"], b["answer"], False).correct]
    assert passed == [("5", "x=5"), ("7", "7"), ("3", "3")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_the_memory_cap_binds_the_worker(monkeypatch):
    monkeypatch.setattr("rlvr.rewards.verifiers.math.MEMORY_BYTES", 2**20)
    with pytest.raises(UserError, match="did not start"):
        math_verifier().check("\\boxed{1}", "1", False)
