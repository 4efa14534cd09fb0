"""Run untrusted Python under limits, and say whether it ran to its end and what it printed.

Bubblewrap decides what the code can see, `child.py` sets the limits that the kernel enforces, and this module watches
the clock and the output. Runs share no state, so threads may call `run` freely. The other modules here run inside.
"""

import contextlib
import functools
import marshal
import os
import re
import secrets
import selectors
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType

from rlvr.notices import UserError
from rlvr.sandbox.calls import LINK

MIB = 1 << 20
_SCRATCH = "/scratch"
_INTERPRETER = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # behind any virtual environment
_POLL_SECONDS = 0.05
_CHILD = Path(__file__).with_name("child.py").read_text(encoding="utf-8")
_READY = b"ready\n"
_OPT_OUT = "or pass --unsafe-no-sandbox to run generated code with access to your files and network"


class SandboxError(Exception):
    """The sandbox failed before the code started, so the run says nothing about the code."""


@dataclass(frozen=True)
class SandboxLimits:
    cpu_seconds: int = 5
    """The main time limit. Unlike the clock, it does not depend on how busy the machine is."""
    wall_seconds: float = 20
    """Stops code that sleeps or blocks."""
    memory_bytes: int = 1024 * MIB
    output_bytes: int = MIB
    scratch_bytes: int = 32 * MIB


@dataclass(frozen=True)
class Execution:
    finished: bool
    """Whether the last source ended within the limits."""
    output: str
    limit: str | None = None
    """The limit that stopped it, such as "5 s of processor time"."""


@dataclass(frozen=True)
class Sandbox:
    bwrap: str | None
    """The path of bubblewrap, or None to run with the limits alone."""
    limits: SandboxLimits = field(default_factory=SandboxLimits)

    def run(self, sources: Sequence[str], peer: Sequence[str] = (), modules: Sequence[ModuleType] = ()) -> Execution:
        """Run `sources` in order in one namespace, and `peer` likewise in a process that cannot see into theirs.

        The two share the scratch folder, the output and the pipes in `LINK`, and both can import `modules`.
        """
        token = secrets.token_hex(16)
        shipped = {module.__name__: Path(str(module.__file__)).read_bytes() for module in modules}
        setup = {"limits": asdict(self.limits), "modules": shipped, "peer": list(peer), "link": LINK}
        parts = marshal.dumps(setup), marshal.dumps({"sources": list(sources), "token": token})
        job = b"".join(map(marshal.dumps, parts))
        try:
            with self._start(job) as (process, scratch):
                report, output, limit = _watch(process, scratch, self.limits)
        except OSError as error:
            raise SandboxError(str(error)) from error
        if not report.startswith(_READY):
            lines = output.strip().splitlines()
            raise SandboxError(lines[-1] if lines else "the interpreter did not start")
        finished = not limit and report == _READY + token.encode()
        # The kernel kills a process at its limit on processor time. Bubblewrap reports a signal as a shell does.
        if not (finished or limit) and process.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL, -signal.SIGXCPU):
            limit = f"{self.limits.cpu_seconds} s of processor time"
        return Execution(finished, output, limit)

    @contextlib.contextmanager
    def _start(self, job: bytes) -> Iterator[tuple[subprocess.Popen[bytes], str | None]]:
        """Yield the process, and its scratch folder if that is on the host. Neither outlives the block."""
        with contextlib.ExitStack() as stack:
            stdin = stack.enter_context(tempfile.TemporaryFile())
            stdin.write(job)
            stdin.seek(0)
            command = [str(_INTERPRETER), "-S", "-P", "-B", "-X", "utf8", "-c", _CHILD]
            scratch = None
            if self.bwrap:
                command = _bwrap_command(self.bwrap, self.limits.scratch_bytes) + command
            else:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rlvr-code-"))
            home = scratch or _SCRATCH
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=scratch,
                # A fixed hash seed repeats the order of sets. Each malloc arena reserves 64 MiB of the limit.
                env={"HOME": home, "TMPDIR": home, "PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "1"},
                start_new_session=True,
            )
            stack.enter_context(process)
            try:
                yield process, scratch
            finally:
                # macOS reports a group of finished processes as a matter of permission.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def open_sandbox(*, isolated: bool = True) -> Sandbox:
    """A sandbox that has been seen to run a program on this machine."""
    bwrap = shutil.which("bwrap") if isolated else None
    if isolated and bwrap is None:
        raise UserError(
            "Generated code runs in bubblewrap, which is not installed. "
            f"Install it (Linux only: apt-get install bubblewrap), {_OPT_OUT}."
        )
    sandbox = Sandbox(bwrap)
    try:
        if not sandbox.run(["import collections, hashlib, math, random, re, typing"]).finished:
            raise SandboxError("the standard library does not import")
    except SandboxError as error:
        if not isolated:
            raise UserError(f"Generated code cannot run under limits here: {error}.") from error
        raise UserError(
            f"The sandbox does not work here ({error}). Install bubblewrap 0.7 or newer and allow it "
            f"user namespaces, which containers and AppArmor often deny, {_OPT_OUT}."
        ) from error
    return sandbox


def _bwrap_command(bwrap: str, scratch_bytes: int) -> list[str]:
    """The arguments that run a command in an empty read-only root, which holds the interpreter and a scratch folder.

    There is no /proc and no real /dev: for root, both lead to the host's own settings and device nodes.
    """
    return [
        bwrap,
        *("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1", "--hostname", "sandbox"),
        *_python_mounts(),
        *("--size", str(scratch_bytes), "--tmpfs", _SCRATCH, "--chdir", _SCRATCH),
        *("--symlink", f"{_SCRATCH}/.null", os.devnull),
        *("--remount-ro", "/", "--"),
    ]


@functools.cache
def _python_mounts() -> tuple[str, ...]:
    """Bind files one by one, never a whole prefix: Python often lives in a home folder, beside private files."""
    base = {"installed_base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    folders = sorted({Path(sysconfig.get_path(key, vars=base)).resolve() for key in ("stdlib", "platstdlib")})
    extensions = [file for folder in folders for file in folder.glob("lib-dynload/*.so")]
    libraries = _shared_libraries([_INTERPRETER, *extensions])

    arguments = []
    for path in (*folders, _INTERPRETER, *libraries):
        arguments += ["--ro-bind", str(path), os.path.normpath(path)]
    for folder in folders:
        if (packages := folder / "site-packages").is_dir() and not packages.is_symlink():
            arguments += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    # Without /proc and its cache, the loader finds neither $ORIGIN nor the system's own folders.
    search_path = dict.fromkeys(os.path.normpath(library.parent) for library in libraries)
    return (*arguments, "--setenv", "LD_LIBRARY_PATH", ":".join(search_path))


def _shared_libraries(binaries: list[Path]) -> list[Path]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    paths = re.findall(r"^\t(?:.* => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE)
    loaders = re.findall(r"^\t(/.*) => ", listing, re.MULTILINE)
    return [Path(path) for path in dict.fromkeys(paths + loaders) if Path(path).exists()]


def _watch(
    process: subprocess.Popen[bytes], scratch: str | None, limits: SandboxLimits
) -> tuple[bytes, str, str | None]:
    """Read the report and the output until they close or a limit is passed. Return both, and that limit."""
    assert process.stdout and process.stderr
    report, output = bytearray(), bytearray()
    deadline = time.monotonic() + limits.wall_seconds
    limit = None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, report)
        selector.register(process.stderr, selectors.EVENT_READ, output)
        while not limit and selector.get_map():
            # Without bubblewrap, a peer may outlive the process and hold the output open.
            ended = process.poll() is not None
            ready = selector.select(_POLL_SECONDS)
            if ended and not ready:
                break
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            if time.monotonic() >= deadline:
                limit = f"{limits.wall_seconds:g} s"
            elif len(report) + len(output) > limits.output_bytes:
                limit = f"{limits.output_bytes / MIB:g} MiB of output"
            elif scratch and _folder_bytes(scratch) > limits.scratch_bytes:
                limit = f"{limits.scratch_bytes / MIB:g} MiB of files"
    return bytes(report), output.decode(errors="replace"), limit


def _folder_bytes(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # the code may delete a file as it is counted
                total += Path(parent, name).lstat().st_size
    return total
