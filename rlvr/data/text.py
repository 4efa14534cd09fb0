"""Bytes to streamed text: gzip, byte-order marks, UTF-16, Windows-1252 and any line ending."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from rlvr.console import note
from rlvr.errors import UserError

_BLOCK = 2**20
_BLOCKS_SEARCHED = 256
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPREADSHEETS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class NotText(UserError):
    """The file is binary. A caller that walks a folder may pass over it."""


def require_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        raise UserError(f"{path}: no such file. Check the path.")
    if not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save its contents to a file, and name that.")


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, unpacking it if it is gzip. A failure to read it becomes a `UserError`."""
    try:
        require_file(path)
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged or unfinished gzip file. Copy or download it again.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as text with "\\n" line ends and no byte-order mark, whatever it was saved as."""
    with open_bytes(path) as file:
        encoding = _encoding(file, path)
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeDecodeError as error:
            raise _undecodable(path, encoding) from error


def _encoding(file: BinaryIO, path: Path) -> str:
    block = file.read(_BLOCK)
    for mark, encoding in _MARKS.items():
        if block.startswith(mark):
            return encoding
    if block.startswith(_SPREADSHEETS):
        raise NotText(f"{path} is a spreadsheet or a zip archive. Save it as CSV, or unpack it.")
    if block.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    head = block[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 16 + 4 * min(even, odd) + 1:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head)) > 2 + len(head) / 50:
        raise NotText(f"{path} is not text. Use a text, JSON Lines, JSON, CSV, TSV or Parquet file.")
    for _ in range(_BLOCKS_SEARCHED):
        if not block.isascii():
            return _beyond_ascii(block + file.read(_BLOCK), path)
        if not (block := file.read(_BLOCK)):
            break
    return "utf-8"


def _beyond_ascii(sample: bytes, path: Path) -> str:
    """Tell UTF-8 from Windows-1252, which almost never forms a valid UTF-8 sequence by chance."""
    valid = len(sample.decode(errors="ignore").encode())
    if valid - len(sample.decode("ascii", "ignore")) >= len(sample) - valid:
        return "utf-8"
    # Western text has accents here and there. Runs of them are Cyrillic, Greek or CJK in a legacy code page.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample)]
    if sum(run for run in runs if run >= 4) > sum(runs) / 3:
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    note(f"{path} is not UTF-8; reading it as Windows-1252.")
    return "cp1252"


def _undecodable(path: Path, encoding: str) -> UserError:
    """The decoder reads ahead of its caller, so finding the line takes a second pass."""
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    line = 1
    with open_bytes(path) as file:
        while block := file.read(_BLOCK):
            good, bad, _ = decoder.decode(block).partition("\ufffd")
            line += good.count("\n")
            if bad:
                break
    return UserError(f"{path}, line {line}, has bytes that are not {encoding}. Save the file as UTF-8.")
