"""Everything that the page knows about one run, and the tables and the opening that it makes of that."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from rlvr.reporting import metrics, wording
from rlvr.reporting.metrics import Metric, interval, percent, points
from rlvr.runs import figures
from rlvr.runs.figures import Audit, Evaluation, arms_in
from rlvr.runs.folder import Run
from rlvr.runs.records import RunRecord, StepRecord, flags_in
from rlvr.runs.results import R, ResultFolder
from rlvr.runs.rollouts import Group, read_step, saved_steps
from rlvr.settings.fields import Role, TaskSettings, only

STEPS, GROUPS = 5, 3
"""The page shows the rollouts of this many steps of training, and this many groups of each."""
_SET_UP = {*TaskSettings.model_fields, "adapter", "preset"} - {"seed", *TaskSettings.named(Role.MACHINE)}
"""An audit that differs from the evaluation in one of these options is of another lift."""


@dataclass(frozen=True)
class RunReport:
    name: str
    record: RunRecord | None
    """None for a model with no run."""
    history: list[StepRecord]
    groups: dict[int, list[Group]]
    """The groups of training rollouts that the page shows, by step."""
    evaluation: ResultFolder | None
    """The evaluation that the page leads with."""
    rows: list[figures.EvalRow]
    current: list[ResultFolder]
    """Every result that still holds, newest first."""
    stale: list[ResultFolder]
    """The others. The page names them, and shows the figures of none but a leading evaluation."""
    other_adapter: bool
    """Whether `evaluation` was given another adapter than the run holds."""
    recipe: figures.Recipe | None = None
    """The lift over all of the run's seeds, if it has several."""
    unpooled: str | None = None
    """Why its seeds give no such lift."""

    @property
    def lead(self) -> Evaluation:
        """The figures of `evaluation`. Empty if there is none."""
        return cast(Evaluation, self.evaluation.result) if self.evaluation else {}

    @property
    def why_stale(self) -> list[str]:
        """Why `evaluation` is stale, if it is."""
        return list(self.evaluation.stale) if self.evaluation else []

    def keyed_rows(self) -> Iterator[tuple[tuple[str, int], figures.EvalRow]]:
        """Each row, after the key that finds its problem in another run."""
        seen: Counter[str] = Counter()
        for row in self.rows:
            seen[row["id"]] += 1  # rows that only a verifier tells apart share an id, and are matched by their order
            yield (row["id"], seen[row["id"]]), row

    def results(self, kind: type[R]) -> list[R]:
        return [cast(R, saved.result) for saved in self.current if figures.KINDS[saved.kind] is kind]


def chosen_groups(run: Run, history: list[StepRecord]) -> dict[int, list[Group]]:
    """Groups from evenly spaced steps: first any that a warning quotes, then those whose rewards differ most."""
    saved = saved_steps(run)
    if not saved:
        return {}
    quoted = {(step, flag["group"]) for step, flag in flags_in(history)}
    targets = (saved[-1] * index / (STEPS - 1) for index in range(STEPS))
    steps = {min(saved, key=lambda step: abs(step - target)) for target in targets} | {step for step, _ in quoted}

    def interest(group: Group) -> tuple[bool, float]:
        return (group[0]["step"], group[0]["group"]) in quoted, group[0]["total"] - group[-1]["total"]

    chosen = {step: sorted(read_step(run, step), key=interest, reverse=True)[:GROUPS] for step in sorted(steps)}
    return {step: groups for step, groups in chosen.items() if groups}


def scores(run: RunReport) -> Iterator[tuple[str, str, list[Metric]]]:
    """A title, what was measured, and the metrics, for each result. Only the leading evaluation is shown in full."""
    if run.lead:
        lead, title = run.lead, "Task, greedy (stale)" if run.why_stale else "Task, greedy"
        tokens = Metric("mean tokens", [f"{lead[arm]['mean_tokens']:.1f}" for arm in arms_in(lead)])
        rows = [metrics.pass_at_1(lead), *metrics.of_score(lead), *metrics.of_reply_forms(lead), tokens]
        yield title, _about(lead, lead["n"]), rows
        if stages := metrics.of_stages(lead):
            yield "By stage", "pass@1 before and after each stage of training", stages
    for other in run.results(Evaluation):
        if other != run.lead:
            yield "Task, greedy", _about(other, other["n"]), [metrics.pass_at_1(other), *metrics.of_score(other)]
    for sampled in run.results(figures.PassAtK):
        ks = sorted(sampled["base"]["pass_at_k"], key=int)
        ends = [metrics.of_passk(sampled, k) for k in ks if k in (ks[0], ks[-1])]
        majority = metrics.of_majority(sampled, f"majority of {sampled['draws']}")
        yield "Task, sampled", _about(sampled, sampled["n"]), ends + majority
    for choice in run.results(figures.ChoiceResult):
        yield "Multiple choice", _about(choice, choice["n"]), [metrics.of_choice(choice)]
    for text in run.results(figures.Perplexity):
        about = _about(text, text["tokens"], "tokens")
        yield "Language modelling (lower is better)", about, metrics.of_perplexity(text)


def commands(run: RunReport) -> list[str]:
    """The commands in the order they ran. Training records no --run, so it is removed from the others too."""
    training = [run.record["command"]] if run.record else []
    return [*training, *(shlex.join(saved.words) for saved in reversed(run.current))]


def settings(run: RunReport) -> list[tuple[str, dict[str, str]]]:
    """Titled lists of whatever was recorded."""
    record, result = run.record, run.lead
    measured = {key: result.get(key) for key in ("data", "verifier", "backend", "adapter")}
    evaluation = "Evaluation", _facts(measured, result.get("decoding", {}))
    if record is None:
        return [("Model", _facts(result["model"])), evaluation] if result else []
    splits = {name: record["data"][name] for name in ("train", "validation", "test")}
    lists = [
        ("Training", _facts(record["settings"], record["finished"] or {})),
        ("Model", _facts(result.get("model", record["model"]))),
        evaluation,
        ("Data", {name: f"{split['n']:,} problems, hash {split['hash']}" for name, split in splits.items()}),
        ("Trained on", _facts({"backend": record["backend"]}, record["hardware"], record["versions"])),
    ]
    return [(title, facts) for title, facts in lists if facts]


def differing_settings(runs: Sequence[RunReport]) -> dict[str, list[str]]:
    """Each setting of training or evaluation on which the runs disagree, with every run's value."""
    chosen = []
    for run in runs:
        trained = {**run.record["settings"], "revision": run.record["model"]["revision"]} if run.record else {}
        chosen.append(trained | {f"evaluation {key}": value for key, value in run.lead["options"].items()})
    keys = dict.fromkeys(key for values in chosen for key in values)
    table = {key: [_text(values.get(key)) for values in chosen] for key in keys}
    return {key: values for key, values in table.items() if len(set(values)) > 1}


def _about(result: figures.SavedResult, size: int, unit: str = "problems") -> str:
    options = [f"{key} {_text(value)}" for key, value in result["options"].items() if key != "data"]
    return ", ".join(filter(None, [result.get("data"), f"{size:,} {unit}", *options]))


def _facts(*records: Mapping[str, Any]) -> dict[str, str]:
    """Settings that were never set are left out."""
    unset: tuple[Any, ...] = None, [], (), {}
    return {key: _text(value) for record in records for key, value in record.items() if value not in unset}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return _text([f"{key} = {_text(item)}" for key, item in value.items()])
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)


def audits(run: RunReport) -> list[Audit]:
    """The current audits, best first: those of the leading evaluation's lift, and among them the fullest."""

    def rank(audit: Audit) -> tuple[bool, bool, int]:
        done = sum(check["status"] != "not run" for check in audit["checks"])
        return _is_of_lead(run, audit), "limit" not in audit["options"], done

    return sorted(run.results(Audit), key=rank, reverse=True)


def opening(run: RunReport) -> list[str]:
    """The paragraphs on how large the lift is, and what the audits made of it. Backticks mark a command."""
    if run.why_stale:  # The page opens with a caution instead.
        return []
    paragraphs = [_size(run), _recipe(run), _audited(run)] if "tuned" in run.lead else [_recipe(run)]
    return list(filter(None, map(" ".join, paragraphs)))


def _is_of_lead(run: RunReport, audit: Audit) -> bool:
    return only(_SET_UP, audit["options"]) == only(_SET_UP, run.lead.get("options", {}))


def _size(run: RunReport) -> Iterator[str]:
    result = run.lead
    before, after = percent(result["base"]["pass_at_1"]), percent(result["tuned"]["pass_at_1"])
    yield (
        f"This adapter takes pass@1 from {before} to {after} on {result['n']:,} test problems, a lift of "
        f"{points(result['lift'])} (95% interval {interval(result['lift_ci'])})."
    )
    yield wording.verdict(result)
    if not run.recipe:
        yield wording.ONE_SEED


def _recipe(run: RunReport) -> Iterator[str]:
    if run.recipe:
        yield from (wording.recipe_summary(run.recipe), *wording.dead_seeds(run.recipe))
    elif run.unpooled:
        yield f"Other seeds were asked for, but give no lift for the recipe yet. {run.unpooled}"


def _audited(run: RunReport) -> Iterator[str]:
    """Every audit of this lift is quoted, since a check may fail in one alone."""
    own = [audit for audit in audits(run) if _is_of_lead(run, audit)]
    if not own:
        yield "No current audit has tried to explain this lift away. Run `rlvr audit` with this evaluation's options."
    for audit in own:
        yield f"The audit `{audit['command']}` found: {audit['summary']} {audit.get('caveat', '')}".strip()
