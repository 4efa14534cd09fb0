"""What a measuring command is about: a run, or a model with or without an adapter. Each part loads on use."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rlvr import hardware
from rlvr.commands.options import SubjectOptions, command_line
from rlvr.config import DataSettings, ModelSettings, Settings, build, layered, only, preset_layer, preset_name
from rlvr.console import note, warn
from rlvr.data import load_test
from rlvr.errors import UserError
from rlvr.evaluation.arms import Arms
from rlvr.evaluation.completions import Store
from rlvr.files import Json, digest, read_json
from rlvr.model import Adapter, Model, Prompt, Prompter, open_adapter, open_engine, open_model
from rlvr.rewards import Verifier, check_golds
from rlvr.runs.folder import Run
from rlvr.runs.results import WITHOUT_RUN, save_result
from rlvr.task import CodeConsent, Task, fingerprint, layout, new_prompter, open_verifier, splits_of
from rlvr.types import Problem, Splits

PROMPT_SETTINGS = ("prompt_style", "instruction", "shots", "thinking")
NOT_IN_NAMES = {
    "run",
    "as_json",
    "fresh",
    "trust_run",
    "gpu_memory",
    "tensor_parallel",
    "backend",
    "config",
    *CodeConsent.model_fields,
}


class Subject:
    def __init__(self, options: SubjectOptions, experiment: Json | None = None, *, needs_model: bool = True) -> None:
        """A command that needs no model uses the default run only if there is one."""
        self.options = options
        layers = options.layers(experiment)
        alone = "model" in layers[-1] or not (needs_model or options.folder.exists)
        self.run: Run | None = None if alone and not options.run else options.folder
        self.record = self.run.read() if self.run else {}
        if self.run:  # the run has its own model, data and prompt; only a new verifier carries over
            layers[0] = {key: value for key, value in layers[0].items() if key == "verifier"}
        layers[1].pop("limit", None)  # in a config file it cuts the train split
        self.chosen = layered(*(only(Settings, layer) for layer in layers))
        self.settings = build(Settings, layered(self._defaults(layered(*layers).get("preset")), self.chosen))

    def _defaults(self, preset: str | None) -> Json:
        if self.run:
            here: Json = {"gpu_memory": None, "revision": self.record["model"]["revision"]}
            if set(self.record["hardware"]["gpus"]) != {gpu.name for gpu in hardware.gpus()}:
                here |= {"backend": "auto", "dtype": "auto", "tensor_parallel": 1}
            return self.record["settings"] | here
        data = self.chosen.get("data")
        return preset_layer(preset_name(preset), data) | (
            {} if preset not in (None, "auto") or data in (None, "demo") else {"shots": 0}
        )

    @cached_property
    def model(self) -> Model:
        model, trained = open_model(self.settings), self.record.get("model", {})
        changed = [key for key, value in model.record.items() if key != "name" and trained.get(key, value) != value]
        if changed:
            was = ", ".join(f"{key} {trained[key]} (now {model.record[key]})" for key in changed)
            warn(f"The run was trained with {was}. Both arms use the present one.")
        return model

    @cached_property
    def adapter(self) -> Adapter | None:
        if self.options.adapter:
            return open_adapter(self.options.adapter, self.model)
        if self.run and not self.run.lora.exists():
            raise UserError(
                f"{self.run.path} has no adapter in lora/, so its training has not finished. Repeat the training "
                "command to resume it, or pass one of its checkpoints as --adapter."
            )
        if self.run and (done := self.record["finished"]) and done["steps"] != self.settings.steps:
            warn(
                f"Training to step {self.settings.steps} has not finished. "
                f"This adapter is from step {done['adapter_step']}."
            )
        return open_adapter(self.run.lora, self.model) if self.run else None

    @cached_property
    def backend(self) -> str:
        return hardware.evaluation_backend(self.settings.backend)

    @cached_property
    def arms(self) -> Arms:
        note(f"Back end: {self.backend}, on {hardware.describe()}.")
        return self.arms_with(self.adapter)

    def arms_with(self, adapter: Adapter | None) -> Arms:
        weights = {key: value for key, value in self.model.record.items() if key != "name"}
        saved = self.run.completions if self.run else self.evals / ".completions.jsonl"
        store = Store(saved, weights | {"backend": self.backend}, self.options.fresh)
        return Arms(self.model, adapter, open_engine(self.model, self.settings, adapter), store)

    @cached_property
    def training_splits(self) -> Splits:
        """The splits that the run trained on; with no run, those of `--data`."""
        if not self.run:
            return self.splits
        own = self._on_own_data or (self.splits.train and self._is_own(self.splits))
        splits = self.splits if own else splits_of(build(Settings, self.record["settings"]))
        if any(fingerprint(getattr(splits, name)) != self.record["data"][name] for name in ("train", "validation")):
            raise UserError("The training problems have changed since the run was trained. Restore its --data.")
        return splits

    @cached_property
    def splits(self) -> Splits:
        settings = self.settings
        if self._on_own_data:
            splits = splits_of(settings)
            if not self._is_own(splits):
                warn(f"The test problems of {settings.data} have changed since the run was trained.")
            return splits
        splits, sizes = load_test(settings.data, layout(settings)), self.record.get("data")
        if sizes and len(splits.test) == sum(sizes[name]["n"] for name in ("train", "validation", "test")):
            # The run's own file under a new path must be split as before, or its train part would be tested on.
            again = splits_of(settings)
            return again if self._is_own(again) else splits
        return splits

    def _is_own(self, splits: Splits) -> bool:
        return fingerprint(splits.test) == self.record["data"]["test"]

    @property
    def _on_own_data(self) -> bool:
        return bool(self.run) and self.settings.data == self.record["settings"]["data"]

    @property
    def problems(self) -> Sequence[Problem]:
        return self.splits.test[: self.options.limit]

    @cached_property
    def verifier(self) -> Verifier:
        name, trained = self.settings.verifier, self.record.get("verifier")
        if ":" in name and "verifier" not in self.chosen and not getattr(self.options, "trust_run", False):
            raise UserError(
                f"This run names Python code as its verifier: {name}. Read that file, then pass --trust-run to "
                "execute it, or name a verifier yourself with --verifier."
            )
        verifier = open_verifier(name, self.splits, build(CodeConsent, only(CodeConsent, self.options.given)))
        if trained and trained["name"].rpartition(":")[2] != verifier.name.rpartition(":")[2]:
            warn(f"The run was trained with the verifier {trained['name']}, and is now checked by {verifier.name}.")
        elif trained and trained["digest"] != verifier.digest:
            warn(f"The source of the verifier {verifier.name} has changed since the run was trained.")
        return verifier

    @cached_property
    def prompter(self) -> Prompter:
        return self.prompter_for(self.splits.kind)

    def prompter_for(self, kind: str) -> Prompter:
        """The very prompt that training used, unless the user asks for another."""
        trained = self.record.get("settings", {})
        same = all(trained.get(key) == getattr(self.settings, key) for key in PROMPT_SETTINGS)
        same = same and bool(self.run) and self.model.revision == self.record["model"]["revision"]
        if same and kind == self.record["data"]["kind"]:
            return Prompter(self.model, Prompt(**self.record["prompt"]))
        examples = self.training_splits.train if self.settings.shots and kind != "code" else ()
        return new_prompter(self.model, self.settings, Splits(examples, (), (), "code" if kind == "code" else "answer"))

    @cached_property
    def task(self) -> Task:
        verifier = self.verifier  # the quick checks first
        if verifier.name != "code":  # running every reference solution is training's check
            check_golds(verifier, [problem.answer for problem in self.problems])
        return Task(self.splits, self.prompter, verifier)

    @property
    def evals(self) -> Path:
        return self.run.evals if self.run else WITHOUT_RUN

    def saved(self, kind: str, inputs: str) -> Json | None:
        """The result of an earlier command, if it had the same weights, engine and `inputs` hash."""
        about = self._about(kind, models=True) | {"inputs": inputs}
        folder = self.evals / about["name"]
        if self.options.fresh or not (folder / "results.json").exists():
            return None
        result = read_json(folder / "results.json")
        if any(result.get(key) != about[key] for key in ("model", "adapter", "backend", "inputs")):
            return None
        result.pop("created", None)
        note(f"Reusing the scores in {folder}")
        return result | {"samples": str((folder / "samples.jsonl").resolve())}

    def save(self, kind: str, figures: Json, rows: Iterable[Json], *, models: bool = True) -> Json:
        """Write `evals/NAME/`, and return the result."""
        return save_result(self.evals, figures | self._about(kind, models), rows)

    def _about(self, kind: str, models: bool) -> Json:
        """Other options give another name, so a quick look never replaces the full result."""
        given = {key: _plain(value) for key, value in self.options.layers()[-1].items()}
        asked = given | {key: _plain(value) for key, value in only(type(self.options), self.chosen).items()}
        # Perplexity and choice have a --data and --shots of their own, which owe nothing to the run's.
        inherited = type(self.options) if isinstance(self.options, DataSettings) else ModelSettings
        trained = only(
            inherited, self.record.get("settings", {}) | {"limit": None, "preset": self.record.get("preset")}
        )
        telling = {key: value for key, value in asked.items() if key not in NOT_IN_NAMES and trained.get(key) != value}
        words = [
            kind,
            Path(telling.get("data", "")).name.partition(".")[0],
            digest(telling)[:6] if telling else "",
        ]
        name = re.sub(r"[^\w-]", "_", "-".join(filter(None, words)))
        about: Json = {"kind": kind, "name": name, "command": command_line(kind, asked), "options": telling}
        if not models:
            return about
        adapter = self.adapter.digest if self.adapter else None
        return about | {"model": self.model.record, "adapter": adapter, "backend": self.backend}


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else list(value) if isinstance(value, tuple) else value
