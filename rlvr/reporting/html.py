"""One self-contained HTML page from saved results.

Text stays text three times over: the template escapes everything, the script sets only `textContent`, and the
content security policy admits nothing but our own script and style sheet, by hash.
"""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlvr.console import printable
from rlvr.files import Json
from rlvr.reporting import html_charts, html_problems, html_tables, lift
from rlvr.reporting.html_findings import Findings
from rlvr.reporting.terminal import interval, p_value, percent, points, say, table

ASSETS = Path(__file__).parent / "assets"


def show_report(result: Json) -> None:
    if comparison := result["comparison"]:
        say(f"on {comparison['n']} shared problems")
        header = ["run", "base", "tuned", "lift", "against the first (95% interval)"]
        table(header, map(_compared, comparison["runs"]))
        say()
    if result["stale"]:
        say(f"Left out, because they measured other weights: {', '.join(result['stale'])}", "yellow")
    say(f"report: {result['report']}")


def _compared(run: Json) -> list[str]:
    versus = run["against_first"]
    rates = [percent(run[arm]["pass_at_1"]) for arm in ("base", "tuned")]
    difference = f"{points(versus['lift'])} ({interval(versus['lift_ci'])})" if versus else ""
    return [run["name"], *rates, points(run["lift"]), difference]


def render(run: Findings, others: Sequence[Findings], comparison: Json | None) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    pages = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.filters |= {show.__name__: show for show in (percent, points, interval, p_value, html_tables.tone)}
    pages.filters["count_of"] = "{:,}".format
    style, script = ((ASSETS / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    result = run.evaluation.result if run.evaluation else None
    problems = html_problems.problems(run, others)
    return pages.get_template("report.html.j2").render(
        run=run,
        others=others,
        result=result,
        comparison=comparison,
        audit=max(run.of_kind("audit"), key=_thoroughness, default=None),
        problems=problems,
        labels=html_problems.LABELS,
        filters=html_problems.filters(problems),
        charts=html_charts,
        tables=html_tables,
        wording=lift,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'",
    )


def _thoroughness(audit: Json) -> tuple[bool, int]:
    """A quick audit must not hide what a fuller one found."""
    return "limit" not in audit.get("options", {}), sum(check["status"] != "not run" for check in audit["checks"])


def _spelled_out(value: Any) -> Any:
    """Markup, a subclass of str, is the template's own and passes untouched."""
    return printable(value) if type(value) is str else value


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
