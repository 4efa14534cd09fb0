"""The run folder: where each thing lives, and the record that lets the folder be opened anywhere."""

import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rlvr.files import read_json, read_rows, read_whole_rows, write_bytes, write_json
from rlvr.notices import UserError, warn
from rlvr.runs import ownership
from rlvr.runs.migration import upgrade_record
from rlvr.runs.records import RunRecord, StepRecord, validated
from rlvr.settings.fields import Settings, plain
from rlvr.types import Json

DEFAULT = Path("grpo-reasoner")
FORMAT = 3
SEAL = "rlvr.json"
"""The file that marks a checkpoint as complete. It also holds the metrics up to that step."""

_warn_once = cache(warn)


@dataclass(unsafe_hash=True)
class Run:
    path: Path

    without_record = "Restore it from a copy, or start again with --overwrite. `rlvr eval --adapter` needs no record."
    """The advice for a user whose run.json is lost."""

    def __post_init__(self) -> None:
        self.record = self.path / "run.json"
        self.problems = self.path / "problems.jsonl"
        self.code = self.path / "code"  # copies of the user's Python files, for reading and never for running
        self.lora = self.path / "lora"
        self.start = self.path / "start"  # a copy of the adapter that training began from, if it had one
        self.rollouts = self.path / "rollouts"
        self.checkpoints = self.path / "checkpoints"
        self.snapshots = self.path / "snapshots"  # the adapter alone, from each step that was validated
        self.spare_record = self.checkpoints / "spare-run.json"
        self.wandb_record = self.checkpoints / "wandb.json"  # names the Weights & Biases run that a resume continues
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.evals = self.path / "evals"
        self.completions = self.path / "completions.jsonl"
        self.stages = self.path / "stages"  # the stages before GRPO, each laid out as a run
        self.controls = self.path / "controls"
        self.other_seeds = self.path / "other-seeds"  # each is a run folder, so that every command works on it
        self.report = self.path / "report.html"

    @staticmethod
    def holding(folder: Path) -> "Run | None":
        """The run that an adapter, a checkpoint or an export lies in."""
        outer = folder.expanduser().resolve().parent
        run = Run(outer.parent if outer.name in ("checkpoints", "snapshots") else outer)
        if run.path.parent.name == "stages":
            run = Run(run.path.parent.parent)
        return run if run.exists else None

    @property
    def exists(self) -> bool:
        return self.record.is_file()

    @property
    def sealed(self) -> dict[int, Path]:
        """The complete checkpoints, by step. A user's copy under another name is not one of them."""
        names = (re.fullmatch(r"checkpoint-(\d+)", seal.parent.name) for seal in self.checkpoints.glob(f"*/{SEAL}"))
        return {int(name[1]): self.checkpoints / name[0] for name in names if name}

    @property
    def warm_start(self) -> "Run":
        return Run(self.stages / "warm-start")

    @property
    def adapter(self) -> Path:
        """`lora/`; or, if training was stopped before it wrote that, the latest weights that it saved."""
        for run in (self, self.warm_start):
            if run.lora.exists():
                return run.lora
            if sealed := run.sealed:
                return sealed[max(sealed)]
        return self.lora

    @property
    def first_seed(self) -> "Run":
        """The run that has this one among its other seeds, or else this one."""
        here = self.path.resolve()
        outer = Run(here.parent.parent)
        return outer if here.parent == outer.other_seeds and outer.exists else self

    @property
    def products(self) -> list[Path]:
        """The run's files and folders that exist, apart from its record."""
        inputs = self.problems, self.code, self.start
        training = self.stages, self.lora, self.rollouts, self.checkpoints, self.metrics, self.tensorboard
        measures = self.evals, self.completions, self.controls, self.other_seeds, self.report
        return [path for path in (*inputs, *training, self.snapshots, *measures) if path.exists()]

    def snapshot(self, step: int) -> Path:
        return self.snapshots / f"step-{step}"

    def adapters_by_step(self) -> dict[int, Path]:
        """The steps whose adapter is still held, in order. Step 0 is the warm start."""
        record, found = self.read(), self.sealed
        found |= {row["step"]: path for row in self.history() if (path := self.snapshot(row["step"])).exists()}
        if "warm_start" in record:
            found[0] = self.warm_start.lora
        if record["finished"]:
            found[record["finished"]["adapter_step"]] = self.lora
        return dict(sorted(found.items()))

    def read(self) -> RunRecord:
        if not self.exists:
            raise UserError(
                f"There is no run in {self.path}. Train one with `python train.py` or `rlvr train`, "
                "or name another with --run."
            )
        record = self._record_or_spare()
        if not isinstance(record.get("format"), int):
            raise UserError(f"{self.record} was not written by rlvr. Name a run folder with --run.")
        if record["format"] > FORMAT:
            raise UserError(f"A newer rlvr wrote {self.path} (format {record['format']}). Upgrade rlvr to open it.")
        if record.pop("format") < FORMAT:
            upgrade_record(record)
        if isinstance(record.get("settings"), dict):  # a setting that is newer than the run has its default
            record["settings"] = plain(dict(Settings())) | record["settings"]
        return validated(RunRecord, record, self.record, self.without_record)

    def write(self, record: RunRecord) -> None:
        for path in (self.record, self.spare_record):
            write_json(path, {"format": FORMAT, **record})

    def keep_spare_record(self) -> None:
        """Write the spare copy of run.json if it is missing, as it is in format 1."""
        if not self.spare_record.exists():
            write_bytes(self.spare_record, self.record.read_bytes())

    def history(self) -> list[StepRecord]:
        """Each step's metrics, from `metrics.jsonl`, or from a finished run's last checkpoint if some are lost."""
        try:
            rows = read_rows(self.metrics) if self.metrics.exists() else []
        except UserError:
            rows = read_whole_rows(self.metrics)
            _warn_once(f"{self.metrics} is damaged after row {len(rows)}. Repeating the training command restores it.")
        finished = self.read()["finished"] if self.exists else None
        if finished and not any(row.get("step") == finished["steps"] for row in rows):
            with suppress(UserError, OSError, KeyError):
                rows = read_json(self.checkpoints / f"checkpoint-{finished['steps']}" / SEAL)["history"]
                _warn_once(f"{self.metrics} has lost steps, so the copy in the last checkpoint is used.")
        return validated(list[StepRecord], rows, self.metrics, "Delete it, and a checkpoint's copy will be used.")

    @property
    def is_ours(self) -> bool:
        """Whether rlvr has trained here. If the record is damaged or gone, the rest of the folder may show it."""
        if not ownership.reads_as_ours(self.record):
            return False
        here = self.path.resolve()
        if self.spare_record.exists() or self.sealed or (ownership.is_inner(here) and Run(here.parent.parent).exists):
            return True
        return self.exists and ownership.has_mark(self.record, ownership.RECORD)

    def check_writable(self) -> None:
        """Refuse a folder in which training would replace a file that rlvr did not write."""
        if not self.is_ours:
            others = [path for path in (self.record, *self.products) if path.exists() and path != self.code]
        else:
            others = self.files(self.problems, self.lora, self.checkpoints, self.metrics, ours=False)
        ownership.refuse_to_replace(others, ", or pass another --run")

    def files(self, *places: Path, ours: bool = True) -> list[Path]:
        """The files there that rlvr wrote; or with `ours=False`, those that only have one of its names."""
        named = (path for place in places for path in ownership.named_files(self.path, place))
        return [path for path in named if ownership.is_ours(self.path, path) == ours]

    def clear(self, *keep: Path) -> None:
        """Remove what rlvr wrote, and nothing else. The files and folders in `keep` stay."""
        for inner in map(Run, (*self.stages.glob("*/"), *self.controls.glob("*/"), *self.other_seeds.glob("*/"))):
            if ownership.is_inner(inner.path) and inner.is_ours and not inner.path.is_symlink():
                inner.clear()
                last = "run.json", "labels.json", "replies.jsonl", ".lock", ownership.LOG
                ownership.remove(self.path, (inner.path / name for name in last))
        spared = {path.resolve() for path in keep}
        ours = self.files(*self.products)
        ownership.remove(self.path, (one for one in ours if spared.isdisjoint([one.resolve(), one.resolve().parent])))

    def lock(self) -> AbstractContextManager[object]:
        """The system drops the lock with the process, so a killed trainer leaves none behind."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another trainer is using {self.path}. Wait for it, or pass another --run.") from None

    def _record_or_spare(self) -> Json:
        with suppress(UserError):
            return read_json(self.record)
        try:
            spare = read_json(self.spare_record)
        except (UserError, FileNotFoundError):
            raise UserError(f"{self.record} is damaged. {self.without_record}") from None
        _warn_once(f"{self.record} is damaged, so {self.spare_record} is used.")
        return spare
