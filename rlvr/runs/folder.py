"""The run folder: where each thing lives, and the record that lets the folder be opened anywhere."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlvr.config import Settings, plain
from rlvr.errors import UserError
from rlvr.files import Json, read_json, read_rows, write_json
from rlvr.runs.records import RunRecord, StepRecord, checked

DEFAULT = Path("grpo-reasoner")
FORMAT = 2


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def lora(self) -> Path:
        return self.path / "lora"

    @property
    def start(self) -> Path:
        """A copy of the adapter that training began from, if it had one."""
        return self.path / "start"

    @property
    def rollouts(self) -> Path:
        return self.path / "rollouts"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def evals(self) -> Path:
        return self.path / "evals"

    @property
    def completions(self) -> Path:
        return self.path / "completions.jsonl"

    @property
    def controls(self) -> Path:
        return self.path / "controls"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def products(self) -> list[Path]:
        """Whichever of a run's files and folders are here, besides its record."""
        ours = (
            self.lora,
            self.start,
            self.rollouts,
            self.checkpoints,
            self.metrics,
            self.evals,
            self.completions,
            self.controls,
            self.report,
        )
        return [path for path in ours if path.exists()]

    def read(self) -> RunRecord:
        if not self.exists:
            raise UserError(
                f"There is no run in {self.path}. Train one with `python train.py` or `rlvr train`, "
                "or name another with --run."
            )
        record = read_json(self.path / "run.json")
        if not isinstance(record.get("format"), int):
            raise UserError(f"{self.path / 'run.json'} was not written by rlvr. Name a run folder with --run.")
        if record["format"] > FORMAT:
            raise UserError(f"A newer rlvr wrote {self.path} (format {record['format']}). Upgrade rlvr to open it.")
        if record.pop("format") == 1:
            _upgrade_format_1(record)
        return checked(RunRecord, record, self.path / "run.json", "Restore it from a copy.")

    def write(self, record: RunRecord) -> None:
        write_json(self.path / "run.json", {"format": FORMAT, **record})

    def history(self) -> list[StepRecord]:
        rows = read_rows(self.metrics) if self.metrics.exists() else []
        return checked(list[StepRecord], rows, self.metrics, "Restore it from a copy.")

    def clear(self, but: Path | None = None) -> None:
        """Remove what rlvr wrote, and nothing else."""
        for path in self.products:
            if path == but:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system drops the lock with the process, so a killed trainer leaves none behind."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another trainer is using {self.path}. Wait for it, or pass another --run.") from None
        with held:
            yield


def _upgrade_format_1(record: Json) -> None:
    """It paid for tags whatever the prompt said, and read only a chat row's last question. Its runs keep to that."""
    settings, prompt = record.get("settings"), record.get("prompt")
    if isinstance(settings, dict) and isinstance(prompt, dict):
        limit = settings.pop("limit", None)
        record["settings"] = plain(dict(Settings(train_limit=limit, chat_turns="last", reader=1))) | settings
        record["world"] = []
        prompt["format"] = "tags"
