"""A text file's size, lines and rows, counted in its bytes. Parsing would take minutes to reach the same limits."""

import re
from pathlib import Path

from rlvr.data import limits
from rlvr.data.text import open_bytes

_BLOCK = 2**20
_FIRST_KEY = re.compile(rb'\W*?\[\s*(\{\s*"[^"]*"|\{\s*\})')


def survey(path: Path, is_json: bool) -> None:
    """Refuse a file that is past a limit once unpacked."""
    size = lines = rows = quotes = 0
    opening = b""
    with open_bytes(path) as file:
        while block := file.read(_BLOCK):
            size += len(block)
            block = block.replace(b"\0", b"")  # so that UTF-16 counts alike
            end = b"\n" if b"\n" in block else b"\r"
            lines += block.count(end) if end in block else 0
            if is_json:
                opening = opening or _opening(block, end)
                rows += block.count(opening)
            elif end in block:
                stretches = block.split(b'"')
                rows += b"".join(stretches[quotes % 2 :: 2]).count(end)
                quotes += len(stretches) - 1
            if size > limits.FILE_BYTES:
                raise limits.too_large(path)
            if rows > limits.ROWS + 1:  # a header is no row
                raise limits.too_many(path, limits.ROWS, "rows")
            if lines > limits.LINES:
                raise limits.too_many(path, limits.LINES, "lines")


def _opening(head: bytes, line_end: bytes) -> bytes:
    """How each row starts: in an array as the first does, and otherwise on a line of its own."""
    first = _FIRST_KEY.match(head[:1000])
    return first[1] if first else line_end + b"{"
