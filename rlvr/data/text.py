"""A file as a stream of bytes or of text. `chardet` names the encoding."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import chardet

from rlvr.console import warn
from rlvr.errors import UserError

SAMPLE_BYTES = 2**24
"""How much of a file decides its encoding."""
_READ = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
_REFUSED = "cp1251", "cp1256", "cp932", "cp949", "gb18030"
"""Offered as candidates so that other scripts do not pass for Windows-1252. A guess among them is not trusted."""


class NotText(UserError):
    """The file is binary. A caller that walks a folder may pass over it."""


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, unpacking a ".gz". A failure to read it becomes a `UserError`."""
    try:
        if not path.exists():
            raise UserError(f"{path}: no such file. Check the path.")
        if not path.is_file():
            raise UserError(f"{path} is a folder, a pipe or a device. Save the data to a file, and name that.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.peek(32).startswith(b"version https://git-lfs"):
                raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            yield cast(BinaryIO, file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{path} is a damaged or unfinished gzip file. Copy it again, or drop .gz from its name if it is unpacked."
        ) from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as text with "\\n" line ends and no byte-order mark."""
    with open_bytes(path) as file:
        encoding = _encoding(file.read(SAMPLE_BYTES + 1), path)
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 40) : error.end]
            raise UserError(f"{path} has bytes that are not {encoding}, at {near!r}. Save it as UTF-8.") from error


def _encoding(sample: bytes, path: Path) -> str:
    encoding = chardet.detect(
        sample, max_bytes=SAMPLE_BYTES, include_encodings=_READ + _REFUSED, compat_names=False, prefer_superset=False
    )["encoding"]
    if encoding is None:
        raise NotText(f"{path} is not text. Save a spreadsheet as .xlsx or CSV; if it is an archive, unpack it.")
    if encoding not in _READ:
        raise UserError(f"{path} is not UTF-8 or UTF-16, and does not look like Windows-1252. Save it as UTF-8.")
    if encoding == "cp1252":
        warn(f"{path} is not UTF-8; reading it as Windows-1252. If it is something else, save it as UTF-8.")
    return "utf-8" if encoding == "ascii" else encoding  # the rest of the file may go beyond ASCII
