"""What the arms of `rlvr compare` name, and decoding those that are models.

Every arm is checked before any weights load, and then one model is loaded at a time.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rlvr.commands.evaluate import larger_budgets
from rlvr.data import RowsInMemory
from rlvr.data.tables import is_hub_id
from rlvr.files import digest
from rlvr.jobs.inputs import open_base, open_own_tools, open_prompter, open_run_start, open_tuned, open_weights
from rlvr.jobs.options import CompareOptions, EvalOptions
from rlvr.jobs.resolve import Job, resolve
from rlvr.model import evaluation_backend, open_model
from rlvr.model.adapters import CONFIG, base_model_of
from rlvr.notices import UserError, note
from rlvr.rewards import Verifier
from rlvr.rollout import Arm, rollout
from rlvr.runs.folder import Run
from rlvr.runs.provenance import code_record, differences
from rlvr.settings.fields import ModelSettings, Role, Settings, build, flag, label, only, plain
from rlvr.task import source_of
from rlvr.types import Json, Problem, Rollout, Splits

Kind = Literal["run", "base", "checkpoint", "adapter", "model", "file", "endpoint"]
FILE_SETTINGS = {"completion_column", "question_column", "answer_column", "id_column"}
MODEL_SETTINGS = {*ModelSettings.model_fields, *Settings.named(Role.PROMPT), "max_tokens", "tools", "max_turns"}
"""What --for-arm may set. Other settings decide the problems and the verdicts, which all arms share."""
QUESTION_SETTINGS = ("template", "to_problem", "question_column")
"""The settings that word the questions. All arms share them."""
_NOT_SHARED = "run", "adapter", "model", "revision", "config"
_ARMS = "An arm is a run, RUN:base, a checkpoint, an adapter, a model, an endpoint's address or a file of completions."


@dataclass(frozen=True)
class NamedArm:
    name: str
    kind: Kind
    source: str | RowsInMemory
    run: Run | None
    """The run that it is, or lies in."""
    own: Json
    """Its own settings, from --for-arm. A file always has a `completion_column` and an `id_column`."""

    @property
    def about(self) -> Json:
        return {"name": self.name, "kind": self.kind, "source": str(self.source)}


@dataclass(frozen=True)
class Comparison:
    """What all arms share. The `job` is the one that decides the problems and the verifier."""

    options: CompareOptions
    arms: Sequence[NamedArm]
    job: Job[EvalOptions]
    splits: Splits
    verifier: Verifier


@dataclass(frozen=True)
class ModelArm:
    named: NamedArm
    job: Job[EvalOptions]
    arm: Arm

    def about(self, first: Problem) -> Json:
        prompter, adapter, prompt = self.arm.prompter, self.arm.adapter, self.arm.prompter.prompt
        about: Json = {
            **self.named.about,
            "model": prompter.model.record,
            "adapter": adapter.digest if adapter else None,
            "backend": evaluation_backend(self.job.settings),
            "prompt": {
                "digest": digest([prompter.text(Problem("?")), prompt["stops"]]),
                "style": prompt["style"],
                "format": prompt["format"],
                "examples": sum(turn["role"] == "assistant" for turn in prompt["preamble"]),
                "tools": [tool["function"]["name"] for tool in prompt.get("tools", [])],
                "first": prompter.text(first),
            },
            "max_tokens": self.job.settings.max_tokens,
        }
        return {**about, "max_turns": self.arm.environment.max_turns} if self.arm.environment else about

    def cautions(self, shared: Comparison) -> Iterator[str]:
        """How the comparison differs from the training of this arm."""
        name, trained, settings = self.named.name, self.job.record, plain(dict(shared.job.settings))
        if not (self.named.run and trained) or self.named.kind == "base":
            return
        if (data := trained["settings"]["data"]) != settings["data"]:
            yield f"{name} was trained on {label(data)}, and is tested on {label(settings['data'])}."
        changes = differences(trained, {**trained, "settings": settings, "verifier": code_record(shared.verifier)})
        if trained["settings"]["to_problem"] != settings["to_problem"]:  # a record has no hash of it
            changes["to_problem"] = "--to-problem differs"
        if phrases := only({"verifier", *QUESTION_SETTINGS}, changes).values():
            yield f"{name} is not tested as it was trained: {'; '.join(phrases)}."


def named_arms(options: CompareOptions) -> list[NamedArm]:
    if len(options.arms) < 2:
        raise UserError(f"Name two arms or more, as in `rlvr compare A B`. {_ARMS}")
    settings: dict[int, Json] = {number: {} for number in range(1, len(options.arms) + 1)}
    for key, value in options.for_arm.items():
        number, _, name = key.partition(".")
        if int(number) not in settings:
            raise UserError(f"--for-arm {key} names no arm. They count from 1 to {len(settings)}.")
        settings[int(number)][name] = value
    arms = [_named(options, number, own) for number, own in settings.items()]
    names = [arm.name for arm in arms]
    numbered = enumerate(arms, 1)
    return [replace(arm, name=f"{arm.name} #{at}") if names.count(arm.name) > 1 else arm for at, arm in numbered]


def task_job(options: CompareOptions, arms: Sequence[NamedArm], own: Json | None = None) -> Job[EvalOptions]:
    """The job that `rlvr eval` would make for the first of the `arms` that has a run, or else for a model alone."""
    shared = {key: value for key, value in only(EvalOptions, options.given).items() if key not in _NOT_SHARED}
    run = next((arm.run for arm in arms if arm.run), None)
    return resolve(build(EvalOptions, shared | ({"run": run.path} if run else {"model": ""}) | (own or {})))


def open_arm(named: NamedArm, shared: Comparison, problems: Sequence[Problem]) -> ModelArm:
    """Check the arm and prepare its prompt. No weights load here."""
    job = _arm_job(shared.options, named, shared.arms)
    if not problems[0].question:
        raise UserError(f"{problems[0].origin.where} has no question to ask {named.name}. Pass the problems as --data.")
    environment = open_own_tools(job, shared.job.settings.env)
    of_run = named.run and named.kind != "model"
    model = open_base(job) if of_run else open_model(job.settings)
    splits = shared.splits if job.run == shared.job.run else None
    prompter = open_prompter(job, model, splits, shared.verifier, environment.schemas if environment else [])
    prompter.ids(problems, job.settings.max_tokens)
    job = job if of_run else replace(job, run=None)  # it borrows a run's prompt, but not its adapters or its folder
    start = open_run_start(job, model)
    adapter = start if named.kind == "base" else open_tuned(job, model)
    return ModelArm(named, job, Arm(prompter, adapter, environment))


def growing_budgets(arms: list[ModelArm], problems: Sequence[Problem]) -> Iterator[list[ModelArm]]:
    """The arms as they are, and then under ever larger token budgets, unless the user set any of those."""
    yield arms
    for budgets in zip(*(larger_budgets(each.job, each.arm.prompter, problems) for each in arms), strict=False):
        note("Most of a lift is in replies that were cut off, so the arms now get twice the tokens.")
        yield [
            replace(each, job=replace(each.job, settings=each.job.settings.model_copy(update={"max_tokens": tokens})))
            for each, tokens in zip(arms, budgets, strict=True)
        ]


def decode(arms: Sequence[ModelArm], problems: Sequence[Problem]) -> dict[str, list[Rollout]]:
    """Arms on one model go together, so that it loads once. The largest rank goes first, so vLLM need not restart."""
    models = [each.arm.prompter.model for each in arms]

    def order(each: ModelArm) -> tuple[int, int]:
        return models.index(each.arm.prompter.model), -each.arm.adapter.rank if each.arm.adapter else 0

    done = {}
    for number, each in enumerate(sorted(arms, key=order), 1):
        note(f"Decoding {each.named.name} ({number} of {len(arms)})")
        prompter, tuned = each.arm.prompter, None if each.named.kind == "base" else each.arm.adapter
        # Each engine is opened only in its turn, because opening another model's engine closes it.
        engine = open_weights(each.job, prompter.model, tuned).cached
        done[each.named.name] = rollout(engine, each.arm, problems, prompter.decoding(each.job.settings.max_tokens))
    return done


def _arm_job(options: CompareOptions, arm: NamedArm, arms: Sequence[NamedArm]) -> Job[EvalOptions]:
    """An arm with no run gets the first run's prompt, so that by default only the weights differ."""
    weights: Json = {}
    if arm.kind == "model":
        weights = {"model": arm.source}
    elif arm.kind in ("adapter", "checkpoint"):
        weights = {"adapter": arm.source, **only({"model", "revision"}, options.given)}
        if not (arm.run or "model" in weights | arm.own):
            weights = base_model_of(Path(str(arm.source)).expanduser()) | weights
    return task_job(options, [arm, *arms], weights | arm.own)


def _named(options: CompareOptions, number: int, own: Json) -> NamedArm:
    source = source_of(options.arms[number - 1])
    kind, run = ("file", None) if isinstance(source, RowsInMemory) else _kind_of(source)
    name = str(own.pop("name", "") or (f"arm {number}" if isinstance(source, RowsInMemory) else source))
    allowed = {"file": FILE_SETTINGS, "model": MODEL_SETTINGS - {"model"}}.get(kind, MODEL_SETTINGS)
    if kind != "endpoint" and (refused := sorted(own.keys() - allowed)):
        choices = ", ".join(flag(each).removeprefix("--") for each in sorted({"name", *allowed}))
        raise UserError(f"--for-arm cannot set {refused[0]} for the {kind} {name}. It can set: {choices}.")
    if kind == "file":
        columns = {key: str(value) for key, value in own.items()}  # a column may be named 0
        own = {"completion_column": options.completion_column, "id_column": options.id_column} | columns
    return NamedArm(name, kind, source, run, own)


def _kind_of(source: str) -> tuple[Kind, Run | None]:
    if source.startswith(("http://", "https://")):
        return "endpoint", None
    name = os.path.expanduser(source)  # noqa: PTH111 (any string may come)
    if not os.path.exists(name):  # noqa: PTH110
        if name.endswith(":base"):
            return "base", Run(Path(name.removesuffix(":base")))
        if is_hub_id(name) and ":" not in name:
            return "model", None
        raise UserError(f"{source}: no such file or folder. {_ARMS}")
    path = Path(name).resolve()
    if not path.is_dir():
        return "file", None
    if Run(path).exists:
        return "run", Run(Path(name))
    run = Run.holding(path)
    if (path / CONFIG).exists():
        if run and path == run.start:
            return "base", run
        return "checkpoint" if run and path.parent == run.checkpoints else "adapter", run
    if (path / "config.json").exists():
        return "model", run
    raise UserError(f"{source} has no run.json, {CONFIG} or config.json. {_ARMS}")
