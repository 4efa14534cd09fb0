"""Which problems a command works on: those that a run has kept, or else those that a source gives."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlvr.data import load_test, local_files
from rlvr.data.overlap import leaked_problems, leaking_ids
from rlvr.data.records import strings_in
from rlvr.files import digest, file_digest, read_rows
from rlvr.jobs.resolve import Job
from rlvr.notices import UserError, note, stderr
from rlvr.rewards.custom import user_function
from rlvr.rewards.custom.binding import parameters_of
from rlvr.rewards.verifier import file_part
from rlvr.rewards.verifiers import is_own
from rlvr.runs import ownership
from rlvr.runs.folder import Run
from rlvr.runs.problems import SPLITS, KeptProblems, as_json, read_problems, write_problems
from rlvr.runs.records import RunRecord, fingerprint
from rlvr.settings.fields import DataSettings, Settings, build, flag, label, plain, several
from rlvr.task import layout_of, sources_of, splits_of
from rlvr.types import Origin, Problem, Splits

RESTORE = "Restore that data or pass the flags that it now needs, such as --encoding"
READERS = "to_problem", "env"
"""The code that runs as the data is read."""
READING = {*DataSettings.model_fields, *READERS, "validation_size"} - {"cluster_column"}
"""The settings that decide the problems."""


def read_source(settings: Settings) -> KeptProblems:
    """A new run's problems. The test split stays whole, and the other splits lose the problems that overlap it."""
    splits = splits_of(settings)
    kept = KeptProblems(splits, leaking_ids(splits), files=_file_hashes(settings, splits))
    if not kept.splits.train:
        raise UserError(
            f"Every training problem of {settings.data} overlaps a test problem, so none is left to train on. "
            "`rlvr contamination` shows them. Give the test split problems of its own."
        )
    if kept.left_out:
        note(
            f"Leaving out {len(splits.problems) - len(kept.splits.problems):,} training and validation problem(s) "
            "that overlap a test problem. `rlvr contamination` shows the overlap."
        )
    return kept


def to_train_on(job: Job[Any], run: Run | None) -> KeptProblems:
    """A new run reads its source. A resumed `run` uses the problems it kept, unless the user names a changed source."""
    if run is None:
        return read_source(job.settings)
    record = run.read()
    kept = kept_by(run, job)
    if kept is None or not kept.as_read.train:
        raise UserError(
            f"{run.path} cannot be trained further, since it holds no training problems and "
            f"{label(record['settings']['data'])} no longer gives those that it was trained on. {RESTORE}, "
            f"or start a new run from this one's weights with --adapter {run.lora}."
        )
    unchanged = kept.files and not kept.changed_files
    if (READING - {"env"}).isdisjoint(job.chosen) or (unchanged and not _changed_reading(job, record)):
        return with_whole_rows(kept, job, record)
    check_trusted(job, job.settings, READERS)
    splits = splits_of(job.settings, trained=True)  # Resuming refuses these later, if they differ from the run's.
    return replace(kept, as_read=splits, files=_file_hashes(job.settings, splits), exact_rows=True)


def kept_by(run: Run, job: Job[Any]) -> KeptProblems | None:
    """A run of an earlier format, or one whose file is damaged, first has its problems recovered and saved."""
    record = run.read()
    kept = read_problems(run, record["data"])
    if kept and kept.as_read.train:
        return kept
    recovered = _from_source(job, record) or (None if kept else _from_samples(run, record))
    if recovered and ownership.reads_as_ours(run.problems):
        with suppress(OSError):  # a folder that may only be read is recovered each time
            write_problems(run, recovered)
            run.keep_spare_record()
    return recovered or kept


def on_own_problems(job: Job[Any]) -> bool:
    """Whether the command measures a run on the problems that it kept."""
    run = job.run
    return bool(run and job.record and names_own_data(job, job.record, read_problems(run, job.record["data"])))


def names_own_data(job: Job[Any], record: RunRecord, kept: KeptProblems | None) -> bool:
    """Whether the command names the run's own source, by its name or by its contents, and reads it in the same way."""
    changed = _changed_reading(job, record)
    if changed == {"data"} and kept and kept.files:
        files = [file for source in several(job.settings.data) for file in local_files(source)]
        files = [file for file in files if file.suffix in {Path(name).suffix for name in kept.files}]
        return set(map(file_digest, files + _reader_files(job.settings))) == set(kept.files.values())
    return not changed


def with_whole_rows(kept: KeptProblems, job: Job[Any], record: RunRecord) -> KeptProblems:
    """Where the run could not keep the rows exactly and the user's code reads them, they come from the source."""
    source = label(record["settings"]["data"])
    if changed := kept.changed_files:
        note(
            f"{changed[0]} has changed since the run was trained, and the run goes on with the problems that it "
            "kept. To measure it on the present ones, pass a copy of the data under another name as --data."
        )
    # Some of reasoning-gym's scorers evaluate a row's text, so its rows are drawn again, and never read from a run.
    is_generated = any(problem.origin.generator for problem in kept.as_read.problems)
    if not is_generated and (kept.exact_rows or not _reads_rows(job, kept)):
        return kept
    check_trusted(job, job.settings, READERS)
    rows: dict[str, list[Problem]] = {}
    for problem in load_test(sources_of(job.settings.data), layout_of(job.settings)).problems:
        rows.setdefault(problem.id, []).append(problem)

    def joined(problem: Problem) -> Problem:
        found = rows.get(problem.id, [])
        alike = [each for each in found if not problem.row or as_json(each.row) == as_json(problem.row)]
        if len({digest(as_json(each.row)) for each in alike}) != 1:
            raise UserError(
                f"Your code reads the rows, which the run could not keep, and {source} no longer has one row for "
                f"{problem.question[:60]!r}. Restore that data, or pass other problems as --data."
            )
        return alike[0]

    splits = {name: tuple(map(joined, getattr(kept.as_read, name))) for name in SPLITS}
    return replace(kept, as_read=Splits(**splits, kind=kept.as_read.kind), exact_rows=True)


def seen_among(problems: Sequence[Problem], trained: Splits) -> frozenset[str]:
    """The ids of the problems that overlap a training or validation problem, or are another wording of its row."""
    rows = {digest(as_json(each.row)) for each in (*trained.train, *trained.validation) if each.row}
    alike = [problems[hit.index] for hit in leaked_problems(problems, trained)]
    return frozenset(each.id for each in (*alike, *(each for each in problems if digest(as_json(each.row)) in rows)))


def check_trusted(job: Job[Any], settings: Settings, names: Collection[str]) -> None:
    """A run folder may come from anyone, so the code that it names runs only if the user names it too, or agrees."""
    names = [*names, "sets"] if "verifier" in names else names
    chosen = set(strings_in(plain(job.chosen)))
    for name in () if job.options.given.get("trust_run") else names:
        given = strings_in(plain(getattr(settings, name)))
        if files := [each for each in given if (".py:" in each or each.endswith(".py")) and each not in chosen]:
            raise UserError(
                f"This run names Python code as its {name}: {files[0]}. Read that file, then pass --trust-run to "
                f"execute it, or name it yourself with {flag(name)}."
            )


def _changed_reading(job: Job[Any], record: RunRecord) -> set[str]:
    # A source that needed no --encoding is Unicode. The flag is then meant for another file, such as a corpus.
    names = READING if record["settings"]["encoding"] else READING - {"encoding"}
    return {name for name in names & job.chosen.keys() if plain(job.chosen[name]) != record["settings"][name]}


def _from_source(job: Job[Any], record: RunRecord) -> KeptProblems | None:
    """The problems read from the source again, but only if all three splits have the hashes that the run recorded."""
    trained = record["settings"]
    passed_again = {name: now for name, now in job.settings if plain(now) == trained[name]}  # these may be objects
    readings = [build(Settings, trained | passed_again)]
    if changed := _changed_reading(job, record):  # Then try this command's flags, such as --encoding.
        readings.append(readings[0].model_copy(update={name: getattr(job.settings, name) for name in changed}))
    for settings in readings:
        check_trusted(job, settings, READERS)
        with suppress(UserError), stderr.capture():
            splits = splits_of(settings, trained=True)
            if all(fingerprint(getattr(splits, name)) == dict(record["data"])[name] for name in SPLITS):
                files = _file_hashes(settings, splits)
                if "left_out" in record["data"]:
                    return KeptProblems(splits, leaking_ids(splits), files=files)
                return KeptProblems(splits, seen=seen_among(splits.test, splits), files=files)
    return None


def _from_samples(run: Run, record: RunRecord) -> KeptProblems | None:
    """The test set alone, from a saved evaluation whose ids give the recorded hash."""
    for path in sorted(run.evals.glob("eval*/samples.jsonl")):
        with suppress(UserError, KeyError):
            rows = read_rows(path)
            test = tuple(
                Problem(
                    row["question"],
                    row["gold"],
                    history=tuple(row.get("history", ())),
                    origin=Origin(f"{path}, line {number}", source=row.get("source", "")),
                )
                for number, row in enumerate(rows, 1)
            )
            if fingerprint(test) == record["data"]["test"]:
                seen = None if rows[0]["flagged"] is None else frozenset(row["id"] for row in rows if row["flagged"])
                return KeptProblems(Splits((), (), test, record["data"]["kind"]), seen=seen, exact_rows=False)
    return None


def _reads_rows(job: Job[Any], kept: KeptProblems) -> bool:
    settings, trains = job.settings, job.record is None
    if settings.env or (settings.reward and trains):
        return True
    if settings.cluster_column and not kept.as_read.test[0].row:
        return True
    own = filter(is_own, [settings.verifier, *(table.get("verifier") for table in settings.sets.values())])
    names = {parameter.name for given in own for parameter in parameters_of(user_function(given).function)}
    return not names <= {"completion", "gold", "cut_off"}


def _file_hashes(settings: Settings, splits: Splits) -> dict[str, str]:
    """The hashes of the source's files and of the code that reads them, if every source is on this disk."""
    files = [local_files(source, splits.problems) for source in several(settings.data)]
    every = [*(file for each in files for file in each), *_reader_files(settings)] if all(files) else []
    return {str(file): file_digest(file) for file in every}


def _reader_files(settings: Settings) -> list[Path]:
    files = (Path(file_part(str(getattr(settings, name)))) for name in READERS)
    return [file for file in files if file.is_file()]
