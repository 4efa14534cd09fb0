"""From a command's options to its settings. Later layers win: a preset or a run, `defaults`, `--config`, flags."""

import math
import os
import time
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from rlvr import hardware
from rlvr.data import BUILT_IN, DEMOS, Mix, RowsInMemory, set_names
from rlvr.data.builtin.reasoning_gym import is_generated
from rlvr.jobs import options as kinds
from rlvr.jobs.options import O, Options, every_field
from rlvr.model.adapters import adapter_digest
from rlvr.notices import UserError
from rlvr.rewards.custom import user_function
from rlvr.rewards.verifiers import is_own
from rlvr.runs.folder import DEFAULT, Run
from rlvr.runs.problems import read_problems
from rlvr.runs.provenance import FREE
from rlvr.runs.records import Choice, RunRecord
from rlvr.runs.results import WITHOUT_RUN
from rlvr.settings import fields
from rlvr.settings.fields import CODE, OF_ONE_SOURCE, Settings, aliases, build, flag, label, only, plain, several
from rlvr.settings.presets import preset_layer, preset_name
from rlvr.settings.trl import as_settings, spans_the_run
from rlvr.task import sources_of
from rlvr.training.resuming import previous_record
from rlvr.training.start import find_start, implied_settings
from rlvr.types import Json

Given = TypeVar("Given", bound=Options, covariant=True)


@dataclass(frozen=True)
class Job(Generic[Given]):
    """One command, with every setting decided."""

    options: Given
    """The command's options, with those that the config file adds."""
    settings: Settings
    chosen: Json
    """The settings that the user chose, in any layer."""
    preset: str
    run: Run | None
    """None for a model that is measured alone."""
    record: RunRecord | None = None
    """The record of the run that is measured."""
    continued: Run | None = None
    """The run whose settings and problems a training goes on with."""
    ignored: tuple[str, ...] = ()
    """The `defaults` that do not apply, because the measured run was trained with other values."""
    started: float = field(default_factory=time.time)
    """When the command began. A file that was written later may not be the one that it read."""
    choices: dict[str, Choice] = field(default_factory=dict)
    """The settings that --auto chose."""

    @property
    def deadline(self) -> float:
        return self.started + 60 * (self.settings.minutes or math.inf)

    @property
    def evals(self) -> Path:
        return self.run.evals if self.run else WITHOUT_RUN


def resolve(options: O, *, needs_model: bool = True) -> Job[O]:
    """Decide the settings. A command that needs no model uses the default run only if there is one."""
    defaults, file, flags = _layers(options)
    options = _merged(options, defaults, file, flags)
    chosen, run = only(Settings, layered(defaults, file, flags)), options.folder
    if isinstance(options, kinds.TrainOptions | kinds.DoctorOptions):
        return _training_job(options, chosen)
    names_model = "model" in flags | file
    if not options.run and (names_model or not (needs_model or run.exists)):
        return _job_without_run(options, chosen)
    if names_model and not run.exists:
        raise UserError(
            f"There is no run in {run.path}, and --run names only one that has been trained. To measure the model "
            f"alone, leave out --run; the result goes to ./{WITHOUT_RUN}."
        )
    return _job_on_run(options, defaults, file, flags)


def configured(options: O) -> O:
    """The options with those that the config file adds, for a command that needs no settings."""
    return _merged(options, *_layers(options))


def _training_job(options: O, chosen: Json) -> Job[O]:
    run, asked = options.folder, options.given.get("preset", "auto")
    continued = _run_to_continue(options, chosen) if isinstance(options, kinds.TrainOptions) else None
    if continued:
        preset, values = _resumed(continued, run, asked, chosen)
    else:
        preset = preset_name(asked)
        values = layered(preset_layer(preset, chosen), _from_start_adapter(run, chosen), chosen)
    has_steps = "steps" in chosen or (continued and "steps" in continued.read()["chosen"])
    if "minutes" in chosen and not (has_steps or spans_the_run(values.get("trl", {}))):
        values["steps"] = fields.UNLIMITED_STEPS
    return Job(options, _settings(values, chosen), chosen, preset, run, continued=continued)


def _job_without_run(options: O, chosen: Json) -> Job[O]:
    if "step" in options.given:
        raise UserError("--step chooses among a run's adapters, and --model alone names no run. Pass --run too.")
    asked = options.given.get("preset", "auto")
    preset = preset_name(asked)
    own = chosen | {"data": "questions"} if isinstance(options, kinds.AskOptions) else chosen
    start = preset_layer(preset, own)
    if asked == "auto" and own.get("data", "demo") != "demo":
        start["shots"] = 0  # other data may have no train split to take an example from
    return Job(options, _settings(layered(start, chosen), chosen), chosen, preset, None)


def _job_on_run(options: O, defaults: Json, file: Json, flags: Json) -> Job[O]:
    run = options.folder
    record = run.read()
    if "adapter" in file and _is_start_adapter(file["adapter"], record):  # the file also serves training
        del file["adapter"]
    usable = _usable_defaults(defaults, record)
    chosen = only(Settings, layered(usable, file, flags))
    ignored = [name for name in defaults if name not in chosen and plain(defaults[name]) != record["settings"][name]]
    trained_sets = set_names(several(record["settings"]["data"]))
    record = _as_one_set(record, trained_sets, options, chosen)
    settings = _settings(layered(_as_trained(record), chosen), chosen, trained_sets)
    options = _merged(options, usable, file, flags, _adapter_of_step(run, options.given))
    return Job(options, settings, chosen, record["preset"], run, record, ignored=tuple(ignored))


def _settings(values: Json, chosen: Json, trained_sets: Sequence[str] = ()) -> Settings:
    """Where a set is the only data, a table that the user gives for it takes the place of the general settings."""
    settings = build(Settings, values)
    known = [*set_names(settings.data if isinstance(settings.data, Mix) else [settings.data]), *trained_sets]
    if unknown := chosen.get("sets", {}).keys() - {alias for name in known for alias in aliases(name)}:
        raise UserError(f"There are settings for the set {min(unknown)}, but the sets are: {', '.join(known)}.")
    table = {} if isinstance(settings.data, Mix) else fields.table_of(chosen.get("sets", {}), str(settings.data))
    return build(Settings, layered(values, table)) if table else settings


def _as_one_set(record: RunRecord, names: Sequence[str], options: Options, chosen: Json) -> RunRecord:
    """For a command about one set of a run's mix, the record as if the run had only that set's prompt and verifier."""
    asked = options.given.get("set") or label(chosen.get("data", ""))
    name = next((name for name in names if name in aliases(asked) or options.given.get("set") in aliases(name)), "")
    prompts, verifiers = record["prompt"].get("sets", {}), record["verifier"].get("sets", {})
    if not name or isinstance(chosen.get("data"), Mix):
        if "set" in options.given or (prompts and isinstance(options, kinds.SetChoice)):
            raise UserError(f"The run's sets may differ in their prompts. Give --set one of: {', '.join(names)}.")
        return record
    settings = record["settings"] | fields.table_of(record["settings"]["sets"], name)
    prompt, verifier = prompts.get(name, record["prompt"]).copy(), verifiers.get(name, record["verifier"])
    prompt.pop("max_tokens", None)  # the settings hold it now
    data = {**record["data"], "kind": "code"} if verifier["name"] == "code" else record["data"]
    return {**record, "settings": settings, "prompt": prompt, "verifier": verifier, "data": data}


def _adapter_of_step(run: Run, given: Json) -> Json:
    """--step is a short way to name one of the run's adapters as --adapter."""
    if "step" not in given:
        return {}
    if "adapter" in given:
        raise UserError("--step and --adapter each name the adapter to use. Give only one of them.")
    held = run.adapters_by_step()
    if given["step"] not in held:
        steps = f"Give --step one of: {', '.join(map(str, held))}." if held else "It has not saved one yet."
        raise UserError(f"{run.path} holds no adapter of step {given['step']}. {steps}")
    return {} if held[given["step"]] == run.lora else {"adapter": held[given["step"]]}


def layered(*layers: Json) -> Json:
    """Merge the layers. One that names another model, data or reward drops the settings of the earlier one."""
    merged: Json = {}
    for layer in layers:
        changed = {key for key in layer if key in merged and plain(layer[key]) != plain(merged[key])}
        if "max_tokens" in layer:  # so that --max-tokens is the budget of whichever command it is given to
            merged.pop("train_max_tokens", None)
        if "model" in changed:
            merged.pop("revision", None)
        if "data" in changed:
            built_in = all(source in BUILT_IN for source in several(layer["data"]))
            same_columns = all(each in DEMOS for each in (*several(merged["data"]), *several(layer["data"])))
            dropped = OF_ONE_SOURCE | ({"template", "to_problem"} if built_in and not same_columns else set())
            merged = {key: value for key, value in merged.items() if key not in dropped}
        if "verifier" in changed and not is_own(str(layer["verifier"])):
            merged.pop("pass_mark", None)
        if "reward" in changed:
            merged.pop("reward_weight", None)
        tables = {"trl": merged["trl"] | layer["trl"]} if "trl" in merged and "trl" in layer else {}
        if "sets" in merged and "sets" in layer:
            owners = merged["sets"] | layer["sets"]
            tables["sets"] = {name: merged["sets"].get(name, {}) | table for name, table in owners.items()}
        merged |= layer | tables
    return merged


def _layers(options: Options) -> list[Json]:
    """What the user chose in `defaults`, in the config file and in flags."""
    if "preset" in (options.defaults or {}):
        raise UserError("`defaults` cannot name a preset. Pass it as preset= or --preset.")
    defaults = build(Settings, options.defaults or {}, " in the defaults").given
    flags = {key: value for key, value in options.given.items() if key != "defaults"}
    layers = [_portable(as_settings(_respelled(layer, options))) for layer in (defaults, _read_config(options), flags)]
    uses_run = isinstance(options, kinds.MeasureOptions | kinds.ExportOptions)
    if uses_run and not isinstance(options, kinds.CompareOptions):
        file, run = layers[1], Run(Path((layers[1] | flags).get("run", DEFAULT)).expanduser())
        if "model" in file and run.exists and run.read()["settings"]["model"] == file["model"]:
            del file["model"]  # the file also serves training, so it does not ask to measure that model alone
    return layers


def _merged(options: O, *layers: Json) -> O:
    return build(type(options), only(type(options), layered(*layers)))


def _read_config(options: Options) -> Json:
    """The file's settings. Keys that only other commands take are ignored."""
    if (path := options.config) is None:
        return {}
    try:
        file = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read --config {path}: {error}. It should be a UTF-8 TOML file.") from None
    if "limit" in file:
        raise UserError(f"`limit` in {path} could mean either split. Write `train-limit` or `test-limit`.")
    spellings = {"json": "as_json"}
    if isinstance(options, kinds.DoctorOptions):  # which checks what training would do
        spellings["adapter"] = "start_adapter"
    values = {spellings.get(key, key.replace("-", "_")): value for key, value in file.items()}
    where = f" in {path}"
    if consent := sorted(kinds.EvalOptions.named(fields.Role.CONSENT) & values.keys()):
        raise UserError(f"A file cannot permit code to run. Remove `{consent[0]}`{where}, and pass {flag(consent[0])}.")
    # Given to a command that does not take them, these are more likely mistakes for settings of training.
    mistakes = {"step", "rollouts"} - type(options).model_fields.keys()
    fields.check_known(values, every_field() - {"config", "defaults", "same_process", *mistakes}, where)
    if "data" not in values and not isinstance(options, fields.DataSettings):
        values = only(values.keys() - OF_ONE_SOURCE, values)  # they describe the data of another command
    settings, own = (build(kind, only(kind, values), where) for kind in (Settings, type(options)))
    return settings.given | own.given


def _respelled(layer: Json, options: Options) -> Json:
    for other, name in options.synonyms.items():
        if other in layer and layer.get(name, layer[other]) != layer[other]:
            raise UserError(f"{flag(other)} and {flag(name)} are one setting here. Give only one of them.")
    return {options.synonyms.get(key, key): value for key, value in layer.items()}


def _portable(layer: Json) -> Json:
    """The layer with absolute paths, and with rows and functions wrapped so that a run can record them."""
    layer = dict(layer)
    if "model" in layer:
        layer["model"] = _absolute(layer["model"])
    if layer.get("start_adapter"):  # even if it has gone, since the run knows it by this path
        layer["start_adapter"] = str(Path(layer["start_adapter"]).expanduser().resolve())
    if "data" in layer:
        sources = sources_of(layer["data"])
        layer["data"] = Mix(map(_source, sources)) if isinstance(sources, Mix) else _source(sources)
    for name in layer.keys() & {"verifier", "to_problem", "env", "format_reward"}:
        layer[name] = _function(layer[name])
    if "sets" in layer:
        layer["sets"] = {name: _portable(table) for name, table in layer["sets"].items()}
    return layer | {name: tuple(map(_function, layer[name])) for name in ("reward", "tools") if name in layer}


def _source(source: str | RowsInMemory) -> str | RowsInMemory:
    return _absolute(source) if isinstance(source, str) and not (source in BUILT_IN or is_generated(source)) else source


def _function(given: Any) -> Any:
    if callable(given):
        return user_function(given)
    return _absolute(str(given)) if isinstance(given, str | Path) and is_own(given) else given


def _absolute(name: str) -> str:
    for path, suffix in ((name, ""), (name.rpartition(":")[0], name[name.rfind(":") :])):
        if path and os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 (any string may come)
            return f"{Path(path).expanduser().resolve()}{suffix}"
    return name


def _usable_defaults(defaults: Json, record: RunRecord) -> Json:
    """A measured run keeps its model, problems and prompt. It takes only code, and rows in memory, from these."""
    trained = record["settings"]
    names = {name for name in CODE if trained[name]}
    if label(trained["data"]).startswith("<") and plain(defaults.get("data")) == trained["data"]:
        names.add("data")
    return only(names, defaults)


def _is_start_adapter(adapter: Path, record: RunRecord) -> bool:
    path, recorded = adapter.expanduser().resolve(), record.get("start_adapter")
    return bool(recorded) and (str(path) == record["settings"]["start_adapter"] or adapter_digest(path) == recorded)


def _as_trained(record: RunRecord) -> Json:
    """The run's settings, less those that belonged to the machine that it was trained on."""
    here: Json = {"gpu_memory": None, "revision": record["model"]["revision"]}
    if set(record["hardware"]["gpus"]) != {gpu.name for gpu in hardware.gpus()}:
        here |= {"backend": "auto", "dtype": "auto", "tensor_parallel": 1}
    if record["settings"]["pass_mark"] == 1 and "pass_mark" not in record["chosen"]:
        here["pass_mark"] = None  # so that the verifier's scores are still checked against the default
    if isinstance(record["settings"]["data"], list):
        here["data"] = Mix(record["settings"]["data"])
    return record["settings"] | here


def _run_to_continue(options: kinds.TrainOptions, chosen: Json) -> Run | None:
    """The run whose settings and problems this training goes on with. A further seed takes those of the first."""
    run = options.folder
    if run.first_seed != run:
        return run.first_seed
    try:
        record, has_progress = run.read(), previous_record(run) is not None
    except UserError:  # the command says what is wrong with the folder, unless it is to overwrite it
        return None
    if has_progress and not options.overwrite:
        return run
    given = {name: plain(value) for name, value in chosen.items() if name not in FREE}
    is_repeat = given == {name: record["settings"][name] for name in record["chosen"] if name not in FREE}
    if options.overwrite:
        is_repeat &= options.preset in (None, "auto", record["preset"])
        return run if is_repeat and has_progress and not record["finished"] and _has_its_problems(run, record) else None
    return run if not given and options.preset is None else None


def _has_its_problems(run: Run, record: RunRecord) -> bool:
    kept = read_problems(run, record["data"])
    return not (kept and kept.changed_files)


def _resumed(continued: Run, run: Run, asked: str, chosen: Json) -> tuple[str, Json]:
    """The run's own settings take the place of a preset, whatever this machine would choose."""
    record = continued.read()
    preset = record["preset"] if asked == "auto" else asked
    start = _as_trained(record) | {"gpu_memory": record["settings"]["gpu_memory"]}
    if preset != record["preset"]:
        start |= preset_layer(preset, chosen)
    model = str(chosen.get("model", start["model"]))
    if model != record["settings"]["model"] or Path(model).is_absolute():
        start["revision"] = None
    if continued != run and run.path.name.isdecimal():
        start["seed"] = int(run.path.name)
    return preset, start | _from_start_adapter(run, chosen) | chosen


def _from_start_adapter(run: Run, chosen: Json) -> Json:
    """The settings that a starting adapter decides."""
    if not chosen.get("start_adapter"):
        return {}
    return _portable(implied_settings(find_start(chosen["start_adapter"], run), chosen))
