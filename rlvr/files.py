"""Atomic writes, the matching reads, and hashes."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from rlvr.notices import UserError

Stamps = dict[Path, tuple[int, ...]]

_RESTORE = "Restore it from a copy, or delete it and repeat the command that wrote it."


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Open a scratch file that takes `path`'s place only if the block raises nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with scratch.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.buffer.write(content)


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


@contextmanager
def appending(path: Path) -> Iterator[Callable[[dict[str, Any]], object]]:
    """Add rows to a log, each in one write. The line break leads, so a line that a kill cut short spoils no other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        yield lambda row: file.write(b"\n" + json.dumps(row, separators=(",", ":")).encode())


def read_appended(path: Path, *fields: str) -> Iterator[tuple[Any, ...]]:
    """These fields of each whole row of such a log, which may not exist yet."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
                values = tuple(row[field] for field in fields)
            except (ValueError, KeyError, TypeError):
                continue
            yield values


def read_json(path: Path, fix: str = _RESTORE) -> dict[str, Any]:
    return _parse(path.read_bytes(), str(path), fix)


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open("rb") as file:
        return [_parse(line, f"{path}, line {number},") for number, line in enumerate(file, 1) if line.strip()]


def read_whole_rows(path: Path) -> list[dict[str, Any]]:
    """The rows before the first damaged one."""
    rows = []
    with path.open("rb") as file, suppress(UserError):
        for line in filter(bytes.strip, file):
            rows.append(_parse(line, str(path)))
    return rows


def _parse(content: bytes, where: str, fix: str = _RESTORE) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise UserError(f"{where} is damaged. {fix}")
    return value


def digest(value: Any) -> str:
    """A short, stable hash of anything JSON can hold."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def stamps(paths: Iterable[Path]) -> Stamps:
    """Each file's identity, size and times. Two calls give the same only if no file changed in between."""
    found: Stamps = {}
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return found
