"""A file or a folder of any size, as a stream of documents to search for test items."""

import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rlvr.data.columns import Layout
from rlvr.data.readers import format_of, read_records
from rlvr.data.readers.csv import csv_rows
from rlvr.data.readers.excel import sheet_rows
from rlvr.data.readers.folders import visible_files
from rlvr.data.readers.text import ReadOptions, open_text
from rlvr.data.records import strings_in
from rlvr.notices import UserError

CHUNK_CHARACTERS = 2**18
SHARED_CHARACTERS = 2**15
"""Neighbouring chunks of a text share this much, so a copy across their border is whole in one."""


@dataclass(frozen=True, slots=True)
class Document:
    where: str
    text: str


def read_corpus(path: Path, encoding: str | None = None) -> Iterator[Document]:
    """Every string of every row in a data file, and the running text of any other file."""
    files = [file for file in visible_files(path) if not _is_picture(file)] if path.is_dir() else [path]
    empty = True
    for document in chain.from_iterable(_file(file, encoding) for file in files):
        if document.text.strip():
            empty = False
            yield document
    if empty:
        raise UserError(f"{path} holds no text, so there is nothing to compare with. Name another corpus.")


def _is_picture(path: Path) -> bool:
    return (mimetypes.guess_type(path)[0] or "").startswith("image/")


def _file(path: Path, encoding: str | None) -> Iterator[Document]:
    match format_of(path):
        case None:
            yield from _chunks(path, encoding)
        case "csv":  # The first row may be data and not a header, so every row is searched.
            rows = csv_rows(path, Layout().columns, encoding)
            yield from (Document(row.where, cell) for row in rows for cell in row.cells)
        case "xlsx":
            yield from (Document(row.where, cell) for row in sheet_rows(path) for cell in row.cells)
        case _:
            for record in read_records(path, ReadOptions(encoding=encoding, any_size=True)):
                yield from (Document(record.where, text) for text in strings_in(record.fields))


def _chunks(path: Path, encoding: str | None) -> Iterator[Document]:
    with open_text(path, encoding) as file:
        text = ""
        # A chunk ends with a line, since half of a number would read as another number.
        while more := file.read(CHUNK_CHARACTERS) + file.readline(CHUNK_CHARACTERS):
            text = text[-SHARED_CHARACTERS:] + more
            yield Document(str(path), text)
