"""Rows that a program passes in place of a file."""

from typing import Any

from rlvr.files import digest


class Rows:
    def __init__(self, given: Any) -> None:
        self.rows = [dict(row) for row in given]

    def __str__(self) -> str:
        """What a run records. Equal rows give equal labels."""
        return f"<{len(self.rows)} rows {digest(self.rows)}>"
