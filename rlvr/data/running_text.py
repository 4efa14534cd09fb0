"""Any text as a stream of pieces, for perplexity: a text file, a data file's `text` column, or a hub set."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from rlvr.data.formats import format_of, read_records
from rlvr.data.hub import hub_records, is_hub_id
from rlvr.data.record import Record
from rlvr.data.text import open_text
from rlvr.errors import UserError

HUB_NAMES = {"wikitext2": "Salesforce/wikitext:wikitext-2-raw-v1"}
PIECE = 2**14


def read_text(source: str, limit: int | None = None) -> Iterator[str]:
    """The first `limit` lines or rows."""
    path = Path(source)
    if not path.exists() and is_hub_id(name := HUB_NAMES.get(source, source)):
        id, _, config = name.partition(":")
        yield from _column(islice(hub_records(id, config or None, "test"), limit))
    elif format_of(path):
        yield from _column(islice(read_records(path, ["text"], any_size=True), limit))
    else:
        with open_text(path) as file:
            lines = 0
            while lines != limit and (piece := file.readline(PIECE)):
                lines += piece.endswith("\n")
                yield piece


def _column(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        text = record.get("text")
        if not isinstance(text, str):
            raise UserError(f'{record.where} has no "text" column. Add one, or pass a plain text file.')
        yield text if text.endswith("\n") else text + "\n"
