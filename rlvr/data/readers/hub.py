"""Data sets on the Hugging Face hub, through `datasets`, with a quick answer when the hub is out of reach."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from rlvr.data.readers.parquet import BATCH_ROWS, arrow_records
from rlvr.data.records import Record
from rlvr.notices import UserError

PROBE_SECONDS = 8
_MOST_COLUMNS = 2**14
_FIX = "Or download it elsewhere and pass --data FOLDER."


def hub_records(id: str, config: str | None, encoding: str | None = None) -> dict[str, Iterator[Record]]:
    """The records of each split. They are converted when they are first needed."""
    records = {}
    for split, rows in _load(id, config, encoding).items():
        separator = "," if rows.info.builder_name == "csv" else None
        records[str(split)] = arrow_records(rows.with_format("arrow").iter(BATCH_ROWS), f"{id}, {split}", separator)
    return records


@lru_cache(maxsize=4)
def _load(id: str, config: str | None, encoding: str | None) -> Any:
    obstacle = None if Path(id).is_dir() else _obstacle(id)

    import datasets

    # A CSV set has a cache of its own, since the usual one may hold a copy in which 007 has become 7.
    csv_cache = str(Path(datasets.config.HF_DATASETS_CACHE, f"rlvr-csv-{encoding or 'utf-8'}"))
    try:
        if obstacle:
            return _cached(id, config, csv_cache)
        builder = datasets.load_dataset_builder(id, config)
        if builder.name == "csv":
            builder = datasets.load_dataset_builder(id, config, cache_dir=csv_cache)
            builder.config.converters = dict.fromkeys(range(_MOST_COLUMNS), str)
            builder.config.na_filter = False
            builder.config.encoding = encoding or builder.config.encoding
            builder.config.features = builder.info.features = None
        builder.download_and_prepare()
        return builder.as_dataset()
    except Exception as error:  # `datasets` passes on whatever its many back ends raise.
        if obstacle:
            raise UserError(f"{id}: no such file or folder, and {obstacle} {_FIX}") from error
        reason = " ".join(str(error).partition("Example of usage")[0].split())[:500]
        fix = f"A subset is named as {id}:NAME, and a code page with --encoding."
        raise UserError(f"{id} could not be loaded: {reason.rstrip('.')}. {fix} {_FIX}") from error


def _cached(id: str, config: str | None, csv_cache: str) -> Any:
    """`load_dataset` also falls back to this builder, but only after minutes of retries."""
    from datasets.packaged_modules.cache.cache import Cache

    name = id.rpartition("/")[2]
    cache = partial(Cache, repo_id=id, dataset_name=name, config_name=config, version="auto", hash="auto")
    with suppress(ValueError):
        return cache(cache_dir=csv_cache).as_dataset()
    if (builder := cache()).info.builder_name == "csv":
        raise ValueError("the cached copy has inferred types")
    return builder.as_dataset()


def _obstacle(id: str) -> str | None:
    """Why the hub will not serve `id`, found with one request and no retries."""
    import httpx
    from huggingface_hub import HfApi, errors

    try:
        HfApi().dataset_info(id, timeout=PROBE_SECONDS)
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        return "the hub has no public data set of that name. Check it, or run `hf auth login`."
    except errors.OfflineModeIsEnabled:
        return "HF_HUB_OFFLINE is set, with no copy in the cache. Unset it."
    except (httpx.HTTPError, OSError, ValueError):
        return "the hub cannot be reached, or reports an error. Check the connection, or try later."
    return None
