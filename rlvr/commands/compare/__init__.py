"""`rlvr compare`: any models, adapters or files of completions, on the same problems and under one verifier."""

import shlex
from collections.abc import Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from rlvr.commands.compare.arms import Comparison, NamedArm, decode, growing_budgets, named_arms, open_arm, task_job
from rlvr.commands.compare.endpoints import EndpointArm
from rlvr.commands.compare.files import missing_completions, problems_in, read_file, shared_positions
from rlvr.data.overlap import unseen
from rlvr.data.selection import clusters_of, distinct
from rlvr.evaluation.lift import arm_figures, every_pair
from rlvr.files import digest, replacing, write_json, write_rows
from rlvr.jobs.inputs import cluster_column_of, open_grading, seen_by
from rlvr.jobs.options import CompareOptions, takes
from rlvr.jobs.problems import RESTORE, kept_by
from rlvr.jobs.resolve import configured
from rlvr.jobs.saving import arguments
from rlvr.notices import UserError, warn
from rlvr.reporting.page import compare_page
from rlvr.reporting.wording import comparison_cautions
from rlvr.rewards import Verifier
from rlvr.runs.figures import asked_record, attempt_record, rests_on_cut_offs
from rlvr.runs.folder import Run
from rlvr.runs.ownership import check_page, check_results
from rlvr.runs.results import WITHOUT_RUN
from rlvr.settings.fields import Role, as_words, label, plain
from rlvr.types import Json, Rollout


@takes(CompareOptions)
def _compare(given: CompareOptions) -> Json:
    """Score runs, adapters, models, endpoints or files of completions on the same problems, and compare each pair."""
    # `defaults` are not merged into the options here, because an arm that is a run takes only its code from them.
    options = configured(given.model_copy(update={"defaults": None})).model_copy(update={"defaults": given.defaults})
    arms = named_arms(options)
    _check_used(given, arms)
    folder = _result_folder(options)
    page = check_page(options.output or folder / "report.html")
    check_results(folder)

    # The problems come from --data, else from the first run, else from the first file. None was trained on.
    first_file = next((arm for arm in arms if arm.kind == "file"), None)
    data_from_file = None if "data" in configured(given).given or any(arm.run for arm in arms) else first_file
    if data_from_file:
        options = options.model_copy(update={"data": data_from_file.source})
    job = task_job(options, arms)
    splits, verifier, _ = open_grading(job, problems_in(data_from_file, job.settings) if data_from_file else None)
    shared = Comparison(options, arms, job, splits, verifier)
    distinct_test = distinct(splits.test, verifier.by_gold)
    seen = _seen_in_training(shared)
    tested = unseen(distinct_test, {each for found in seen.values() for each in found or ()})

    # Match each file's rows to those problems.
    files = [read_file(arm, shared, tested) for arm in arms if arm.kind == "file"]
    wanted = tested[: options.limit]
    kept = shared_positions(files, wanted, options.only_shared)
    # With no --data the files are equals, so a problem that only a later one has is missing from the first.
    not_in_first = []
    if data_from_file and len(wanted) == len(tested):
        not_in_first = distinct([each for file in files for each in file.others], by_gold=True)
    if not_in_first and not options.only_shared:
        raise missing_completions(files[0].name, not_in_first)
    problems = [tested[at] for at in kept]
    clusters = clusters_of(problems, cluster_column_of(job, splits))

    # Decode the other arms, grade all, and compare. If cut-off replies explain a lift, retry with more tokens.
    served = [EndpointArm(arm, shared, given.allow_http_key) for arm in arms if arm.kind == "endpoint"]
    opened = [open_arm(arm, shared, problems) for arm in arms if arm.kind not in ("file", "endpoint")]
    from_files = {file.name: [file.rollouts[at] for at in kept] for file in files}
    bar = None if options.fail_under is None else options.fail_under / 100
    for models in growing_budgets(opened, problems):
        rollouts = from_files | decode(models, problems)
        rollouts |= {each.name: each.answer(problems, models) for each in served}
        rows = _graded({arm.name: rollouts[arm.name] for arm in arms}, verifier, clusters)
        pairs = every_pair(rows, bar, verifier.gives_answers())
        if not any(rests_on_cut_offs(pair["split"]) for pair in pairs):
            break

    about = {file.name: file.about for file in files}
    about |= {each.named.name: each.about(problems[0]) for each in models}
    about |= {each.name: each.about(pairs) for each in served}
    result: Json = {
        "kind": "compare",
        "command": _command(given),
        "data": label(job.settings.data),
        "verifier": verifier.name,
        "n": len(rows),
        "test_size": len(tested),
        "repeats": len(splits.test) - len(distinct_test),
        "left_out": len(wanted) - len(kept) + len(not_in_first),
        "arms": [_arm_result(about[arm.name], rows, clusters) for arm in arms],
        "pairs": pairs,
        "correction": "bonferroni" if len(pairs) > 1 else None,
        "overlap": {name: None if found is None else len(found) for name, found in seen.items()},
        "fail_under": options.fail_under,
        "passed": None if options.fail_under is None else all(pair.get("passed", True) for pair in pairs),
        "samples": str(folder / "samples.jsonl"),
        "report": str(page),
    }
    result["cautions"] = list(comparison_cautions(result))
    result["cautions"] += (caution for each in models for caution in each.cautions(shared))
    result["cautions"] += (caution for each in served for caution in each.cautions())
    write_rows(folder / "samples.jsonl", rows)
    write_json(folder / "comparison.json", result)
    with replacing(page) as written:
        written.write(compare_page(result, rows))
    return result


@wraps(_compare)
def compare(*arms: Any, **keywords: Any) -> Json:
    if arms and keywords.get("arms"):
        raise UserError("Give the arms by position or as arms=, not both.")
    if arms:  # a single list is the list of arms
        keywords["arms"] = arms[0] if len(arms) == 1 and isinstance(arms[0], list | tuple) else arms
    return _compare(**keywords)


def _check_used(given: CompareOptions, arms: Sequence[NamedArm]) -> None:
    """Check the flags alone, since a config file may also serve other commands."""
    if given.run or given.adapter:
        raise UserError("compare takes no run= or adapter=. Name each as one of the arms.")
    if (given.model or given.revision) and not any(arm.kind in ("adapter", "checkpoint") for arm in arms):
        warn("--model and --revision are for adapters, and no arm is one. For another arm, use --for-arm.")


def _seen_in_training(shared: Comparison) -> dict[str, frozenset[str] | None]:
    """For each trained arm, the test problems that it saw. With no run, that is judged by the data's train split."""
    options, job, splits = shared.options, shared.job, shared.splits
    if not job.run:
        return {label(job.settings.data): seen_by(job, splits, splits)} if splits.train else {}

    def seen_by_run(arm: NamedArm, run: Run, *later: Run) -> frozenset[str] | None:
        """This includes what was seen by the run that its starting adapter came from."""
        kept, start = kept_by(run, task_job(options, [arm])), run.read()["settings"]["start_adapter"]
        if kept and kept.as_read.test == splits.test:
            own = kept.seen
        else:
            own = seen_by(job, kept.splits, splits) if kept and kept.splits.train else None
        earlier = Run.holding(Path(start)) if start else None
        if own is None or earlier is None or earlier in later:
            return own
        return own | (seen_by_run(arm, earlier, earlier, *later) or set())

    seen = {arm.name: seen_by_run(arm, arm.run) for arm in shared.arms if arm.run and arm.kind != "base"}
    if options.fail_under is not None and (unknown := [name for name in seen if seen[name] is None]):
        raise UserError(
            f"The training problems of {unknown[0]} are not at hand, so --fail-under might pass on problems that it "
            f"saw. {RESTORE}, or leave out --fail-under."
        )
    return seen


def _graded(rollouts: Mapping[str, Sequence[Rollout]], verifier: Verifier, clusters: Mapping[int, str]) -> list[Json]:
    attempts = {name: list(map(attempt_record, each, verifier(each))) for name, each in rollouts.items()}
    return [
        {**asked_record(each.problem, clusters.get(at)), "arms": {name: attempts[name][at] for name in attempts}}
        for at, each in enumerate(next(iter(rollouts.values())))
    ]


def _arm_result(about: Json, rows: Sequence[Json], clusters: Mapping[int, str]) -> Json:
    figures = {**about, **arm_figures([row["arms"][about["name"]] for row in rows], clusters)}
    if about["kind"] in ("file", "endpoint"):  # these give text, not tokens
        del figures["mean_tokens"]
        figures["cut_off"] = figures["cut_off"] if about.get("has_finish", True) else None
    return figures


def _result_folder(options: CompareOptions) -> Path:
    """Other options give another folder, so a quick look replaces nothing."""
    ignored = options.named(Role.MACHINE, Role.CONSENT, Role.CALL, Role.ONCE)
    differing = {key: value for key, value in plain(options.given).items() if key not in ignored}
    return (WITHOUT_RUN / f"compare-{digest(differing)[:6]}").resolve()


def _command(given: CompareOptions) -> str:
    flags = {key: value for key, value in given.given.items() if key not in {"arms", *given.named(Role.ONCE)}}
    arms = (str(arm) if isinstance(arm, str | Path) else "<rows>" for arm in given.arms)
    return shlex.join(["rlvr", "compare", *arms, *arguments(flags | {"for_arm": as_words(given.for_arm)})])
