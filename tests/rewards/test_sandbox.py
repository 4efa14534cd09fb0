"""The sandbox, on real processes. Limits are tested with and without the isolation."""

import contextlib
import os
import socket
import sys
import tempfile
import time
from dataclasses import replace

import psutil
import pytest

from rlvr.notices import UserError
from rlvr.sandbox import MIB, Sandbox, SandboxError, SandboxLimits, open_sandbox
from rlvr.sandbox.calls import LINK


@pytest.fixture(scope="module")
def isolated():
    try:
        return open_sandbox()
    except UserError as error:
        # Where bubblewrap itself works, a refusal is a fault of ours.
        if os.system("bwrap --unshare-all --ro-bind / / --size 4096 --tmpfs /tmp true 2>/dev/null") == 0:
            raise
        pytest.skip(str(error))


@pytest.fixture(params=["isolated", "limits only"])
def sandbox(request, tmp_path, monkeypatch):
    """Either kind of sandbox, checked afterwards for files and processes left behind."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield request.getfixturevalue("isolated") if request.param == "isolated" else open_sandbox(isolated=False)
    assert not list(tmp_path.iterdir())
    assert not running_code()


def running_code():
    """Sandboxed interpreters that stay alive, whose parent is this process or is gone."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            ours = process.ppid() in (1, os.getpid()) and "forbid_new_processes" in " ".join(process.cmdline())
            if ours and psutil.wait_procs([process], timeout=2)[1]:
                found.append(process)
    return found


def test_sources_share_a_namespace_and_the_standard_library(sandbox):
    assert sandbox.run(
        ["import decimal, hashlib, zlib\nx = hashlib.md5(b'').hexdigest()", "assert x[0] == 'd'"]
    ).finished
    assert not sandbox.run(["x = 1", "assert x == 2"]).finished


@pytest.mark.parametrize(
    "source",
    [
        "exit(0)",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "import os; print('ready\\nOK passed', flush=True); os._exit(0)",
        "import os; os.write(3, b'0' * 32); os._exit(0)",
        "def broken(:",
        "input()",
    ],
)
def test_stopping_early_is_not_passing(sandbox, source):
    assert not sandbox.run([source, "pass"]).finished


def test_a_loop_is_stopped_by_processor_time(sandbox):
    started = time.monotonic()
    assert (
        not replace(sandbox, limits=SandboxLimits(cpu_seconds=1, wall_seconds=120)).run(["while True: pass"]).finished
    )
    assert time.monotonic() - started < 120


def test_a_sleeper_that_tries_to_leave_its_group_is_stopped_by_the_clock(sandbox):
    source = "import contextlib, os, time\nwith contextlib.suppress(OSError): os.setsid()\ntime.sleep(30)"
    assert not replace(sandbox, limits=SandboxLimits(wall_seconds=1.5)).run([source]).finished


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no limit on address space")
def test_memory_is_limited(sandbox):
    assert sandbox.run([f"bytes({200 * MIB})"]).finished
    assert not sandbox.run([f"bytes({2048 * MIB})"]).finished


def test_output_is_limited(sandbox):
    assert sandbox.run(["print('x' * 200_000)"]).finished
    assert not sandbox.run([f"print('x' * {2 * MIB})"]).finished
    assert not sandbox.run(["while True: print('x' * 1000)"]).finished


@pytest.mark.parametrize(
    "start",
    [
        "os.fork() or os._exit(0)",
        "subprocess.Popen([sys.executable, '-S', '-c', ''])",
        "os.posix_spawn(sys.executable, [sys.executable, '-S', '-c', ''], {})",
    ],
)
def test_no_process_can_be_started(sandbox, start):
    assert not sandbox.run([f"import os, subprocess, sys\nfor _ in range(20): {start}"]).finished


def test_threads_work(sandbox):
    imports = "from concurrent.futures import ThreadPoolExecutor"
    assert sandbox.run([imports, "assert sum(ThreadPoolExecutor(4).map(abs, [1, -2])) == 3"]).finished


def test_scratch_is_writable_limited_and_fresh(sandbox):
    small = replace(sandbox, limits=SandboxLimits(scratch_bytes=MIB))
    write = "import pathlib\nfor n in range({}): pathlib.Path(str(n)).write_bytes(bytes(300_000))"
    assert small.run([write.format(2)]).finished
    assert not small.run([write.format(8)]).finished
    assert small.run(["import os; assert not os.listdir()"]).finished


def test_the_environment_is_hidden(sandbox, monkeypatch):
    monkeypatch.setenv("RLVR_TEST_VARIABLE", "1")
    assert sandbox.run(["import os; assert 'RLVR_TEST_VARIABLE' not in os.environ"]).finished


def test_the_users_files_are_hidden(isolated, tmp_path):
    (file := tmp_path / "notes.txt").write_text("private")
    source = f"open({str(file)!r}).read()"
    assert Sandbox(None).run([source]).finished
    assert not isolated.run([source]).finished


def test_nothing_outside_scratch_is_writable(isolated, tmp_path):
    file = tmp_path / "escaped"
    assert not isolated.run([f"import os; os.makedirs({str(tmp_path)!r}, exist_ok=True)"]).finished
    assert not isolated.run([f"open({str(file)!r}, 'w')"]).finished
    assert not file.exists()
    paths = "'/', '/dev', sys.executable, os.path.dirname(os.__file__)"
    assert isolated.run([f"import os, sys; assert not any(os.access(path, os.W_OK) for path in ({paths}))"]).finished


def test_python_comes_without_its_packages_or_neighbours(isolated):
    source = f"""
import glob, os, sys
assert not glob.glob(os.path.dirname(os.__file__) + '/site-packages/*')
assert os.listdir(os.path.dirname(sys.executable)) == [os.path.basename(sys.executable)]
assert not os.path.exists({pytest.__file__!r}) and not os.path.exists({__file__!r})
"""
    assert isolated.run([source]).finished


def test_there_is_no_network(isolated):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"import socket; socket.socket().connect({server.getsockname()!r})"
        assert Sandbox(None).run([source]).finished
        assert not isolated.run([source]).finished


def peer_passes(sandbox, source):
    """Whether the peer runs it to its end, beside a process whose source holds the word "hidden"."""
    waits = f"import os\nassert os.read({LINK[0]}, 1) == b'y'  # hidden"
    return sandbox.run([waits], peer=[source, f"import os; os.write({LINK[1]}, b'y')"]).finished


def test_a_peer_holds_neither_the_others_sources_nor_its_files(sandbox):
    source = f"""
import gc, os
assert not any("hid" + "den" in str(each.get("sources")) for each in gc.get_objects() if type(each) is dict)
def is_open(descriptor):
    try:
        return bool(os.fstat(descriptor))
    except OSError:
        return False
assert list(filter(is_open, range(64))) == [0, 1, 2, *{LINK}]
assert os.path.sameopenfile(1, 2) and not os.fstat(0).st_size
"""
    assert peer_passes(sandbox, source)
    assert not peer_passes(sandbox, "assert False")


def test_a_peer_cannot_trace_read_or_signal_the_other_process(isolated):
    source = """
import ctypes, errno, os, signal
libc = ctypes.CDLL(None, use_errno=True)
assert os.getppid() == 1 and not os.path.exists("/proc")
for call, arguments in (libc.ptrace, (16, 1, 0, 0)), (libc.process_vm_readv, (1, 0, 0, 0, 0, 0)):
    assert call(*arguments) == -1 and ctypes.get_errno() == errno.ENOSYS
for number in signal.SIGINT, signal.SIGKILL:
    os.kill(1, number)
"""
    assert peer_passes(isolated, source)


def test_a_peer_is_not_waited_for(sandbox):
    assert sandbox.run(["pass"], peer=["import time; time.sleep(60)"]).finished


def test_a_missing_bubblewrap_is_refused_with_both_fixes(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"install bubblewrap.*--unsafe-no-sandbox"):
        open_sandbox()


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_broken_bubblewrap_is_refused_with_its_own_reason(tmp_path, monkeypatch):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text("#!/bin/sh\necho 'bwrap: no permission' >&2\nexit 1\n")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(UserError, match=r"bwrap: no permission.*--unsafe-no-sandbox"):
        open_sandbox()
    with pytest.raises(SandboxError, match="no permission"):
        Sandbox(str(bwrap)).run(["pass"])
