"""The processes that training runs in: their signals, their output, and a library that aborts as they exit."""

import io
import os
import signal
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

import pytest

from rlvr.commands.run import _evaluate
from rlvr.notices import Interrupted
from rlvr.processes import ChildFailed, run_in_subprocess

ABORTS_AT_EXIT = """
import atexit, os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
atexit.register(os.abort)
"""
TRAIN_PY = """
import sys, unsloth
from rlvr.cli import with_flags
from rlvr.notices import Interrupted

def train(**flags):
    {work}

with_flags("train", train)
{afterwards}
"""


def test_a_result_outlives_an_abort_at_exit():
    assert run_in_subprocess(lambda: exec(ABORTS_AT_EXIT) or "trained") == "trained"


def test_a_child_that_ends_without_a_result_has_failed():
    with pytest.raises(ChildFailed):
        run_in_subprocess(lambda: exec(ABORTS_AT_EXIT) or sys.exit(1))


@pytest.mark.parametrize(
    ("work", "afterwards", "status", "last_line"),
    [
        ("return {'steps': 3}", "print('my own line')", 0, "my own line"),
        ("return {'steps': 3}", "print('my own line'); 1 / 0", 1, "my own line"),
        ("raise Interrupted('Saved.', 15)", "", 143, ""),
    ],
)
def test_train_py_keeps_its_status_if_unsloth_would_abort_at_exit(
    work, afterwards, status, last_line, python, tmp_path
):
    (tmp_path / "unsloth.py").write_text(ABORTS_AT_EXIT)
    (tmp_path / "train.py").write_text(TRAIN_PY.format(work=work, afterwards=afterwards))
    done = python("train.py", "--json")
    assert done.code == status, done.err
    assert done.out.strip().endswith(last_line)


def test_a_checkouts_evaluation_outlives_an_abort_at_exit(tmp_path):
    (tmp_path / "eval.py").write_text(ABORTS_AT_EXIT + """print('{"kind": "eval"}', flush=True)""")
    assert _evaluate(tmp_path) == {"kind": "eval"}


def test_a_notebook_sees_the_childs_output_while_it_runs(tmp_path):
    class Cell(io.StringIO):
        def write(self, text):
            (tmp_path / "seen").touch()
            return super().write(text)

    def work():
        print("from Python, é")
        for _ in range(500):
            if (tmp_path / "seen").exists():
                return os.write(2, b"from C\n")
            time.sleep(0.01)
        return None

    with redirect_stderr(Cell()) as cell:
        run_in_subprocess(work)
    assert cell.getvalue() == "from Python, é\nfrom C\n"


@pytest.mark.parametrize(("sent", "arrives"), [(signal.SIGUSR1, signal.SIGUSR1), (signal.SIGINT, signal.SIGTERM)])
def test_a_signal_goes_on_to_the_child_which_has_time_to_save(sent, arrives, tmp_path):
    def work():
        def save(number, _):
            Path(tmp_path, "saved").touch()
            raise Interrupted("Saved.", number)

        signal.signal(arrives, save)
        os.kill(os.getppid(), sent)
        time.sleep(10)

    with pytest.raises(Interrupted) as stop:
        run_in_subprocess(work)
    assert stop.value.signal == arrives
    assert (tmp_path / "saved").exists()
