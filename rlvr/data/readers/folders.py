"""Which files of a folder hold which split: train.* and test.*, or a copy of a data set on the hub.

`datasets` has rules for this, but they join TEST.jsonl to train, and test_socratic.jsonl to test, with no warning.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from rlvr.data.readers import format_of
from rlvr.data.readers.text import note_unread
from rlvr.data.splits import SPLIT_NAMES, lone_split
from rlvr.notices import UserError

_METADATA = "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"


def visible_files(folder: Path) -> list[Path]:
    """Every file under `folder` in name order, except hidden files and those that archivers and editors leave."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith((".", "__", "~$")) for part in path.relative_to(folder).parts) and not path.is_dir()
    )


def split_files(folder: Path, config: str | None = None) -> dict[str, list[Path]]:
    """Files by split. `config` picks one of the subsets that a hub layout may hold."""
    if declared := _declared_in_readme(folder, config):
        return declared
    files = [path for path in visible_files(folder) if format_of(path) and path.name not in _METADATA]
    stems = {path: path.parent / path.name.partition(".")[0] for path in files}
    exported = {stems[path] for path in files if format_of(path) != "xlsx"}  # train.csv outranks train.xlsx
    readable = [path for path in files if format_of(path) != "xlsx" or stems[path] not in exported]
    subsets: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in readable:
        if placed := _subset_and_split(path.relative_to(folder)):
            subsets[placed[0]][placed[1]].append(path)
    if subsets:
        chosen = subsets[_choose_subset(folder, subsets, config)]
        splits = {split: _one_version(paths, split) for split, paths in chosen.items()}
    elif len(readable) == 1:
        splits = {lone_split(readable[0].name): readable}
    else:
        raise UserError(
            f"{folder} has no train.* or test.* file in JSON Lines, JSON, CSV, TSV, Excel or Parquet. "
            "Name its files so, or pass one file."
        )
    unread = set(files).difference(*splits.values())
    note_unread(folder, [str(path.relative_to(folder)) for path in sorted(unread)])
    return splits


def _subset_and_split(relative: Path) -> tuple[str, str] | None:
    """The subset and the split that a path names, as in "main/train-00000.parquet" or "test/a.csv"."""
    folders = relative.parts[:-1]
    for depth, name in enumerate(folders):
        if name.lower() in SPLIT_NAMES:
            return "/".join(folders[:depth]), SPLIT_NAMES[name.lower()]
    splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", relative.name.lower()) if word in SPLIT_NAMES}
    return ("/".join(folders), splits.pop()) if len(splits) == 1 else None


def _choose_subset(folder: Path, names: Collection[str], config: str | None) -> str:
    for name in [config] if config else ["", "default", "main", "data", "all"]:
        if name in names:
            return name
    if len(names) == 1 and not config:
        return next(iter(names))
    choices = ", ".join(sorted(filter(None, names))) or "none"
    raise UserError(f"{folder} needs the name of a subset. Pass {folder}:NAME, where the names are: {choices}.")


def _one_version(paths: list[Path], split: str) -> list[Path]:
    """Shards are read together, but train.jsonl is not joined to train.csv or train_socratic.jsonl."""
    plain = [path for path in paths if path.name.lower().removesuffix(".gz").rpartition(".")[0] in SPLIT_NAMES]
    paths = plain or paths
    if len(plain) > 1 or len({format_of(path) for path in paths}) > 1:
        raise UserError(f"{', '.join(map(str, paths[:5]))} could each be the {split} split. Keep one.")
    return paths


def _declared_in_readme(folder: Path, config: str | None) -> dict[str, list[Path]]:
    """The files that a data set card lists under `configs`, in the form that the hub writes."""
    readme = folder / "README.md"
    if not (readme.is_file() and re.search(rb"(?m)^configs:", readme.read_bytes())):
        return {}
    import yaml
    from huggingface_hub import metadata_load

    splits: dict[str, list[Path]] = {}
    try:
        configs = {str(entry["config_name"]): entry for entry in (metadata_load(readme) or {}).get("configs", ())}
        default = next((name for name, entry in configs.items() if entry.get("default")), None)
        files = configs[_choose_subset(folder, configs, config or default)].get("data_files", []) if configs else []
        if isinstance(files, str) or (isinstance(files, list) and all(isinstance(each, str) for each in files)):
            return {}  # A card that names no splits leaves them to the files' names.
        for listed in files:
            patterns = [listed["path"]] if isinstance(listed["path"], str) else listed["path"]
            paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
            if not paths:
                raise UserError(f"{readme} lists {listed['path']}, but there is no such file. Download it.")
            splits.setdefault(SPLIT_NAMES.get(listed["split"], listed["split"]), []).extend(paths)
    except (KeyError, TypeError, ValueError, NotImplementedError, yaml.YAMLError) as error:
        raise UserError(
            f"{readme} has a malformed list of splits under `configs`. Give each entry a config_name, and "
            "data_files such as [{split: train, path: train.csv}]. Or delete `configs`, and the files' names decide."
        ) from error
    return splits
