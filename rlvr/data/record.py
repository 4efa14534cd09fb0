"""One row of a file in any format, with the place it came from."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rlvr.errors import UserError


class Number(str):
    """A value that its format marks as a number, kept as text so that 1.10 and 2**53 + 1 survive."""

    __slots__ = ()


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """What "Final Answer ", "finalAnswer" and "final_answer" have in common."""
    return re.sub(r"[\s_\-:\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True, slots=True)
class Record:
    where: str
    """Such as "file.csv, row 7", ready to open a message."""
    fields: dict[str, Any]
    """Strings (every number is a `Number`), booleans, None, and lists and dicts of those."""

    def column(self, *names: str) -> str | None:
        """The first of `names` that this row has, as the row spells it."""
        for name in names:
            if name in self.fields:
                return name
            key = column_key(name)
            for field in self.fields:
                if column_key(field) == key:
                    return field
            outer, dot, inner = name.partition(".")
            nested = self.fields.get(outer)
            if dot and isinstance(nested, dict) and inner in nested:
                return name
        return None

    def get(self, name: str) -> Any:
        """The value under `name` in any case or spacing, or None. "outer.inner" reaches into an object."""
        column = self.column(name)
        if column is None:
            return None
        if column in self.fields:
            return self.fields[column]
        outer, _, inner = column.partition(".")
        return self.fields[outer][inner]

    def text(self, name: str) -> str:
        """The single value under `name`, as written. An empty one is an error, so no row goes missing."""
        value = self.get(name)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, bool):
            return str(value).lower()
        if value is not None and not isinstance(value, str):
            raise UserError(f'{self.where}: "{name}" is not one piece of text or one number. Make it one.')
        if value is None or not value.strip():
            raise UserError(f'{self.where}: "{name}" is empty or missing. Fill it in, or delete the row.')
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise UserError(f'{self.where}: "{name}" holds half of a \\u escape pair. Complete or remove it.')
        return value
