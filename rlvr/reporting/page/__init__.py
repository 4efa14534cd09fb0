"""The self-contained HTML pages of `rlvr report` and `rlvr compare`.

Three things keep a completion from becoming markup: the templates escape everything, the script sets only
`textContent`, and the content security policy admits only our own script and style sheet, by hash.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlvr.data.selection import values_in
from rlvr.notices import printable
from rlvr.reporting import metrics, wording
from rlvr.reporting.metrics import between, interval, p_value, percent, points
from rlvr.reporting.page import charts, run_report
from rlvr.reporting.page.run_report import RunReport
from rlvr.runs.figures import Asked, Attempt, PassAtK, arms_in, estimate_of, has_part_credit
from rlvr.runs.records import flags_in
from rlvr.runs.results import outcome, was_cut_off
from rlvr.runs.rollouts import NO_ROLLOUTS
from rlvr.settings.fields import label
from rlvr.types import Json

ASSETS = Path(__file__).parent / "assets"
REPORT_FILTERS = {
    "fixed": "Fixed",
    "broken": "Broken",
    "both_wrong": "Both wrong",
    "both_right": "Both right",
    "right": "Right",
    "wrong": "Wrong",
    "cut_off": "Cut off",
    "disagree": "Runs disagree",
}
COMPARE_FILTERS = {
    "fixed": "Fixed by an arm",
    "broken": "Broken by an arm",
    "all_wrong": "All wrong",
    "all_right": "All right",
    "cut_off": "Cut off",
}


def report_page(run: RunReport, others: Sequence[RunReport], comparison: Json | None) -> str:
    """The page of one run. Each of its problems also shows the tuned completion of every other run that has it."""
    with_score = has_part_credit(row[arm] for each in (run, *others) for row in each.rows for arm in arms_in(row))
    keyed = {other.name: dict(other.keyed_rows()) for other in others}
    problems = []
    for key, row in run.keyed_rows():
        arms = {"base": row["base"]}
        if "tuned" in row:
            arms[f"tuned: {run.name}" if others else "tuned"] = row["tuned"]
        rivals = {f"tuned: {name}": rows[key]["tuned"] for name, rows in keyed.items() if key in rows}
        disagree = any(rival["correct"] != row["tuned"]["correct"] for rival in rivals.values())
        marks = {outcome(row): True, "cut_off": was_cut_off(row), "disagree": disagree}
        problems.append(_problem(row, arms | rivals, with_score, marks))
    if column := run.lead.get("by_column"):
        for problem, value in zip(problems, values_in([row["row"] for row in run.rows], column, "--by"), strict=True):
            problem["value"] = printable(value)
    return _render(
        "report.html.j2",
        problems,
        REPORT_FILTERS,
        run=run,
        others=others,
        result=run.lead,
        comparison=comparison,
        opening=run_report.opening(run),
        audit=next(iter(run_report.audits(run)), None),
        passk=run.results(PassAtK),
        flags=flags_in(run.history),
        no_rollouts=NO_ROLLOUTS,
    )


def compare_page(result: Json, rows: Sequence[Any]) -> str:
    with_score = has_part_credit(attempt for row in rows for attempt in row["arms"].values())
    problems = []
    for row in rows:
        first, *others = (attempt["correct"] for attempt in row["arms"].values())
        marks = {
            "fixed": not first and any(others),
            "broken": first and not all(others),
            "all_wrong": not (first or any(others)),
            "all_right": first and all(others),
            "cut_off": any(attempt["finish"] == "length" for attempt in row["arms"].values()),
        }
        problems.append(_problem(row, row["arms"], with_score, marks))
    bars = [{**pair, "name": wording.pair_title(pair)} for pair in result["pairs"]]
    return _render("compare.html.j2", problems, COMPARE_FILTERS, result=result, with_score=with_score, bars=bars)


def _problem(row: Asked, attempts: Mapping[str, Attempt], with_score: bool, marks: Mapping[str, Any]) -> Json:
    """A problem as data for the page's script. The `marks` that are true say which filters show it."""
    return {
        "id": printable(row["id"]),
        "source": printable(row.get("source", "")),
        "history": wording.roles_and_texts(row.get("history", ())),
        "question": printable(row["question"]),
        "gold": wording.brief(row["gold"]),
        "marks": [mark for mark, applies in marks.items() if applies],
        "arms": [wording.shown_attempt(name, attempt, with_score) for name, attempt in attempts.items()],
    }


def _render(template: str, problems: list[Json], labels: dict[str, str], **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    pages = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        # Markup, a subclass of str, is the template's own and passes untouched.
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.filters |= {each.__name__: each for each in (percent, points, interval, between, p_value, label)}
    pages.filters |= {"tone": lambda lift: metrics.tone(estimate_of(lift)), "count_of": "{:,}".format}
    pages.globals |= {"charts": charts, "metrics": metrics, "run_report": run_report, "wording": wording}
    pages.globals |= {"as_problem": _problem, "has_part_credit": has_part_credit}
    style, script = ((ASSETS / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    ours = f"style-src {_hash(style)}; script-src {_hash(script)}"
    policy = f"default-src 'none'; {ours}; base-uri 'none'; form-action 'none'"
    marks = Counter(mark for problem in problems for mark in problem["marks"])
    page = pages.get_template(template)
    return page.render(values, problems=problems, labels=labels, marks=marks, style=style, script=script, policy=policy)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
