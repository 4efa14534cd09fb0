"""`rlvr samples`: pick the problems of a saved evaluation that are worth reading."""

from pathlib import Path

from rlvr.api.options import SamplesOptions, takes
from rlvr.api.resolve import configured
from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.runs.figures import arms_in
from rlvr.runs.results import ResultFolder, main_evaluation, open_result, outcome, results_of, was_cut_off
from rlvr.runs.summaries import Sample, Samples


@takes(SamplesOptions)
def samples(options: SamplesOptions) -> Samples:
    """Read base and tuned completions side by side."""
    options = configured(options)
    saved = _evaluation(options)
    if "tuned" not in saved.result and (options.fixed or options.broken):
        raise UserError(
            f"{saved.path} evaluated a model alone, so nothing was fixed or broken. "
            "Drop --fixed and --broken, or evaluate with --adapter."
        )
    rows: list[Sample] = [{**row, "index": at, "outcome": outcome(row)} for at, row in enumerate(saved.rows())]
    matches = [row for row in rows if _wanted(row, options)]
    return {
        "eval": str(saved.path),
        "n": len(rows),
        "matched": len(matches),
        "more": max(0, len(matches) - options.show),
        "rows": matches[: options.show],
    }


def _wanted(row: Sample, options: SamplesOptions) -> bool:
    """Any one of the outcomes asked for, and every other condition."""
    asked = {"fixed": options.fixed, "broken": options.broken}
    asked |= dict.fromkeys(("both_wrong", "wrong"), options.both_wrong)
    if any(asked.values()) and not asked.get(row["outcome"]):
        return False
    if options.cut_off and not was_cut_off(row):
        return False
    texts = (row["id"], row["question"], row["gold"], *(row[arm]["completion"] for arm in arms_in(row)))
    return not options.search or any(options.search.casefold() in text.casefold() for text in texts)


def _evaluation(options: SamplesOptions) -> ResultFolder:
    run, name = options.folder, str(options.eval or "")
    if name and not (run.evals / name).is_dir() and (Path(name).expanduser() / "results.json").is_file():
        return _if_evaluation(open_result(Path(name).expanduser()))
    results = results_of(run, named=options.run is not None)
    main = main_evaluation(results, run)
    if main is None:
        again = f"rlvr eval --run {run.path}" if run.exists else "rlvr eval --model MODEL"
        raise UserError(f"Nothing has been evaluated yet. Run `{again}` first.")
    if not name:
        return main
    chosen = next((saved for saved in results if saved.path == saved.path.parent / name), None)
    if chosen is None:
        names = ", ".join(sorted(saved.name for saved in results if saved.kind == "eval"))
        raise UserError(f"There is no evaluation {name!r}. Give --eval a folder, or one of: {names}.")
    if run.exists and _if_evaluation(chosen).stale_beside(main):
        warn(f"{chosen.name} measured another adapter than {main.name}, the run's latest.")
    return _if_evaluation(chosen)


def _if_evaluation(saved: ResultFolder) -> ResultFolder:
    if saved.kind != "eval":
        raise UserError(f"{saved.path} holds a result of `rlvr {saved.kind}`. Give --eval one that `rlvr eval` wrote.")
    return saved
