"""The problems as data for the page's script, which draws only the few in view."""

from collections.abc import Sequence

from rlvr.console import printable
from rlvr.files import Json
from rlvr.reporting.page.run_report import RunReport
from rlvr.reporting.samples import around_answer, brief, earlier_turns, has_part_credit, remarks, said
from rlvr.runs.figures import Asked, Attempt, arms_in
from rlvr.runs.results import outcome, was_cut_off

LABELS = {
    "fixed": "Fixed",
    "broken": "Broken",
    "both_wrong": "Both wrong",
    "both_right": "Both right",
    "right": "Right",
    "wrong": "Wrong",
    "cut_off": "Cut off",
    "flagged": "Overlaps train",
    "disagree": "Runs disagree",
}


def listed(run: RunReport, others: Sequence[RunReport]) -> list[Json]:
    """The first run's problems, each with the tuned completion of every other run that has it."""
    tables = [(other.name, {row["id"]: row for row in other.rows}) for other in others]
    scored = has_part_credit(row[name] for each in (run, *others) for row in each.rows for name in arms_in(row))
    found = []
    for row in run.rows:
        rivals = [(f"tuned: {name}", table[row["id"]]["tuned"]) for name, table in tables if row["id"] in table]
        arms = [("base", row["base"])]
        if "tuned" in row:
            arms.append((f"tuned: {run.name}" if others else "tuned", row["tuned"]))
        marks = {
            outcome(row): True,
            "cut_off": was_cut_off(row),
            "flagged": row["flagged"],
            "disagree": any(rival["correct"] != row["tuned"]["correct"] for _, rival in rivals),
        }
        found.append(
            {
                **asked(row),
                "marks": [mark for mark, applies in marks.items() if applies],
                "arms": [arm(name, attempt, scored) for name, attempt in (*arms, *rivals)],
            }
        )
    return found


def asked(row: Asked) -> Json:
    return {
        "id": printable(row["id"]),
        "source": printable(row.get("source", "")),
        "history": said(row.get("history", ())),
        "question": printable(row["question"]),
        "gold": brief(row["gold"]),
    }


def arm(name: str, attempt: Attempt, scored: bool) -> Json:
    # Cut here, because a span counts code points and JavaScript counts UTF-16 units.
    return {
        "name": printable(name),
        "correct": attempt["correct"],
        "remarks": " · ".join(remarks(attempt, scored)),
        "turns": earlier_turns(attempt),
        "parts": around_answer(attempt),
    }
