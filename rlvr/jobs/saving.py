"""Saving a command's result, with its name, the command that repeats it, and hashes of all that it depends on."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from rlvr.data import local_files
from rlvr.data.records import as_field
from rlvr.evaluation.arms import Weights
from rlvr.files import digest, file_digest
from rlvr.jobs.problems import on_own_problems
from rlvr.jobs.resolve import Job
from rlvr.model.adapters import adapter_digest
from rlvr.model.source import folder_files, folder_stamp
from rlvr.notices import note
from rlvr.rewards.verifier import RULES, file_part
from rlvr.runs.figures import Basis, EvalRow, LocalModel, SavedResult
from rlvr.runs.provenance import code_identity, code_record, verifier_hash
from rlvr.runs.records import fingerprint
from rlvr.runs.results import last_regraded, open_result, save_result
from rlvr.settings.fields import DataSettings, ModelSettings, Role, Settings, as_words, flag, only, plain, several
from rlvr.task import Task
from rlvr.types import Json, Problem

R = TypeVar("R", bound=Mapping[str, Any])
_SOURCES = "other", "text", "choices", "corpus"
"""The options, besides the data, that name something to read."""


def save(
    job: Job[Any],
    kind: str,
    figures: R,
    rows: Sequence[Mapping[str, Any]],
    weights: Weights | None,
    task: Task | None = None,
) -> R:
    basis = _basis(job, weights, task)
    result: Any = {**figures, **_about(job, kind, weights), "basis": basis}
    if kind == "eval" and (regraded := last_regraded(job.evals, result, cast(Sequence[EvalRow], rows))):
        basis["regraded"] = regraded
    if "revision" in (judge := result.get("judge", {})) and Path(judge["name"]).is_absolute():
        basis["models"][judge["name"]] = _local_model(job, judge["name"], judge["revision"])
    return save_result(job.evals, result, rows)


def saved_before(job: Job[Any], kind: str, inputs: str, weights: Weights) -> SavedResult | None:
    """The result of an earlier command, if it had the same weights, engine and `inputs` hash."""
    about: SavedResult = {**_about(job, kind, weights), "inputs": inputs}
    folder = job.evals / about["name"]
    if job.options.fresh or not (folder / "results.json").exists():
        return None
    result = open_result(folder).result
    if any(result.get(key) != about.get(key) for key in ("model", "adapter", "base_adapter", "backend", "inputs")):
        return None
    note(f"Reusing the scores in {folder}")
    result["basis"] = _basis(job, weights, None)  # a file may have changed in a part that was not scored
    return save_result(job.evals, result, rows=None)


def command_line(command: str, values: Json) -> str:
    return shlex.join(["rlvr", command, *arguments(values)])


def arguments(values: Json) -> list[str]:
    """Options as the flags that would set them."""
    words = []
    for name, value in plain(values).items():
        if value is None or (value is False and name not in Settings.model_fields):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            if name == "sets":
                value = {f"{owner}.{key}": each for owner, table in value.items() for key, each in table.items()}
            for item in as_words(value) if name in ("trl", "sets") else several(value):
                needs_equals_sign = str(item).startswith("-") or item == ""
                words += [f"{flag(name)}={item}"] if needs_equals_sign else [flag(name), str(item)]
    return words


def _about(job: Job[Any], kind: str, weights: Weights | None) -> SavedResult:
    """A result's name, command and weights. Other options give another name, so a quick look replaces nothing."""
    options = job.options
    asked = {key: value for key, value in plain(options.given).items() if key not in options.named(Role.ONCE)}
    # Perplexity and choice have a --data and --shots of their own, which have nothing to do with the run's.
    inherited = Settings if isinstance(options, DataSettings) else ModelSettings
    trained = only(inherited, job.record["settings"]) | {"preset": job.preset} if job.record else {}
    ignored = options.named(Role.MACHINE, Role.CONSENT, Role.CALL)
    differing = {key: value for key, value in asked.items() if key not in ignored and trained.get(key) != value}
    if weights and job.record and weights.model.revision != job.record["model"]["revision"]:
        differing["revision"] = weights.model.revision
    sources = several(differing.get("data", ""))
    data = "-".join("rows" if each.startswith("<") else Path(each).name.partition(".")[0] for each in sources[:3])
    name = re.sub(r"[^\w-]", "_", "-".join(filter(None, [kind, data, digest(differing)[:6] if differing else ""])))
    about: SavedResult = {"kind": kind, "name": name, "command": command_line(kind, asked), "options": differing}
    if weights is None:
        return about
    if weights.start:
        about["base_adapter"] = weights.start.digest
    adapter = weights.adapter.digest if weights.adapter else None
    return {**about, "model": weights.model.record, "adapter": adapter, "backend": weights.backend}


def _basis(job: Job[Any], weights: Weights | None, task: Task | None) -> Basis:
    """All that a result depends on. `runs/results.py` checks it later."""
    basis: Basis = {"parts": {}, "files": {}, "adapters": {}, "models": {}, "rules": RULES}
    for path in _files_read(job, task):
        found = file_digest(path)
        basis["files"][str(path)] = "" if _written_meanwhile(job, path) else found
    given = job.options.given.get("adapter")
    if weights:
        adapter, start = (each.digest if each else "" for each in (weights.adapter, weights.start))
        basis["parts"] |= {"model": weights.model.revision, "adapter": adapter, "start": start}
        if weights.model.is_local:
            basis["models"][weights.model.name] = _local_model(job, weights.model.name, weights.model.revision)
    elif task:  # an audit that met a dead adapter
        basis["parts"]["adapter"] = adapter_digest((given or job.options.folder.adapter).expanduser()) or ""
    if given and "adapter" in basis["parts"]:
        basis["adapters"][str(given.expanduser().resolve())] = basis["parts"]["adapter"]
    if task:
        test = task.splits.test  # all of it, so that results with different limits can be compared
        basis["verifier"] = task.verifier.name
        basis["parts"] |= {
            "problems": fingerprint(test)["hash"],
            "rows": digest([digest(as_field(problem.row)) for problem in test]),
            "prompt": digest(task.prompter.prompt),
            "verifier": verifier_hash(code_record(task.verifier), dict(job.settings)),
            "world": digest([code_identity(code_record(each)) for each in _environment_functions(task)]),
        }
    return basis


def _local_model(job: Job[Any], folder: str, revision: str) -> LocalModel:
    touched = any(_written_meanwhile(job, path) for path in folder_files(Path(folder)))
    return {"revision": revision, "stamp": "" if touched else folder_stamp(Path(folder))}


def _written_meanwhile(job: Job[Any], path: Path) -> bool:
    """The command may have read either version of such a file. It gets an empty hash, and so counts as changed."""
    return path.stat().st_ctime > job.started


def _environment_functions(task: Task) -> Sequence[Any]:
    return task.environment.functions if task.environment else ()


def _files_read(job: Job[Any], task: Task | None) -> Iterator[Path]:
    """The local data and code that a result depends on. The problems that a run keeps never change."""
    code, problems = [], None
    if task:
        code = [each.name for each in (task.verifier, *task.verifier.parts.values(), *_environment_functions(task))]
        problems = task.splits.test if job.run else task.splits.problems
    if not isinstance(job.options, DataSettings):
        yield from _data_files(job, job.options.data, problems)
    elif not on_own_problems(job):
        yield from _data_files(job, job.settings.data, problems)
        code.insert(0, plain(job.settings.to_problem or ""))
    for name in _SOURCES:
        yield from _data_files(job, job.options.given.get(name, ()), None)
    yield from filter(Path.is_file, (Path(file_part(name)) for name in code))


def _data_files(job: Job[Any], sources: Any, problems: Sequence[Problem] | None) -> Iterator[Path]:
    """The files of these sources, without rlvr's own output, which may lie in a folder of data."""
    output = (job.run.path if job.run else job.evals).resolve()
    for source in several(sources):
        found = local_files(source, problems)
        yield from (file for file in found if file == Path(str(source)) or not file.is_relative_to(output))
