"""What `run.json` and `metrics.jsonl` hold. Records are plain dicts, and a reader ignores unknown keys."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12

from rlvr.files import digest
from rlvr.model.source import ModelRecord
from rlvr.notices import UserError
from rlvr.types import Json, Message, Problem

R = TypeVar("R")

REWARD = "reward/"
Stop = Literal["time", "plateau", "collapse", "trouble"]
TROUBLES = "collapse", "trouble"
"""The stops after which the best weights are kept, and the command fails."""

_validator = cache(TypeAdapter)


class Prompt(TypedDict):
    style: Literal["chat", "plain"]
    template: str
    preamble: list[Message]
    """The instruction and the worked examples."""
    stops: list[str]
    format: str
    """The layout that it asks for, and that training therefore rewards."""
    tools: NotRequired[list[Json]]
    """The schemas of the tools that it offers."""
    tool_role: NotRequired[bool]
    """Whether the model's own template shows the tools and their results, in place of our convention."""
    sets: NotRequired[dict[str, "Prompt"]]
    """In a mix whose sets differ in their prompts or token budgets, the prompt of each."""
    max_tokens: NotRequired[int]
    """A set's own budget, which serves training and evaluation alike."""


class Fingerprint(TypedDict):
    n: int
    hash: str


class DataRecord(TypedDict):
    kind: Literal["answer", "code"]
    train: Fingerprint
    validation: Fingerprint
    test: Fingerprint
    """All three are of the splits as they were read, before any overlap was left out."""
    left_out: NotRequired[int]
    """How many training and validation problems overlap a test problem. Earlier formats left none out."""
    columns: NotRequired[dict[str, str]]
    """A hash of each column that the user's code reads."""


class FunctionRecord(TypedDict):
    name: str
    digest: str | None
    sets: NotRequired[dict[str, "FunctionRecord"]]
    """The verifier of each set of a mix, where they differ."""


class Hardware(TypedDict):
    processes: int
    gpus: list[str]


class Finished(TypedDict):
    steps: int
    adapter_step: int
    """0 if the adapter is the warm start's."""
    stopped: NotRequired[Stop]
    """Why training ended before its `steps` setting."""


class Choice(TypedDict):
    """A setting that `rlvr check` chose."""

    value: Any
    reason: str


class RunRecord(TypedDict):
    command: str
    preset: str
    settings: Json
    chosen: list[str]
    """The settings that the user gave. The rest are the preset's."""
    model: ModelRecord
    start_adapter: NotRequired[str | None]
    """The digest of the adapter in `start/`."""
    warm_start: NotRequired[str]
    """The digest of the warm start's adapter, once that stage has finished."""
    auto: NotRequired[dict[str, Choice]]
    prompt: Prompt
    data: DataRecord
    verifier: FunctionRecord
    rules: int
    """The revision of the built-in verifiers that its latest steps were graded by."""
    rewards: list[FunctionRecord]
    world: list[FunctionRecord]
    """The tools, or the environment."""
    backend: str
    hardware: Hardware
    versions: dict[str, str]
    finished: Finished | None
    """This describes `lora/`, which an earlier command may have written."""


class Flag(TypedDict):
    """A warning of reward hacking, in the step that first gave it."""

    kind: str
    message: str
    group: int
    """The group that the message quotes."""


class StepRecord(TypedDict, total=False):
    """Step 0 has only a validation score. Each reward's mean, before its weight, stands under `reward/NAME`."""

    step: int
    rollouts: int
    correct: float
    correct_by_set: dict[str, float]
    score: float
    turns: float
    called_tool: float
    failed_calls: float
    format: float
    cut_off: float
    length: float
    distinct: float
    verifier_errors: float
    overruled: float
    winner: str
    winner_share: float
    flags: list[Flag]
    signal: float
    backward_tokens: int
    """The tokens that went through the backward pass, prompts included."""
    sampler_gap: float | None
    """None if no log-probability was a number. Under top-p, only the steps that probe the sampler have it."""
    sampler_matches: str
    seconds: float
    rollout_seconds: float
    reward_seconds: float
    backward_seconds: float
    memory_gib: float
    """The most memory used so far: the GPU's if there is one."""
    validation: float
    stopped: Stop
    went_back_to: int
    """After a collapse, the step whose weights training went on from."""
    reward: float | None
    loss: float | None
    grad_norm: float | None
    entropy: float | None


def has_finished(record: RunRecord) -> bool:
    """Whether training has gone as far as the record's settings ask."""
    finished = record["finished"]
    return finished is not None and ("stopped" in finished or finished["steps"] == record["settings"]["steps"])


def rewards_in(step: Mapping[str, Any]) -> dict[str, float]:
    """The mean of each reward in a step, by name."""
    return {key.removeprefix(REWARD): value for key, value in step.items() if key.startswith(REWARD)}


def flags_in(history: Sequence[StepRecord]) -> list[tuple[int, Flag]]:
    return [(row["step"], flag) for row in history for flag in row.get("flags", ())]


def fingerprint(problems: Sequence[Problem]) -> Fingerprint:
    return {"n": len(problems), "hash": digest([problem.id for problem in problems])}


def validated(kind: type[R], value: Any, path: Path, fix: str) -> R:
    """Return `value` itself, after checking that it has the shape of `kind`."""
    try:
        _validator(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}. {fix}") from None
    return cast(R, value)
