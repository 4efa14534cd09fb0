"""Which files rlvr wrote, and so may replace or delete.

A file is rlvr's if it has a name that rlvr writes and its contents are not plainly someone else's, so a damaged file
is still rlvr's. Adapters and copies of code look like anyone's, so the run logs their hashes.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rlvr.files import appending, bytes_digest, file_digest, read_appended
from rlvr.model.adapters import WEIGHTS, adapter_digest
from rlvr.notices import UserError
from rlvr.runs.figures import KINDS

LOG = ".written.jsonl"
PROMPT_FILE = "prompt.json"
RECORD = r'^{\s*"format": \d+,\s*"command": '
PAGE = r"<title>.* · rlvr (report|compare)</title>"
CARD = r"tags: \[grpo, rlvr\]|- generated_from_trainer"
"""The marks, for `has_mark`, of run.json, of a page, and of the model cards that `export` and TRL write."""

_NAMES = re.compile(
    rf"""
        (metrics|problems|completions)\.jsonl | report\.html | code/[^/]+
      | (lora|start|snapshots/step-\d+)/adapter_(config\.json|model\.safetensors)
      | rollouts/step-\d{{6}}\.jsonl
      | tensorboard/events\.out\.tfevents\.[^/]+
      | evals/(\.verdicts\.jsonl | ({"|".join(KINDS)})((-[\w-]+)?-[0-9a-f]{{6}})?/(results\.json|samples\.jsonl))
      | checkpoints/(README\.md|spare-run\.json|wandb\.json)
      | checkpoints/checkpoint-\d+/(ref/)?(
            adapter_(config\.json|model\.safetensors) | README\.md | training_args\.bin | rng_state(_\d+)?\.pth
          | (rlvr|trainer_state|special_tokens_map|added_tokens|\w*processor_config)\.json
          | (optimizer|scheduler|scaler)\.pt
          | tokenizer(\.json|_config\.json|\.model) | vocab\.json | merges\.txt | chat_template\.jinja
        )
    """,
    re.VERBOSE,
)
_KEYS = {
    "run.json": [{"format", "preset", "settings"}],
    "metrics.jsonl": [{"step", "rollouts"}],
    "problems.jsonl": [{"left_out", "exact_rows"}],
    "completions.jsonl": [{"key", "ids"}],
    "results.json": [{"kind", "name", "command", "options"}],
    "comparison.json": [{"kind", "command", "arms"}],
    "samples.jsonl": [{"base"}, {"arms"}, {"doubt"}, {"verdicts"}, {"flagged"}],
    PROMPT_FILE: [{"preamble", "stops"}],
}
"""The first record of such a file has all the keys of one of these sets."""


def named_files(run: Path, place: Path) -> list[Path]:
    """The files at or under `place` that have a name which rlvr writes in the run folder."""
    files = (path for path in (place, *sorted(place.rglob("*"))) if path.is_file())
    return [path for path in files if _NAMES.fullmatch(path.relative_to(run).as_posix())]


def is_inner(folder: Path) -> bool:
    """Whether the folder has the name of a run's warm start, control or other seed."""
    names = r"stages/warm-start|other-seeds/\d+|controls/(majority|supervised|wrong|format|random)"
    return re.fullmatch(names, f"{folder.parent.name}/{folder.name}") is not None


def is_ours(run: Path, path: Path) -> bool:
    """Whether rlvr wrote this file, which is one of `named_files`."""
    if path.parent == run / "code":
        return file_digest(path) in _logged(run, path)
    if path.parent in (run / "lora", run / "start") or path.parent.parent == run / "snapshots":
        return _holds_our_adapter(run, path.parent)
    if path == run / "report.html":
        return has_mark(path, PAGE)
    if path == run / "checkpoints" / "README.md":
        return has_mark(path, CARD)
    return reads_as_ours(path)


def reads_as_ours(path: Path) -> bool:
    """False only for a JSON file whose first record is whole and is not one that rlvr writes under that name."""
    if path.name not in _KEYS or not path.is_file():
        return True
    try:
        with path.open("rb") as file:
            first = json.loads(file.read() if path.suffix == ".json" else next(filter(bytes.strip, file), b""))
    except ValueError:
        return True
    return isinstance(first, dict) and any(keys <= first.keys() for keys in _KEYS[path.name])


def is_export(folder: Path) -> bool:
    return (folder / PROMPT_FILE).exists() and reads_as_ours(folder / PROMPT_FILE)


def has_mark(path: Path, mark: str) -> bool:
    """Whether the file begins as rlvr's do. A missing or empty file has nothing to lose, and so passes."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        head = file.read(2**16).decode(errors="replace")
    return not head or re.search(mark, head) is not None


def refuse_to_replace(others: Iterable[Path], or_else: str = "") -> None:
    if names := ", ".join(map(str, others)):
        raise UserError(f"rlvr did not write {names}, and will not replace that. Move it away{or_else}.")


def check_page(output: Path | str) -> Path:
    """The full path of the page that goes to this file or folder, if nothing of the user's is in its way."""
    path = Path(output).expanduser()
    if path.is_dir():
        path /= "report.html"
    if not has_mark(path, PAGE):
        refuse_to_replace([path], ", or pass another --output")
    return path.resolve()


def check_results(folder: Path) -> None:
    refuse_to_replace(path for path in sorted(folder.glob("*")) if not reads_as_ours(path))


def log(run: Path, path: Path, content: bytes) -> None:
    """Log a file's hash. Call this before writing the file, so that a kill never leaves one that the log lacks."""
    if (digest := bytes_digest(content)) not in _logged(run, path):
        with appending(run / LOG) as add:
            add({"file": path.relative_to(run).as_posix(), "hash": digest})


def remove(run: Path, files: Iterable[Path]) -> None:
    """Delete the files, and each folder within the run that this leaves empty."""
    for path in files:
        path.unlink(missing_ok=True)
        for folder in path.relative_to(run).parents[:-1]:
            with suppress(OSError):
                (run / folder).rmdir()


def _logged(run: Path, path: Path) -> set[str]:
    return {digest for name, digest in read_appended(run / LOG, "file", "hash") if run / name == path}


def _holds_our_adapter(run: Path, folder: Path) -> bool:
    """The log decides if it can. Formats 1 and 2 have none, so the checkpoints and the record are asked next."""
    from safetensors import SafetensorError, deserialize

    if not (folder / WEIGHTS).is_file():
        return not (folder / "adapter_model.bin").exists()
    weights, logged = (folder / WEIGHTS).read_bytes(), _logged(run, folder / WEIGHTS)
    if bytes_digest(weights) in logged:
        return True
    try:
        deserialize(weights)
    except SafetensorError:  # damaged
        return True
    if any(path.read_bytes() == weights for path in run.glob(f"checkpoints/checkpoint-*/{WEIGHTS}")):
        return True
    with suppress(OSError, ValueError, KeyError):
        record = json.loads((run / "run.json").read_bytes())
        if folder.name == "start":
            return not logged and adapter_digest(folder) in (record["start_adapter"], None)
        done = record["finished"]
        return bool(done) and not (logged or (run / f"checkpoints/checkpoint-{done['adapter_step']}").exists())
    return False
