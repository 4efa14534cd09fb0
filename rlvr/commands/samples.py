"""`rlvr samples`: pick the problems of a saved evaluation, or the groups of a training step, that are worth reading."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from rlvr.data.selection import values_in
from rlvr.files import read_rows
from rlvr.jobs.options import SamplesOptions, takes
from rlvr.jobs.resolve import configured
from rlvr.notices import UserError, warn
from rlvr.reporting.wording import roles_and_texts
from rlvr.runs.figures import Asked, Attempt, EvalRow, arms_in
from rlvr.runs.migration import upgrade_rows
from rlvr.runs.results import ResultFolder, main_evaluation, outcome, results_in, results_of
from rlvr.runs.rollouts import NO_ROLLOUTS, read_step, saved_steps
from rlvr.settings.fields import flag
from rlvr.types import Json

READABLE_KINDS = "eval", "passk"


@takes(SamplesOptions)
def samples(options: SamplesOptions) -> Json:
    """Read base and tuned completions side by side, or what training rewarded."""
    options = configured(options)
    return _groups(options) if options.rollouts or options.step else _problems(options)


def _problems(options: SamplesOptions) -> Json:
    saved = _evaluation(options)
    if saved.kind not in READABLE_KINDS:
        raise UserError(f"{saved.path} is a result of `rlvr {saved.kind}`. Give --eval one of `rlvr eval` or `passk`.")
    if saved.stale:
        warn(f"{saved.name} is stale: {'; '.join(saved.stale)}. Repeat `{saved.command}`.")
    if "tuned" not in saved.result and (options.fixed or options.broken):
        raise UserError(
            f"{saved.path} evaluated a model alone, so nothing was fixed or broken. "
            "Drop --fixed and --broken, or evaluate with --adapter."
        )
    rows = list(_rows(saved))
    chosen = _with_value(rows, options.where) if options.where else rows
    matches = [{**row, "index": at, "outcome": outcome(row)} for at, row in chosen if _wanted(row, options)]
    return {"eval": str(saved.path), **_page("rows", matches, len(rows), options.show), "stale": list(saved.stale)}


def _with_value(rows: list[tuple[int, EvalRow]], where: str) -> list[tuple[int, EvalRow]]:
    column, equals, wanted = map(str.strip, where.partition("="))
    values = values_in([row.get("row", {}) for _, row in rows], column, "--where")
    if not equals or wanted not in values:
        found = ", ".join(list(dict.fromkeys(values))[:20])
        raise UserError(f"No problem has {where}. Write --where {column}=VALUE, with a value such as: {found}.")
    return [row for row, value in zip(rows, values, strict=True) if value == wanted]


def _page(key: str, matches: list[Any], total: int, show: int) -> Json:
    return {"n": total, "matched": len(matches), "more": max(0, len(matches) - show), key: matches[:show]}


def _rows(saved: ResultFolder) -> Iterable[tuple[int, EvalRow]]:
    """Each row with its problem's position. A result of `passk` gives one row for each draw."""
    if saved.kind == "eval":
        return enumerate(saved.rows())
    return (
        (at, cast(EvalRow, row | {arm: row[arm][draw] for arm in arms_in(row)}))
        for at, row in enumerate(upgrade_rows(read_rows(saved.path / "samples.jsonl")))
        for draw in range(len(row["base"]))
    )


def _wanted(row: EvalRow, options: SamplesOptions) -> bool:
    """Whether the row has one of the outcomes that were asked for, and meets every other condition."""
    asked = {"fixed": options.fixed, "broken": options.broken, "both_wrong": options.both_wrong}
    if any(asked.values()) and not asked.get("both_wrong" if outcome(row) == "wrong" else outcome(row)):
        return False
    return _passes(options, row, [row[arm] for arm in arms_in(row)])


def _passes(options: SamplesOptions, asked: Asked, attempts: Sequence[Attempt]) -> bool:
    """Whether a problem and its attempts meet --cut-off and --search."""
    if options.cut_off and not any(attempt["finish"] == "length" for attempt in attempts):
        return False
    texts = [asked["id"], asked["question"], asked["gold"], asked.get("source", "")]
    turns = list(asked.get("history", ()))
    for attempt in attempts:
        texts.append(attempt["completion"])
        turns += attempt.get("turns", ())
    texts += (text for _, text in roles_and_texts(turns))
    return not options.search or any(options.search.casefold() in text.casefold() for text in texts)


def _groups(options: SamplesOptions) -> Json:
    run = options.folder
    for name in ("fixed", "broken", "both_wrong", "eval", "where"):
        if getattr(options, name):
            raise UserError(f"{flag(name)} is for evaluations, and --rollouts and --step for training. Drop one.")
    run.read()
    kept = saved_steps(run)
    if not kept:
        raise UserError(f"{run.path}: {NO_ROLLOUTS}")
    if options.step and options.step not in kept:
        steps = ", ".join(map(str, kept))
        raise UserError(f"{run.path} holds no rollouts of step {options.step}. Give --step one of: {steps}.")
    step = options.step or (None if options.search else kept[-1])
    groups = [group for each in ([step] if step else reversed(kept)) for group in read_step(run, each)]
    matches = []
    for group in groups:
        if found := [index for index, each in enumerate(group) if _passes(options, each, [each])]:
            matches.append({"step": group[0]["step"], "group": group[0]["group"], "match": found[0], "rollouts": group})
    return {"steps": kept, "step": step, **_page("groups", matches, len(groups), options.show)}


def _evaluation(options: SamplesOptions) -> ResultFolder:
    """The result that --eval names by its name, kind or path; or else the main evaluation."""
    run, name = options.folder, str(options.eval or "")
    if Path(name).name == name:
        results = results_of(run, named=options.run is not None)
    else:
        folder = Path(name).expanduser().resolve()
        results, name = results_in(folder.parent), folder.name
    if not name and (main := main_evaluation(results, run)):
        return main
    found = [saved for saved in results if saved.name == name]
    if found := found or [saved for saved in results if saved.kind == (name or "passk")]:
        return found[0]
    if names := ", ".join(sorted(saved.name for saved in results if saved.kind in READABLE_KINDS)):
        raise UserError(f"There is no evaluation {name!r}. Give --eval a folder's path, or one of: {names}.")
    raise UserError("No evaluation was found. Run `rlvr eval` first, or pass --rollouts to see what training rewarded.")
