"""Parquet files and the hub's Arrow tables, as the same records that the text formats give."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlvr.data.readers.text import ReadOptions, check_size, open_bytes
from rlvr.data.records import NumberText, Record, as_field
from rlvr.notices import UserError

BATCH_ROWS = 256


def parquet_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            if not options.any_size:
                groups = map(table.metadata.row_group, range(table.num_row_groups))
                check_size(path, sum(group.total_byte_size for group in groups))
            yield from arrow_records(table.iter_batches(BATCH_ROWS, use_threads=False), str(path))
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UserError(
                f"{path} is not a readable Parquet file ({str(error).strip()[:120]}). "
                "Copy or download it again; in a Git clone, run `git lfs pull`."
            ) from error


def arrow_records(batches: Iterable[Any], name: str, separator: str | None = None) -> Iterator[Record]:
    number = 0
    for batch in batches:
        batch.validate(full=True)
        columns = [_values(column) for column in batch.columns]
        for row in zip(*columns, strict=True):
            number += 1
            yield Record(f"{name}, row {number}", dict(zip(batch.schema.names, row, strict=True)), separator=separator)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # By way of a Python float, 0.1 would be 0.10000000149.
        return [None if text in (None, "nan") else NumberText(text) for text in column.cast("string").to_pylist()]
    return [as_field(value) for value in column.to_pylist()]
