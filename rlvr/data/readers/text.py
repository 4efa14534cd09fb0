"""What every reader shares: its options, opening a file, choosing among its tables, and the limit on its size."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from rlvr.data.splits import splits_named
from rlvr.notices import UserError, note

FILE_BYTES = 2**30
"""This is far above real use. A larger file is refused before it can exhaust memory."""


@dataclass(frozen=True)
class ReadOptions:
    expected: Collection[str] = ()
    """Column names that help to find a header below a title, or the list of rows in a JSON object."""
    encoding: str | None = None
    part: str = ""
    """The sheet of a workbook, or the list in a JSON object, to read."""
    any_size: bool = False
    """Lifts the limit on size, for a caller that does not keep the rows."""


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, unpacking a ".gz". A failure to read it becomes a `UserError`."""
    try:
        if not path.is_file():
            raise UserError(f"{path}: no such file. Check the path. A pipe must first be saved to a file.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if file.peek(32).startswith(b"version https://git-lfs"):
                raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            yield cast(BinaryIO, file)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {error}. Check it, or copy it again.") from error


@contextmanager
def open_text(path: Path, encoding: str | None = None, newline: str | None = None) -> Iterator[TextIO]:
    """Open a file as text with no byte-order mark. `encoding` is for a file that is not UTF-8, UTF-16 or UTF-32."""
    with open_bytes(path) as file:
        unicode = json.detect_encoding(file.read(4))
        if not encoding or unicode != "utf-8" or _has_utf8_characters(file):
            encoding = unicode
        file.seek(0)
        try:
            with io.TextIOWrapper(file, encoding, newline=newline) as text:
                yield text
        except UnicodeError as error:
            seen = error.object[max(0, error.start - 40) : error.end] if isinstance(error, UnicodeDecodeError) else b""
            raise UserError(
                f"{path} has bytes that are not {encoding}, at {seen!r}. Save it as UTF-8, or name its encoding, as in "
                "--encoding cp1252 for Western European Windows. Save a spreadsheet as .xlsx or CSV; if it is an "
                "archive, unpack it."
            ) from error


def check_size(path: Path, unpacked: int = 0) -> None:
    """A format that packs its own data gives its `unpacked` size. A gzip file is unpacked only as far as the limit."""
    with open_bytes(path) as file:
        file.seek(FILE_BYTES)
        if unpacked > FILE_BYTES or file.read(1):
            raise UserError(f"{path} holds more than the limit of {FILE_BYTES:,} bytes. Use a part of it.")


def choose_tables(path: Path, noun: str, names: Collection[str], known: dict[str, int], part: str) -> dict[str, str]:
    """Which of a file's sheets or lists to read, each with its split, or "" if it has none.

    That is the `part` that the user named, or else those named as splits, or else the one with the most `known`
    columns. One that is missing from `known` is read only if the user names it.
    """
    if part and part not in names:
        raise UserError(f'{path} has no {noun} "{part}" with rows. Its {noun}s are: {", ".join(names) or "none"}.')
    if part or len(chosen := splits_named(known)) < 2:
        best = [part] if part else [name for name in known if known[name] == max(known.values())]
        if len(best) > 1:
            raise UserError(
                f"{path} has several {noun}s that could hold the data: {', '.join(best)}. "
                f'Pass one, as in "{path}:{best[0]}", or name them train and test.'
            )
        # A lone table is divided by the hash, unless its name says that it must not be trained on.
        chosen = {name: "test" if splits_named([name]).get(name) == "test" else "" for name in best}
    if not part:
        note_unread(path, [f"the {noun} {name}" for name in names if name not in chosen])
    return chosen


def note_unread(path: Path, names: list[str]) -> None:
    if names:
        note(f"{path}: not reading {', '.join(names[:5])}{' and others' if len(names) > 5 else ''}.")


def _has_utf8_characters(file: BinaryIO) -> bool:
    """One --encoding serves all of a command's files, and must not garble those among them that are UTF-8."""
    file.seek(0)
    try:
        return sum(not line.isascii() for line in codecs.iterdecode(file, "utf-8")) > 0
    except UnicodeDecodeError:
        return False
