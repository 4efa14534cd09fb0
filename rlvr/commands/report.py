"""`rlvr report`: gather what one run or several have saved, compare the runs, and write one HTML page."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rlvr.evaluation.lift import every_pair, paired, solved
from rlvr.evaluation.seeds import pool, seeds_of
from rlvr.files import replacing
from rlvr.jobs.options import ReportOptions, takes
from rlvr.jobs.resolve import configured
from rlvr.model.adapters import adapter_digest
from rlvr.notices import UserError
from rlvr.reporting.page import report_page
from rlvr.reporting.page.run_report import RunReport, chosen_groups
from rlvr.runs.figures import ARMS, EvalRow, lift_record
from rlvr.runs.folder import DEFAULT, Run
from rlvr.runs.ownership import check_page
from rlvr.runs.provenance import same_verifier, was_corrected
from rlvr.runs.results import CORRECTED, WITHOUT_RUN, ResultFolder, main_evaluation, results_of
from rlvr.settings.fields import only, several
from rlvr.types import Json


@takes(ReportOptions)
def report(options: ReportOptions) -> Json:
    """Write one HTML page about a run, or compare runs."""
    options = configured(options)
    runs = [Run(Path(path).expanduser()) for path in (*(several(options.run) or [DEFAULT]), *several(options.compare))]
    if len({run.path.resolve() for run in runs}) < len(runs):
        raise UserError("A run is named twice. Give --run and --compare different runs.")
    results = [results_of(run, named=bool(options.run) or len(runs) > 1) for run in runs]
    current = [saved for each in results for saved in each if not saved.stale]
    first, *others = (_gather(*each, current) for each in zip(runs, _names(runs), results, strict=True))
    first = _with_seeds(first, runs[0])
    comparison = _compare([first, *others]) if others else None
    path = check_page(options.output or (runs[0].report if first.record else WITHOUT_RUN / "report.html"))
    page = report_page(first, others, comparison)
    with replacing(path) as file:
        file.write(page)
    return {
        "report": str(path),
        "evaluation": first.lead or None,
        "results": [saved.name for saved in first.current],
        "stale": [saved.name for saved in first.stale],
        "why_stale": {saved.name: list(saved.stale) for saved in first.stale},
        "comparison": comparison,
        "recipe": first.recipe,
        "unpooled": first.unpooled,
    }


def _names(runs: Sequence[Run]) -> list[str]:
    names = [run.path.resolve().name if run.first_seed == run else str(run.path) for run in runs]
    return names if len(set(names)) == len(names) else [str(run.path) for run in runs]


def _gather(run: Run, name: str, results: list[ResultFolder], current: Sequence[ResultFolder]) -> RunReport:
    """`current` holds the current results of all the runs on the page."""
    # A correction of the verifier between two runs would otherwise pass for a better model.
    results = _marked(results, CORRECTED, lambda saved: any(was_corrected(saved.result, one.result) for one in current))
    evaluation = main_evaluation(results, run)
    history = run.history() if run.exists else []
    if not results and not history:
        raise UserError(f"{run.path} has nothing to report yet. Train it, then run `rlvr eval`.")
    held = adapter_digest(run.adapter)
    if subject := _subject(results, evaluation):  # a checkpoint's results are sound, but do not belong on this page
        reason = f"it measured other weights than {subject.name}"
        results = _marked(results, reason, lambda saved: saved.has_other_weights(subject))
    if not run.exists:
        lead = evaluation or subject
        name = lead.result["model"]["name"] if lead else str(WITHOUT_RUN)
    return RunReport(
        name=name,
        record=run.read() if run.exists else None,
        history=history,
        groups=chosen_groups(run, history),
        evaluation=evaluation,
        rows=evaluation.rows() if evaluation else [],
        current=[saved for saved in results if not saved.stale],
        stale=[saved for saved in results if saved.stale],
        other_adapter=bool(evaluation and not evaluation.stale and held and evaluation.result["adapter"] != held),
    )


def _with_seeds(page: RunReport, run: Run) -> RunReport:
    if not run.exists or len(seeds := seeds_of(run.first_seed)) == 1:
        return page
    try:
        return replace(page, recipe=pool(seeds, page.evaluation.name if page.evaluation else None))
    except UserError as error:
        return replace(page, unpooled=str(error))


def _subject(results: Sequence[ResultFolder], evaluation: ResultFolder | None) -> ResultFolder | None:
    """The result whose weights the page is about: the leading evaluation, or a current result if that is stale."""
    measured = [saved for saved in (evaluation, *results) if saved and saved.weights]
    own = [saved for saved in measured if saved is evaluation or "adapter" not in saved.result["options"]]
    return next((saved for saved in own if not saved.stale), next(iter(measured), None))


def _marked(results: list[ResultFolder], reason: str, applies: Callable[[ResultFolder], bool]) -> list[ResultFolder]:
    return [replace(saved, stale=(reason,)) if not saved.stale and applies(saved) else saved for saved in results]


def _compare(runs: Sequence[RunReport]) -> Json:
    """Each run's own lift, and its tuned model against the first run's, on the problems that all of them share."""
    for run in runs:
        if "tuned" not in run.lead:
            raise UserError(f"{run.name} has no evaluation to compare. Run `rlvr eval` on it first.")
    first, shared = runs[0], _shared_problems(runs)
    if not shared:
        raise UserError(
            f"The evaluations of {', '.join(run.name for run in runs)} have no problem in common. "
            "Compare runs that were evaluated on the same test set."
        )
    tuned = [{**rows[first.name], "arms": {name: row["tuned"] for name, row in rows.items()}} for rows in shared]
    knows_answers = all("value" in run.lead["split"] for run in runs)
    pairs = every_pair(tuned, knows_answers=knows_answers)
    against_first = {pair["b"]: pair for pair in pairs if pair["a"] == first.name}
    correction = "bonferroni" if len(pairs) > 1 else None
    result: Json = {"n": len(shared), "runs": [], "correction": correction, "cautions": []}
    for run in runs:
        # The first run's row says which cluster a problem is in.
        own = [{**rows[first.name], **only(ARMS, rows[run.name])} for rows in shared]
        lift, versus = paired(own), against_first.get(run.name)
        rates: Json = {arm: {"pass_at_1": fmean(solved(own, arm).values())} for arm in ARMS}
        figures = {"name": run.name, "evaluated": len(run.rows), **rates, **lift_record(lift)}
        result["runs"].append({**figures, "against_first": versus, "stale": run.why_stale})
        if not same_verifier(first.lead, run.lead):
            result["cautions"].append(
                f"{run.name} was graded by another verifier than {first.name}, which may explain their difference."
            )
        if lift.rests_on_errors or (versus and versus.get("rests_on_errors")):
            result["cautions"].append(f"The verifier's errors could account for the figures of {run.name}.")
    return result


def _shared_problems(runs: Sequence[RunReport]) -> list[dict[str, EvalRow]]:
    """For each problem that all the runs evaluated, its row in each of them, in the order of the first."""
    keyed = {run.name: dict(run.keyed_rows()) for run in runs}
    shared = [key for key in keyed[runs[0].name] if all(key in rows for rows in keyed.values())]
    return [{name: rows[key] for name, rows in keyed.items()} for key in shared]
