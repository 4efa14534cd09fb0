"""The results that commands save and read again, as typed dicts."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from rlvr.model.source import ModelRecord
from rlvr.types import Estimate, Finish, Json, Message, Problem, Rollout, Score

ArmName = Literal["base", "tuned"]
ARMS: tuple[ArmName, ...] = ("base", "tuned")
Status = Literal["holds", "fails", "inconclusive", "not run"]


class LocalModel(TypedDict):
    revision: str
    stamp: str
    """A hash of its files' sizes and times. While that is unchanged, so is the revision."""


class Basis(TypedDict):
    """All that a result depends on, as hashes."""

    parts: dict[str, str]
    """The keys are those of `provenance.PARTS`."""
    files: dict[str, str]
    adapters: dict[str, str]
    models: dict[str, LocalModel]
    """These three are by path: local data and code, an adapter given as --adapter, and local models."""
    rules: int
    """The revision of the built-in verifiers."""
    verifier: NotRequired[str]
    regraded: NotRequired[str]
    """When this verifier was last seen to give the same completions other verdicts."""


class SavedResult(TypedDict, total=False):
    """What saving adds to any figures. A check of data alone has no model, adapter or back end."""

    kind: str
    name: str
    command: str
    options: Json
    """The options that differ from the run's settings."""
    model: ModelRecord
    adapter: str | None
    base_adapter: str
    """The digest of the adapter that training started from, if that is the base arm."""
    backend: str
    samples: str
    data: str
    inputs: str
    basis: Basis


class Lift(TypedDict, total=False):
    """A model measured alone has none of these. Scores other than right or wrong have no counts and no p."""

    n: int
    lift: float
    lift_ci: list[float]
    p_value: float
    fixed: int
    broken: int
    clusters: int
    """Present only if some items are related."""
    rests_on_errors: bool
    """Present only if true."""


class Attempt(TypedDict):
    completion: str
    answer: str | None
    correct: bool
    finish: Finish
    tokens: int
    tagged: bool
    span: tuple[int, int] | None
    error: str | None
    value: float
    turns: NotRequired[list[Message]]
    """With tools or an environment, all that followed the prompt. `completion` is the model's last turn."""


class Asked(TypedDict):
    id: str
    question: str
    gold: str
    """Empty where the task has none."""
    cluster: NotRequired[str]
    """Present only if other problems are related to it."""
    source: NotRequired[str]
    """The data set that it comes from, if several are mixed."""
    history: NotRequired[list[Message]]
    """The row's own turns before the question."""


class EvalRow(Asked):
    row: NotRequired[Json]
    """The problem's columns. Earlier formats did not save them."""
    prompt: str
    base: Attempt
    tuned: NotRequired[Attempt]
    flagged: bool | None


class EvalArm(TypedDict):
    pass_at_1: float
    pass_at_1_ci: NotRequired[list[float]]
    mean_score: NotRequired[float]
    tags_only: float
    cut_off: float
    no_answer: float
    mean_tokens: float
    verifier_errors: int
    called_tool: NotRequired[float]
    failed_calls: NotRequired[float]
    """These two are present only with tools."""


class SetLift(Lift, total=False):
    base: EvalArm
    tuned: EvalArm
    score_lift: Lift
    """The paired change in mean score, where the verifier gave part credit."""


class StageLift(Lift):
    """What a stage of training added to the one before."""

    name: str
    pass_at_1: float


class Evaluation(SavedResult, SetLift, total=False):
    sets: dict[str, SetLift]
    by_column: str
    by: dict[str, SetLift]
    """For each value of that column, worst first."""
    stages: list[StageLift]
    """Present only after a warm start."""
    detectable: float
    identical: float
    split: dict[str, float]
    flagged: int | None
    """How many test problems are left out because training saw them. None if nothing shows what it saw."""
    unflagged: Lift | None
    """The lift without those problems. It differs from the headline only in old results."""
    test_size: int
    repeats: int
    verifier: str
    format: str
    """The layout that the prompt asked for."""
    decoding: Json
    report: str


class PassAtK(SavedResult, total=False):
    n: int
    draws: int
    repeats: int
    flagged: int | None
    base: Json
    tuned: Json
    lift_at_k: dict[str, Lift]
    majority_lift: Lift | None
    temperature: float
    decoding: Json


class ChoiceResult(SavedResult, Lift, total=False):
    base: Json
    tuned: Json
    shots: int


class Perplexity(SavedResult, total=False):
    tokens: int
    bytes: int
    base: Json
    tuned: Json
    ratio: float
    ratio_ci: list[float] | None
    window: int
    stride: int
    bos: str


class AuditCheck(TypedDict):
    name: str
    doubt: str
    status: Status
    figure: str
    sentence: str


class Audit(SavedResult):
    checks: list[AuditCheck]
    summary: str
    caveat: NotRequired[str]
    """How the audit of an old release fell short of today's."""


class SeedResult(Evaluation, total=False):
    seed: int
    run: str
    dead: bool
    """Present only if training never moved its adapter. It has no evaluation then, and its lift is exactly zero."""


class Recipe(Lift, total=False):
    """The mean over seeds, with an interval over both seeds and problems."""

    base: Json
    tuned: Json
    score_lift: Lift
    seeds: list[SeedResult]
    report: str


KINDS: dict[str, type[SavedResult]] = {
    "eval": Evaluation,
    "passk": PassAtK,
    "choice": ChoiceResult,
    "perplexity": Perplexity,
    "contamination": SavedResult,
    "judge": SavedResult,
    "audit": Audit,
}


def arms_in(record: Mapping[str, Any]) -> list[ArmName]:
    return [arm for arm in ARMS if arm in record]


def asked_record(problem: Problem, cluster: str | None = None) -> Asked:
    record: Asked = {"id": problem.id, "question": problem.question, "gold": problem.answer}
    if cluster is not None:
        record["cluster"] = cluster
    if problem.origin.source:
        record["source"] = problem.origin.source
    if problem.history:
        record["history"] = list(problem.history)
    return record


def attempt_record(rollout: Rollout, score: Score) -> Attempt:
    record: Attempt = {
        "completion": rollout.text,
        "answer": score.answer,
        "correct": score.correct,
        "value": score.value,
        "finish": rollout.finish,
        "tokens": len(rollout.completion_ids),
        "tagged": score.tagged,
        "span": score.span,
        "error": score.error,
    }
    return {**record, "turns": list(rollout.turns)} if rollout.turns else record


def has_part_credit(attempts: Iterable[Attempt]) -> bool:
    return any(each["value"] != each["correct"] for each in attempts)


def lift_record(estimate: Estimate) -> Lift:
    record: Lift = {"n": estimate.n, "lift": estimate.value, "lift_ci": list(estimate.ci)}
    if estimate.clusters:
        record["clusters"] = estimate.clusters
    if estimate.rests_on_errors:
        record["rests_on_errors"] = True
    if estimate.p_value is None:
        return record
    return {**record, "p_value": estimate.p_value, "fixed": estimate.fixed, "broken": estimate.broken}


def estimate_of(lift: Lift) -> Estimate:
    low, high = lift["lift_ci"]
    counts = lift.get("fixed", 0), lift.get("broken", 0), lift.get("clusters")
    rests_on_errors = lift.get("rests_on_errors", False)
    return Estimate(lift.get("n", 0), lift["lift"], (low, high), lift.get("p_value"), *counts, rests_on_errors)


def rests_on_cut_offs(split: Mapping[str, float]) -> bool:
    """Whether more than half of a lift, or of a fall, is on problems where a reply was cut off."""
    lift = round(sum(split.values()), 9)
    return lift != 0 and split["cut_off"] / lift > 0.5
