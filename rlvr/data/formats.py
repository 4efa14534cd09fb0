"""Any supported file as a stream of records, within the limits."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from rlvr.data import limits
from rlvr.data.arrow_records import parquet_records
from rlvr.data.csv_records import csv_records
from rlvr.data.json_records import json_records
from rlvr.data.record import Record
from rlvr.data.text import open_bytes

Format = Literal["json", "csv", "parquet"]

_SUFFIXES: dict[str, Format] = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}


def format_of(path: Path) -> Format | None:
    """The format that a file's name declares, looking past ".gz"."""
    return _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def read_records(path: Path, expected: Collection[str] = (), *, any_size: bool = False) -> Iterator[Record]:
    """Stream a file's rows.

    `expected` column names help to find a CSV header below a title. `any_size` lifts the limit on the
    file's size, for a caller that does not keep the rows.
    """
    format = format_in(path)
    if not any_size and path.stat().st_size > limits.FILE_BYTES:
        raise limits.too_large(path)
    match format:
        case "json":
            records = json_records(path)
        case "parquet":
            records = parquet_records(path)
        case _:
            records = csv_records(path, expected)
    unpacked = 0
    for record in records:
        unpacked += limits.checked_size(record.fields, record.where)
        if not any_size and unpacked > limits.FILE_BYTES:
            raise limits.too_large(path)
        yield record


def format_in(path: Path) -> Format:
    """By its name, or else by its first bytes."""
    with open_bytes(path) as file:
        head = file.read(64)
    if declared := format_of(path):
        return declared
    if head.startswith(b"PAR1"):
        return "parquet"
    return "json" if head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"[")) else "csv"
