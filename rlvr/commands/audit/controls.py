"""The controls: train again without the supposed cause of the lift, and see how much of the lift comes back."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rlvr import hardware
from rlvr.commands.audit.evidence import Evidence, Finding, not_run, remainder_verdict
from rlvr.commands.train import train_job
from rlvr.evaluation.baseline import sample_base
from rlvr.evaluation.lift import solve_greedily, solved
from rlvr.files import digest, write_json
from rlvr.jobs.inputs import open_warm_start
from rlvr.jobs.options import AuditOptions, CodeConsent, TrainOptions
from rlvr.jobs.plans import prepare, run_isolated
from rlvr.jobs.problems import READING, check_trusted, to_train_on
from rlvr.jobs.resolve import Job, resolve
from rlvr.model import open_adapter
from rlvr.model.adapters import DeadAdapter
from rlvr.notices import UserError, note
from rlvr.reporting.metrics import lift_text, points
from rlvr.runs.folder import Run
from rlvr.runs.records import RunRecord
from rlvr.settings.fields import CODE, build, only, plain
from rlvr.training import checkpoints
from rlvr.training.controls import LABELLED, check_comparable, check_extraction_ignores_gold, labels_file, make_labels
from rlvr.training.plan import Plan
from rlvr.types import Json, Rollout, Score

VOTES = 8
"""A problem's label is made from at least this many samples, however small training's groups are."""


class Control(NamedTuple):
    name: str
    title: str
    kind: str
    """Its name in --only-control, and the name of its folder."""
    trains_on: str


CONTROLS = [
    Control("majority_reward", "No gold answers needed", "majority", "the base's majority answers"),
    Control("supervised", "No RL needed", "supervised", "the base's own right samples (no RL)"),
    Control("wrong_reward", "Any reward would do (wrong)", "wrong", "wrong labels"),
    Control("format_reward", "Any reward would do (format)", "format", "the format reward alone"),
    Control("random_reward", "Any reward would do (random)", "random", "random rewards"),
]
_FAILURE_MEANS = {
    "majority": " The gold answers were not needed.",
    "supervised": " That does not make the lift false: it means that RL was not needed to get it.",
}


def check_control(control: Control, evidence: Evidence) -> Finding:
    """Train the control, unless that is already done, and compare the tuned model with it."""
    options, record = evidence.job.options, evidence.job.record
    if not (control.kind in options.only_control if options.only_control else options.controls):
        flag = f"--only-control {control.kind}" if options.only_control else "--controls"
        return not_run(f"{flag} trains again on {control.trains_on}.")
    if record is None:
        return not_run("A control repeats a run's training, so it needs a --run.")
    if control.kind == "format" and record["prompt"]["format"] == "none" and not record["settings"]["format_reward"]:
        sentence = "The prompt asks for no format, so no format reward explains the lift."
        return Finding("holds" if evidence.lift.is_gain else "inconclusive", "no format reward", sentence)
    base, tuned, lift = solved(evidence.rows, "base"), solved(evidence.rows, "tuned"), evidence.lift
    start, whose = "base", "the lift"
    if warm := open_warm_start(evidence.job, evidence.weights.model):
        if evidence.weights.adapter and warm.digest == evidence.weights.adapter.digest:
            return not_run("The adapter is the warm start's, so there is no GRPO to repeat.")
        base = solve_greedily(evidence.weights, warm, evidence.task, evidence.problems, evidence.max_tokens)
        lift, start, whose = evidence.compare(base, tuned), "warm start", "what GRPO added to the warm start"
    elif record["settings"]["warm_start"] != "none":
        return not_run("A control starts from the finished warm start, and is compared with the run's own adapter.")
    try:
        run = _ControlRun(control, evidence, record)
        detail = run.train()
        own = run.evaluate() or base
    except OSError as error:
        return not_run(str(error))
    gain, remaining = evidence.compare(base, own), evidence.compare(own, tuned)
    figure = f"control minus {start} {points(gain.value)}; tuned minus control {lift_text(remaining)}"
    return remainder_verdict(
        lift,
        remaining,
        f"{figure}; {detail}" if detail else figure,
        holds=f"Training on {control.trains_on} does not reproduce {whose}.",
        fails=f"Training on {control.trains_on} reproduces most of {whose}.{_FAILURE_MEANS.get(control.kind, '')}",
    )


class _ControlRun:
    """The training run of one control, in a folder inside the audited run."""

    def __init__(self, control: Control, evidence: Evidence, record: RunRecord) -> None:
        self.control, self.evidence = control, evidence
        self.audited = evidence.job.options.folder
        self.run = Run(self.audited.controls / control.kind)
        self.recipe: Json = _recipe(evidence.job, record) | {"run": self.run.path}

    def train(self) -> str:
        """Return a few words on the data that was made for the control, if any was."""
        if not self.run.lora.exists():  # Check before any time goes on sampling.
            self._require_time()
        if self.control.kind == "supervised":
            return self._train_on_right_samples()
        if self.control.kind in LABELLED:
            return self._train_on_labels()
        self._train_grpo(reward_digests=[])
        return ""

    def evaluate(self) -> dict[int, bool] | None:
        """Return None if the control learnt nothing, because it had no samples or its reward never varied."""
        evidence = self.evidence
        if self.control.kind == "supervised" and not self.run.lora.exists():
            return None
        try:
            adapter = open_adapter(self.run.lora, evidence.weights.model)
            return solve_greedily(evidence.weights, adapter, evidence.task, evidence.problems, evidence.max_tokens)
        except DeadAdapter:
            return None

    def _train_grpo(self, reward_digests: list[str]) -> None:
        """Resume the control if the audited run has trained further, and start it again if it cannot be resumed."""
        old, steps = self.run.read() if self.run.exists else None, self.recipe["steps"]
        stale = old is not None and bool(
            old["settings"]["steps"] > steps
            or old["model"]["revision"] != self.evidence.weights.model.revision
            or (reward_digests and [each["digest"] for each in old["rewards"]] != reward_digests)
        )
        finished = old and old["finished"] and old["finished"]["steps"] == steps
        if stale or not (finished and checkpoints.is_published(self.run, steps)):
            self._before_training()
            train_job(self._job(control=self.control.kind, overwrite=stale), self.audited)

    def _train_on_labels(self) -> str:
        plan = self._plan()
        check_comparable(plan.task)
        rollouts, scores = self._sample(plan, max(VOTES, plan.settings.generations))
        check_extraction_ignores_gold(plan.task.verifier, rollouts, scores)
        labels = make_labels(self.control.kind, rollouts, scores)
        if not labels:
            answer = "wrong answer" if self.control.kind == "wrong" else "answer"
            raise UserError(f"The base gave no problem the same {answer} twice, so there is no label to reward.")
        write_json(labels_file(self.run), labels)
        self._train_grpo([digest(labels)])
        return f"labels for {len(labels):,} of {len({each.problem.id for each in rollouts}):,} problems"

    def _train_on_right_samples(self) -> str:
        plan = self._plan()
        from rlvr.training.stages.supervised import example_of, sft_is_done  # which imports torch

        rollouts, scores = self._sample(plan, plan.settings.generations)
        examples = [example_of(each) for each, score in zip(rollouts, scores, strict=True) if score.correct]
        if not examples:
            self.run.clear()
        elif not sft_is_done(plan, examples, self.run):
            self._before_training()
            run_isolated(partial(_train_supervised, examples, self.run), self._job(), plan, "transformers")
            hardware.release_memory()
        return f"{len(examples):,} of {len(rollouts):,} samples were right"

    def _plan(self) -> Plan:
        """Plan with the run's own problems and prompt, whatever the audit is testing on."""
        job = self._job()
        splits = to_train_on(job, self.audited).splits
        return prepare(job.settings, job.options, "transformers", self.audited.read()["prompt"], splits=splits)

    def _sample(self, plan: Plan, group: int) -> tuple[list[Rollout], list[Score]]:
        """Draw as many rollouts of the base as the audited run used."""
        settings = plan.settings
        logged = {row["step"]: row.get("rollouts") for row in self.audited.history()}
        total = logged.get(settings.steps) or settings.steps * settings.prompts_per_step * settings.generations
        weights = replace(self.evidence.weights, start=plan.start.adapter if plan.start else None)
        return sample_base(plan.task, weights, settings, plan.problems, total, group)

    def _require_time(self) -> None:
        """Training is never stopped part way, so it starts only if the run's own training time would fit."""
        seconds = [row["seconds"] for row in self.audited.history() if "seconds" in row]
        self.evidence.budget.require(sum(seconds[: self.recipe["steps"]]))

    def _before_training(self) -> None:
        self._require_time()
        note(f"Training the control on {self.control.trains_on}")
        self.evidence.weights.engine.close()  # Training needs the GPU to itself. The engine restarts on demand.
        hardware.release_memory()

    def _job(self, control: str | None = None, overwrite: bool = False) -> Job[TrainOptions]:
        """Resolving with `overwrite` ignores any settings in the control's folder. The problems are the run's."""
        own_format = self.evidence.job.settings.format_reward if control == "format" else None
        if own_format:
            check_trusted(self.evidence.job, self.evidence.job.settings, ["format_reward"])
        changes = {"control": control, "format_reward": own_format, "overwrite": True}
        job = resolve(build(TrainOptions, self.recipe | changes))
        options = job.options.model_copy(update={"overwrite": overwrite})
        chosen = {name: value for name, value in job.chosen.items() if name not in READING - {"env"}}
        return replace(job, options=options, chosen=chosen, continued=None)


def _recipe(job: Job[AuditOptions], record: RunRecord) -> Json:
    """The audited run's settings without its extra rewards, ending at the step that its adapter comes from."""
    trained, settings, run = record["settings"], job.settings, job.options.folder
    start = run.warm_start.lora if "warm_start" in record else run.start if record.get("start_adapter") else None
    return trained | {
        "preset": record["preset"],
        "steps": record["finished"]["adapter_step"] if record["finished"] else max(checkpoints.steps(run), default=1),
        "revision": record["model"]["revision"],
        "model": settings.model,
        "start_adapter": start,
        "top_layers": None if start else trained["top_layers"],
        "warm_start": "none",
        "auto": False,
        "minutes": None,
        "data": settings.data if plain(settings.data) == trained["data"] else trained["data"],  # It may be an object.
        **{name: getattr(settings, name) for name in CODE},
        "pass_mark": trained["pass_mark"] if "pass_mark" in record["chosen"] else None,
        "reward": None,
        "reward_weight": None,
        "dynamic_sampling": False,  # It would let correctness back in, through the choice of problems.
        "on_trouble": "warn",
        "validate_every": 0,
        "keep": "last",
        "report_to": "none",
        **only(CodeConsent, job.options.given),
    }


def _train_supervised(examples: list[Json], run: Run, plan: Plan) -> None:
    from rlvr.training.stages.supervised import train_sft  # not before the plan, whose back end patches TRL

    train_sft(plan, examples, run)
