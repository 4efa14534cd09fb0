"""Flags that several commands share, so that each means the same everywhere."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import Field

from rlvr.config import Preset, Settings, Strict, Switch, flag, read_config
from rlvr.files import Json
from rlvr.runs.folder import DEFAULT, Run
from rlvr.task import CodeConsent, portable


class RunOptions(Strict):
    run: Path | None = None
    """The run folder, grpo-reasoner by default."""
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False
    """Print the result as one JSON object."""

    @property
    def folder(self) -> Run:
        return Run((self.run or DEFAULT).expanduser())


class LayeredOptions(RunOptions):
    preset: Preset | None = None
    """Starting values for the settings. auto is gsm8k-small on a GPU and demo without; a run keeps its own."""
    config: Path | None = None
    """A TOML file of settings. Flags override it, and it overrides the preset."""

    def layers(self, experiment: Json | None = None) -> list[Json]:
        """What the user chose, weakest first."""
        return [portable(layer) for layer in (experiment or {}, read_config(self.config), self.given)]


class SubjectOptions(LayeredOptions):
    """For commands that measure a run, or a `--model` alone, or one against its `--adapter`."""

    adapter: Path | None = None
    """A LoRA folder from any PEFT trainer, in place of the run's."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first N items."""
    fresh: Switch = False
    """Ignore saved completions and scores."""


class DecodeOptions(CodeConsent, SubjectOptions):
    trust_run: Switch = False
    """Execute the Python file that the run names as its verifier."""


def arguments(values: Json) -> list[str]:
    """Options as the flags that would set them."""
    words = []
    for name, value in values.items():
        if value is None or (value is False and name not in Settings.model_fields):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            for item in value if isinstance(value, tuple | list) else [value]:
                joined = str(item).startswith("-") or item == ""
                words += [f"{flag(name)}={item}"] if joined else [flag(name), str(item)]
    return words


def command_line(command: str, values: Json) -> str:
    """The command that repeats a result."""
    kept = {name: value for name, value in values.items() if name not in ("as_json", "fresh", "overwrite")}
    return shlex.join(["rlvr", command, *arguments(kept)])
