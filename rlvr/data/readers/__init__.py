"""One reader for each file format. To add a format, write a module here and list its reader in `FORMATS`.

`text` holds what the readers share. `folders` and `hub` handle the sources that are not single files.
"""

from collections.abc import Iterator
from pathlib import Path

from rlvr.data.readers.csv import csv_records
from rlvr.data.readers.excel import sheet_records
from rlvr.data.readers.json import json_records
from rlvr.data.readers.parquet import parquet_records
from rlvr.data.readers.text import ReadOptions, check_size, open_bytes
from rlvr.data.records import Record

FORMATS = {
    "json": (json_records, (".jsonl", ".ndjson", ".json")),
    "csv": (csv_records, (".csv", ".tsv")),
    "parquet": (parquet_records, (".parquet",)),
    "xlsx": (sheet_records, (".xlsx", ".xlsm")),
}


def read_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    """Stream the rows of a file in any supported format."""
    if not options.any_size:
        check_size(path)
    reader, _ = FORMATS[format_of(path) or _format_of_unnamed(path)]
    yield from reader(path, options)


def format_of(path: Path) -> str | None:
    """The format that a file's name declares, ignoring a final ".gz"."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((name for name, (_, suffixes) in FORMATS.items() if suffix in suffixes), None)


def _format_of_unnamed(path: Path) -> str:
    with open_bytes(path) as file:
        head = file.read(64)
    return "json" if head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"[")) else "csv"
