"""The bubblewrap command line: an empty read-only root holding the interpreter and one scratch folder.

Files are bound one by one, never a whole prefix, because Python often lives in a home folder, in
`~/.local` or in a conda environment, beside things that generated code must not read.
"""

import functools
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

SCRATCH = "/scratch"


def interpreter() -> Path:
    """The real interpreter behind any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def bwrap_command(bwrap: str, scratch_bytes: int) -> list[str]:
    """The arguments to put before a command that runs `interpreter()`.

    There is no /proc and no real /dev: for root, both lead to the host's own settings and device nodes.
    """
    return [
        bwrap,
        *("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1", "--hostname", "sandbox"),
        *_python_mounts(),
        *("--size", str(scratch_bytes), "--tmpfs", SCRATCH, "--chdir", SCRATCH),
        *("--symlink", f"{SCRATCH}/.null", os.devnull),
        *("--remount-ro", "/", "--"),
    ]


@functools.cache
def _python_mounts() -> tuple[str, ...]:
    base = {"installed_base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    folders = sorted({Path(sysconfig.get_path(key, vars=base)).resolve() for key in ("stdlib", "platstdlib")})
    extensions = [file for folder in folders for file in folder.glob("lib-dynload/*.so")]
    libraries = _shared_libraries([interpreter(), *extensions])

    arguments = []
    for path in (*folders, interpreter()):
        arguments += ["--ro-bind", str(path), str(path)]
    for library in libraries:
        arguments += ["--ro-bind", str(library), os.path.normpath(library)]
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
