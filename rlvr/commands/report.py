"""`rlvr report`: gather what one run or several have saved, compare the runs, and write one HTML page."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import field_validator

from rlvr.commands.options import RunOptions
from rlvr.errors import UserError
from rlvr.evaluation.stats import Lift
from rlvr.files import Json, replacing
from rlvr.model.adapter import CONFIG, WEIGHTS, adapter_digest
from rlvr.reporting.html import render
from rlvr.reporting.html_findings import Findings
from rlvr.runs.figures import arms_in
from rlvr.runs.folder import DEFAULT, Run
from rlvr.runs.results import WITHOUT_RUN, main_evaluation, results_of


class Options(RunOptions):
    run: tuple[Path, ...] = ()  # type: ignore[assignment]
    """The run folder, grpo-reasoner by default. Repeat it to compare runs."""
    compare: Annotated[tuple[Path, ...], Parameter(consume_multiple=True)] = ()
    """Other runs, to compare with the first on the problems that they all share."""
    output: Path | None = None
    """Where to write the page, in place of the run's report.html."""

    @field_validator("run", mode="before")
    @classmethod
    def _as_other_commands_take_it(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | Path) else value or ()

    @property
    def folder(self) -> Run:
        return Run((self.run[0] if self.run else DEFAULT).expanduser())


def report(options: Options) -> Json:
    runs = [options.folder, *(Run(path.expanduser()) for path in (*options.run[1:], *options.compare))]
    if len({run.path.resolve() for run in runs}) < len(runs):
        raise UserError("A run is named twice. Give --run and --compare different runs.")
    named = bool(options.run) or len(runs) > 1
    first, *others = (_gather(run, name, named) for run, name in zip(runs, _names(runs), strict=True))
    comparison = _compare([first, *others]) if others else None
    path = (options.output or (runs[0].report if first.record else WITHOUT_RUN / "report.html")).expanduser()
    if path.is_dir():
        path /= "report.html"
    page = render(first, others, comparison)
    with replacing(path) as file:
        file.write(page)
    return {
        "report": str(path.resolve()),
        "evaluation": first.evaluation.result if first.evaluation else None,
        "results": [saved.name for saved in first.current],
        "stale": [saved.name for saved in first.stale],
        "comparison": comparison,
    }


def _names(runs: Sequence[Run]) -> list[str]:
    names = [run.path.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else [str(run.path) for run in runs]


def _gather(run: Run, name: str, named: bool) -> Findings:
    results = results_of(run, named)
    evaluation = main_evaluation(results, run)
    history = run.history() if run.exists else []
    if not results and not history:
        raise UserError(f"{run.path} has nothing to report yet. Train it, then run `rlvr eval`.")
    lead = evaluation or next((saved for saved in results if saved.weights), None)
    if not run.exists:
        name = lead.result["model"]["name"] if lead else str(WITHOUT_RUN)
    held = adapter_digest(run.lora) if all((run.lora / file).is_file() for file in (CONFIG, WEIGHTS)) else None
    return Findings(
        name=name,
        record=run.read() if run.exists else {},
        history=history,
        evaluation=evaluation,
        rows=evaluation.rows() if evaluation else [],
        current=[saved for saved in results if not saved.stale_beside(lead)],
        stale=[saved for saved in results if saved.stale_beside(lead)],
        other_adapter=bool(lead and held and lead.result.get("adapter") != held),
    )


def _compare(runs: Sequence[Findings]) -> Json:
    """Each run's lift, and its tuned model against the first run's, all on the same problems."""
    for run in runs:
        if run.evaluation is None or "tuned" not in arms_in(run.evaluation.result):
            raise UserError(f"{run.name} has no evaluation to compare. Run `rlvr eval` on it first.")
    tables = [{row["id"]: row for row in run.rows} for run in runs]
    shared = [key for key in tables[0] if all(key in table for table in tables)]
    if not shared:
        raise UserError(
            f"The evaluations of {', '.join(run.name for run in runs)} have no problem in common. "
            "Compare runs that were evaluated on the same test set."
        )
    base, tuned = ([[table[key][arm]["correct"] for key in shared] for table in tables] for arm in ("base", "tuned"))
    return {
        "n": len(shared),
        "runs": [
            {
                "name": run.name,
                "evaluated": len(run.rows),
                "base": {"pass_at_1": fmean(base[index])},
                "tuned": {"pass_at_1": fmean(tuned[index])},
                **Lift.between(base[index], tuned[index]).record,
                "against_first": Lift.between(tuned[0], tuned[index]).record if index else None,
            }
            for index, run in enumerate(runs)
        ],
    }
