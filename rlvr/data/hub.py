"""Data sets on the Hugging Face hub, through `datasets`, with a quick answer when the hub is out of reach."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rlvr.data.arrow_records import BATCH_ROWS, arrow_records
from rlvr.data.formats import format_of
from rlvr.data.record import Record
from rlvr.errors import UserError

PROBE_SECONDS = 8
_FIX = "Or download it elsewhere and pass --data FOLDER."


def is_hub_id(source: str) -> bool:
    """Whether a name that is no path here looks like owner/name[:config], and not like a mistyped path."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(:.+)?", source, re.ASCII)
    return bool(
        match and not format_of(Path(source)) and not source.endswith((".txt", ".raw")) and not os.path.isdir(match[1])  # noqa: PTH112 (pathlib raises on an over-long name)
    )


def hub_splits(id: str, config: str | None) -> list[str]:
    return [str(split) for split in _load(id, config)]


def hub_records(id: str, config: str | None, split: str) -> Iterator[Record]:
    splits = _load(id, config)
    if split not in splits:
        raise UserError(f'{id} has no split "{split}". Its splits are: {", ".join(splits)}.')
    return arrow_records(splits[split].with_format("arrow").iter(BATCH_ROWS), f"{id}, {split}")


@lru_cache(maxsize=4)
def _load(id: str, config: str | None) -> Any:
    obstacle = None if Path(id).is_dir() else _obstacle(id)

    import datasets
    import huggingface_hub

    with ExitStack() as settings:
        # Both libraries read their environment variables once, on import, so the values are set directly.
        settings.enter_context(patch.object(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False))
        if obstacle:  # A cached copy will do, without the minutes of retries that come before it.
            settings.enter_context(patch.object(datasets.config, "HF_HUB_OFFLINE", True))
            settings.enter_context(patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True))
        try:
            return datasets.load_dataset(id, config)
        except Exception as error:  # `datasets` passes on whatever its many back ends raise.
            if obstacle:
                raise UserError(f"{id}: no such file or folder, and {obstacle} {_FIX}") from error
            reason = " ".join(str(error).partition("Example of usage")[0].split())[:500]
            advice = f"Name a subset as {id}:NAME." if "config" in reason.lower() else "Try again."
            raise UserError(f"{id} could not be loaded: {reason.rstrip('.')}. {advice} {_FIX}") from error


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
    except errors.HfHubHTTPError as error:
        return f"the hub answered with status {error.response.status_code}. Check the name, or try later."
    except (httpx.HTTPError, OSError, ValueError):
        return "the hub cannot be reached. Check the connection."
    return None
