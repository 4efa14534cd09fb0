"""`rlvr eval`: greedy pass@1 on the test split, adapter off and on, and the lift between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rlvr.data.selection import values_in
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import attempt, by_value, evaluate_rows, pair_attempts, paired, solved, split, summarise
from rlvr.jobs.inputs import open_task, open_tuned, open_warm_start, open_weights, warn_of_ignored_defaults
from rlvr.jobs.options import EvalOptions, LiftOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import save
from rlvr.model import Adapter
from rlvr.notices import note
from rlvr.prompt import Prompter
from rlvr.rollout import rollout
from rlvr.runs.figures import Attempt, EvalRow, Evaluation, StageLift, attempt_record, lift_record, rests_on_cut_offs
from rlvr.settings.fields import build, plain
from rlvr.task import Task
from rlvr.types import Problem, Rollout

DOUBLINGS = 3


@takes(LiftOptions)
def evaluate(options: LiftOptions) -> Evaluation:
    """Measure pass@1 with the adapter off and on."""
    evaluator = open_evaluator(**options.given)
    return measure_lift(evaluator.job, evaluator.task, evaluator.weights)[0]


def measure_lift(job: Job[EvalOptions], task: Task, weights: Weights) -> tuple[Evaluation, list[EvalRow]]:
    evaluator = Evaluator(job, task, weights)
    base, tuned = evaluator.decode(use_lora=False), evaluator.decode(use_lora=True)
    return evaluator.lift(evaluator.check(base), evaluator.check(tuned)), evaluator.rows


def open_evaluator(**flags: Any) -> "Evaluator":
    """Open the run and check its task, with the keywords of `rlvr.evaluate`. No weights load yet."""
    job = resolve(build(LiftOptions, flags))
    warn_of_ignored_defaults(job)
    task = open_task(job)
    model = task.prompter.model
    return Evaluator(job, task, open_weights(job, model, open_tuned(job, model)))


@dataclass
class Evaluator:
    """The three steps of an evaluation: decode each arm, check its completions, and compute the lift."""

    job: Job[EvalOptions]
    task: Task
    weights: Weights
    rows: list[EvalRow] = field(default_factory=list)
    """Each problem with both arms' attempts, once `lift` has run."""

    def __post_init__(self) -> None:
        self.problems = self.task.tested[: self.job.options.limit]
        self.max_tokens = self.job.settings.max_tokens
        self._by = self.job.options.given.get("by")
        self._values = values_in([each.row for each in self.problems], self._by, "--by") if self._by else []

    def decode(self, use_lora: bool) -> list[Rollout]:
        """One arm's greedy completions. A model that is measured without an adapter has none for the tuned arm."""
        if use_lora and self.weights.adapter is None:
            return []
        arm = self.task.arm(self.weights.adapter if use_lora else self.weights.start)
        return rollout(self.weights.cached, arm, self.problems, self.task.prompter.decoding(self.max_tokens))

    def check(self, rollouts: Sequence[Rollout]) -> list[Attempt]:
        """Score the completions with the verifier that training uses."""
        return list(map(attempt_record, rollouts, self.task.verifier(rollouts))) if rollouts else []

    def lift(self, base: list[Attempt], tuned: list[Attempt]) -> Evaluation:
        """Pair the arms, and save the result. If the lift is mostly in cut-off replies, both arms get more tokens."""
        job, task = self.job, self.task
        self.rows = pair_attempts(task, self.problems, base, tuned)
        for larger in larger_budgets(job, task.prompter, self.problems):
            if not (tuned and rests_on_cut_offs(split(self.rows))):
                break
            note(f"Most of the lift is in replies cut off at {self.max_tokens} tokens, so both arms now get {larger}.")
            self.max_tokens = larger
            self.rows = evaluate_rows(self.weights, task, self.problems, larger)
        figures: Evaluation = {
            **summarise(self.rows, task.verifier.gives_answers(), "tools" in task.prompter.prompt),
            "data": str(job.settings.data),
            "test_size": len(task.tested),
            "repeats": len(task.splits.test) - len(task.distinct),
            "flagged": task.flagged,
            "verifier": task.verifier.name,
            "format": task.prompter.prompt["format"],
            "decoding": vars(task.prompter.decoding(self.max_tokens)),
        }
        if self._by:
            figures["by_column"], figures["by"] = self._by, by_value(self.rows, self._values)
        if tuned and (warm := open_warm_start(job, self.weights.model)):
            figures["stages"] = self._stages(warm)
        return plain(save(job, "eval", figures, self.rows, self.weights, task))

    def _stages(self, warm: Adapter) -> list[StageLift]:
        """What the warm start added to the base, and what GRPO added to that."""
        decoding = self.task.prompter.decoding(self.max_tokens)
        pairs = list(zip(self.rows, attempt(self.weights, warm, self.task, self.problems, decoding), strict=True))
        stages = {"warm start": [{**row, "tuned": warmed} for row, warmed in pairs]}
        if self.job.run and self.job.run.sealed:
            stages["GRPO"] = [{**row, "base": warmed} for row, warmed in pairs]
        return [
            {"name": name, "pass_at_1": fmean(solved(rows, "tuned").values()), **lift_record(paired(rows))}
            for name, rows in stages.items()
        ]


def larger_budgets(job: Job[EvalOptions], prompter: Prompter, problems: Sequence[Problem]) -> Iterator[int]:
    """The token budget doubled and doubled again, within the model's context. A budget that the user set stays."""
    tokens = job.settings.max_tokens
    if "max_tokens" in job.chosen or (job.record and "max_tokens" in job.record["chosen"]):
        return
    room = prompter.model.context - max(map(len, prompter.ids(problems, tokens)))
    for _ in range(DOUBLINGS):
        if tokens < room:
            yield (tokens := min(2 * tokens, room))
