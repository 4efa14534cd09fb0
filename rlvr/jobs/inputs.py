"""Opening what a command measures: the task and the weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rlvr import hardware
from rlvr.data import load_test
from rlvr.data.selection import has_column, spread
from rlvr.environments import Environment
from rlvr.evaluation.arms import Budget, Cached, Paced, Probed, Weights
from rlvr.files import read_json
from rlvr.jobs import problems
from rlvr.jobs.options import EvalOptions, MeasureOptions
from rlvr.jobs.problems import RESTORE, check_trusted, kept_by, on_own_problems, read_source, seen_among
from rlvr.jobs.resolve import Job
from rlvr.model import Adapter, Model, evaluation_backend, open_adapter, open_engine, open_model
from rlvr.model.adapters import DeadAdapter, adapter_digest
from rlvr.notices import UserError, note, warn
from rlvr.prompt import Prompter
from rlvr.rewards import Verifier
from rlvr.rewards.checks import PROBED
from rlvr.runs.folder import Run
from rlvr.runs.ownership import PROMPT_FILE, is_export
from rlvr.runs.provenance import code_record, differences
from rlvr.runs.records import Prompt, RunRecord, has_finished, validated
from rlvr.settings.fields import Role, Settings, flag, only, plain, several
from rlvr.task import Task, layout_of, open_environment, open_verifier, prompt_for, sources_of, try_out
from rlvr.types import Json, Splits


def open_task(job: Job[EvalOptions], prompter: Prompter | None = None) -> Task:
    """The problems, verifier and prompt of the job. The quick checks come first."""
    splits, verifier, environment = open_grading(job)
    seen, tools = seen_in_training(job, splits), environment.schemas if environment else []
    prompter = prompter or open_prompter(job, open_base(job), splits, verifier, tools)
    return Task(splits, prompter, verifier, (), environment, seen, cluster_column_of(job, splits))


def open_grading(job: Job[EvalOptions], splits: Splits | None = None) -> tuple[Splits, Verifier, Environment | None]:
    """The parts of a task that need no model."""
    check_trusted(job, job.settings, ("verifier", "tools", "env"))
    splits, environment = splits or open_splits(job), open_environment(job.settings, job.options.consent)
    verifier = open_verifier(job.settings, splits, job.options.consent)
    _warn_of_changed_code(job, verifier, environment)
    # A sound verifier may pass anything on a few problems.
    tried = splits.test[: job.options.limit and max(job.options.limit, PROBED)]
    try_out(verifier, environment, tried, training=False)
    return splits, verifier, environment


def open_own_tools(job: Job[EvalOptions], env: Any) -> Environment | None:
    """The tools of one arm in a comparison. All arms share the `env`, since it makes the problems."""
    check_trusted(job, job.settings, ["tools"])
    return open_environment(job.settings.model_copy(update={"env": env}), job.options.consent)


def open_splits(job: Job[Any], *, graded: bool = True) -> Splits:
    """The job's problems, with those that it measures as the test split."""
    if not on_validation(job):
        return _with_test_split(job, graded)
    if on_own_problems(job):
        splits = _with_test_split(job, graded)
    else:
        check_trusted(job, job.settings, problems.READERS)
        splits = read_source(job.settings).splits
    if not splits.validation:
        raise UserError(f"{job.settings.data} has no validation split here. Leave out --split.")
    return replace(splits, validation=(), test=splits.validation)


def on_validation(job: Job[Any]) -> bool:
    return job.options.given.get("split") == "validation"


def seen_by(job: Job[Any], trained: Splits, tested: Splits) -> frozenset[str]:
    """The ids of the tested problems that training saw. Validation counts as seen unless it is what is measured."""
    return seen_among(tested.test, replace(trained, validation=()) if on_validation(job) else trained)


def _with_test_split(job: Job[Any], graded: bool) -> Splits:
    """A run's own problems, unless the user names others. Only those that are `graded` need their whole rows."""
    settings, record = job.settings, job.record
    kept = kept_by(job.run, job) if job.run and record else None
    if kept and record and problems.names_own_data(job, record, kept):
        return (problems.with_whole_rows(kept, job, record) if graded else kept).splits
    trained = several(record["settings"]["data"]) if record else ()
    if not (kept and kept.as_read.train) and (own := set(trained) & set(several(plain(settings.data)))):
        raise UserError(
            f"{job.options.folder.path} holds no problems, and {own.pop()} no longer gives those that it was "
            f"trained on. Splitting it again would put training problems in the test set. {RESTORE}, or "
            "pass problems that the run has not seen as --data."
        )
    check_trusted(job, settings, problems.READERS)
    splits = load_test(sources_of(settings.data), layout_of(settings), trained)
    return splits if record or splits.train or not graded else _with_examples(splits, settings)


def _with_examples(splits: Splits, settings: Settings) -> Splits:
    """With no train split, worked examples come from the test problems, and are then not tested."""
    if not 0 < settings.shots < len(splits.test) or splits.kind == "code":
        return splits
    order = spread(splits.test, settings.shots) if settings.shots_from == "across" else splits.test
    examples = tuple(order[: settings.shots])
    shown = {problem.wording for problem in examples}
    note(f"{settings.data} has no train split, so {settings.shots} of its problems are worked examples and not tested.")
    return replace(splits, train=examples, test=tuple(each for each in splits.test if each.wording not in shown))


def training_splits(job: Job[Any], tested: Splits) -> Splits | None:
    """The problems that the weights were trained on. Without a run, the data's own train split is assumed."""
    adapter = job.options.given.get("adapter")
    run = (Run.holding(Path(adapter)) if adapter else None) or job.run
    kept = kept_by(run, job) if run else None
    splits = kept.splits if kept else None if run else tested
    return splits if splits and splits.train else None


def seen_in_training(job: Job[Any], tested: Splits) -> frozenset[str] | None:
    """The ids of the test problems that must stay out of a lift. None where nothing shows what training saw."""
    adapter = job.options.given.get("adapter")
    if not (job.run or adapter):
        return None
    holder = Run.holding(Path(adapter)) if adapter else None
    if job.run and on_own_problems(job) and holder in (None, Run(job.run.path.resolve())):
        return kept.seen if (kept := kept_by(job.run, job)) else None
    trained = training_splits(job, tested)
    is_known = trained and (job.run or len(trained.train) > job.settings.shots)  # and not only worked examples
    return seen_by(job, trained, tested) if trained and is_known else None


def cluster_column_of(job: Job[Any], splits: Splits) -> str | None:
    """The run's column also groups other data, if that has it."""
    column = job.settings.cluster_column
    if column and "cluster_column" not in job.chosen and not has_column(splits.test, column):
        note(f'These problems have no column "{column}", so the run\'s --cluster-column does not apply to them.')
        return None
    return column


def open_base(job: Job[Any]) -> Model:
    model = open_model(job.settings)
    if job.record is None:
        return model
    changes = differences(job.record, {**job.record, "model": model.record})
    if "model" in changes and job.chosen.keys().isdisjoint({"model", "revision"}):
        raise UserError(
            f"{model.name} no longer holds the weights that the run was trained on. Pass those as --model. To use "
            f"the adapter on the present ones, which makes another result, pass --run {job.options.folder.path} "
            f"--model {model.name}."
        )
    if "model" in changes:
        note(f"The run was trained on other weights than those of {model.name}. Both arms use these.")
    elif "dtype" in changes:
        note(f"The run was trained in {job.record['model']['dtype']}. Both arms use {model.dtype}.")
    return model


def open_prompter(
    job: Job[Any],
    model: Model,
    tested: Splits | None = None,
    verifier: Verifier | None = None,
    tools: list[Json] | None = None,
) -> Prompter:
    """The very prompt of the run or the export, unless the user asks for another. The tools default to the run's."""
    record, settings = job.record, job.settings
    offered = record["prompt"].get("tools", []) if record else []
    tools = offered if tools is None else tools
    recorded, is_own_model = None, record and model.revision == record["model"]["revision"]
    if (
        record
        and all(record["settings"][name] == getattr(settings, name) for name in Settings.named(Role.PROMPT))
        and tools == offered
        and is_own_model
        and (tested is None or tested.kind == record["data"]["kind"])
    ):
        recorded = record["prompt"].copy()
        if plain(settings.sets) != record["settings"]["sets"]:
            recorded.pop("sets", None)
        if not (tested and tested.problems and tested.problems[0].origin.source):
            return Prompter(model, recorded)
    exported = model.folder / PROMPT_FILE
    may_use_it = isinstance(job.options, MeasureOptions) and job.chosen.keys().isdisjoint(Settings.named(Role.PROMPT))
    if may_use_it and is_export(model.folder) and not is_own_model:
        prompt = validated(Prompt, read_json(exported), exported, "Export the model again.")
        if prompt.get("tools", []) != tools:
            raise UserError(f"The prompt in {exported} offers other tools than --tools. Pass those of its training.")
        return Prompter(model, prompt)
    tested = tested or open_splits(job, graded=False)
    trained = training_splits(job, tested) if settings.shots and tested.kind != "code" else None
    examples = trained.train if trained else ()
    return Prompter(model, prompt_for(model, settings, tested, examples, verifier, tools, recorded))


def open_tuned(job: Job[Any], model: Model) -> Adapter | None:
    if path := job.options.given.get("adapter"):
        return open_adapter(Path(path), model)
    if not (job.run and job.record):
        return None
    run = job.run
    if not run.adapter.exists():
        raise UserError(f"{run.path} has no adapter and no checkpoint yet. Repeat the training command.")
    if not has_finished(job.record):
        step = f", from step {done['adapter_step']}," if (done := job.record["finished"]) else ""
        warn(f"Training has not finished, so {run.adapter}{step} is measured. Repeat its command to resume it.")
    return open_adapter(run.adapter, model)


def open_warm_start(job: Job[Any], model: Model) -> Adapter | None:
    """The adapter that the run's GRPO began from, if that came from a warm start and the run itself is measured."""
    if not (job.run and job.record and "warm_start" in job.record) or job.options.given.get("adapter"):
        return None
    if adapter_digest(job.run.warm_start.lora) != job.record["warm_start"]:
        warn(f"{job.run.warm_start.lora} no longer holds the warm start's adapter, so that stage is not measured.")
        return None
    return open_adapter(job.run.warm_start.lora, model)


def open_run_start(job: Job[Any], model: Model) -> Adapter | None:
    """The run's own copy of the adapter that it began from."""
    if not (job.run and job.record and (recorded := job.record.get("start_adapter"))):
        return None
    start = open_adapter(job.run.start, model, may_be_blank=True) if adapter_digest(job.run.start) == recorded else None
    if start is None or start.digest != recorded:  # a trainer may have replaced it in between
        raise UserError(
            f"{job.run.start} no longer holds the adapter that this run started from, which is its base arm. "
            f"Copy it there again from {job.record['settings']['start_adapter']}."
        )
    return start


def open_weights(job: Job[Any], model: Model, adapter: Adapter | None, budget: Budget | None = None) -> Weights:
    """The engine starts only when something has to be computed."""
    backend, start = evaluation_backend(job.settings), open_run_start(job, model)
    if adapter and start and adapter.digest == start.digest:  # saved completions would bypass the probe
        raise DeadAdapter(adapter.path, "it is the run's starting adapter, which is the base arm")
    note(f"Back end: {backend}, on {hardware.describe()}.")
    if start:
        note(f"The base arm is the starting adapter, in {start.path}.")
    bare = open_engine(model, job.settings, adapter or start)
    engine = Probed(Paced(bare, budget) if budget else bare, model, start, adapter)
    identity = {key: value for key, value in model.record.items() if key != "name"} | {"backend": backend}
    saved = job.run.first_seed.completions if job.run else job.evals / ".completions.jsonl"
    fresh = job.options.given.get("fresh", False)
    return Weights(model, adapter, backend, engine, Cached(engine, saved, identity, fresh), start)


def warn_of_ignored_defaults(job: Job[Any]) -> None:
    if job.ignored:
        warn(
            f"Your change to {', '.join(name.upper() for name in job.ignored)} does not apply: "
            f"{job.options.folder.path} was trained with a different {', '.join(map(flag, job.ignored))}, and is used "
            "as it was trained. To apply the change, train again with --overwrite or another --run."
        )


def _warn_of_changed_code(job: Job[Any], verifier: Verifier, environment: Environment | None) -> None:
    """Both arms get the present code, so the lift is fair, but the task differs from the one that was trained."""
    if job.record is None:
        return
    now: RunRecord = {**job.record, "settings": plain(dict(job.settings)), "verifier": code_record(verifier)}
    now["world"] = list(map(code_record, environment.functions if environment else ()))
    follows_data = job.settings.verifier == job.record["settings"]["verifier"] == "auto" and not on_own_problems(job)
    watched = {"tools", "env"} if follows_data else {"verifier", "tools", "env"}
    if changes := only(watched, differences(job.record, now)):
        warn(f"Since the run was trained, {'; '.join(changes.values())}. Both arms are measured as it is now.")
