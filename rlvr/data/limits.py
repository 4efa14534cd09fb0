"""Sizes far above real use. Past them a file is refused before it can exhaust memory."""

from typing import Any

from rlvr.errors import UserError

FILE_BYTES = 2**30
"""For files whose rows are all kept in memory. Streamed text and corpora have no limit."""
ROWS = 5_000_000
LINES = 50_000_000
PROMPT_CHARACTERS = 1_000_000
ROW_CHARACTERS = 100_000_000
FIELD_CHARACTERS = 10_000_000
NESTING = 50


def too_large(where: object) -> UserError:
    return UserError(f"{where} holds more than the limit of {FILE_BYTES:,} bytes. Use a part of it.")


def too_many(where: object, limit: int, what: str) -> UserError:
    return UserError(f"{where} has more than the limit of {limit:,} {what}, empty ones included. Use a part of it.")


def check_prompt(where: str, *texts: str) -> None:
    """A tokenizer takes hundreds of bytes a character to find that a text is too long for the model."""
    if (size := sum(map(len, texts))) > PROMPT_CHARACTERS:
        raise UserError(
            f"{where} has {size:,} characters for a prompt, and the limit is {PROMPT_CHARACTERS:,}. "
            "Shorten it, or delete the row."
        )


def row_too_long(where: str) -> UserError:
    return UserError(
        f"{where} is longer than the limit of {ROW_CHARACTERS:,} characters. Put each record on its own line."
    )


def field_too_long(where: str) -> UserError:
    return UserError(
        f"{where} has a field longer than the limit of {FIELD_CHARACTERS:,} characters. "
        "Shorten it, or close the quote that opens it."
    )


def too_deep(where: str) -> UserError:
    return UserError(f"{where} is nested deeper than the limit of {NESTING} levels. Flatten it.")


def checked_size(value: Any, where: str, depth: int = 0) -> int:
    """Roughly how many characters `value` holds, once its fields and nesting are known to be in bounds."""
    if isinstance(value, str):
        if len(value) > FIELD_CHARACTERS:
            raise field_too_long(where)
        return len(value) + 1
    if not isinstance(value, dict | list):
        return 1
    if depth >= NESTING:
        raise too_deep(where)
    members = value.values() if isinstance(value, dict) else value
    return 1 + sum(checked_size(member, where, depth + 1) for member in members)
