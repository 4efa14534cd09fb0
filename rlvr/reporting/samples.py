"""The terminal view of single problems: base beside tuned, with each extracted answer marked."""

from rich import box
from rich.table import Table
from rich.text import Text

from rlvr.console import printable
from rlvr.reporting.terminal import say, stdout
from rlvr.runs.figures import Attempt, arms_in
from rlvr.runs.summaries import Sample, Samples

SIDE_BY_SIDE = 80
"""The narrowest terminal, in columns, in which two completions are readable side by side."""
ANSWER_LENGTH = 60
COLOURS = {"fixed": "green", "right": "green", "broken": "red", "wrong": "red"}


def show_samples(result: Samples) -> None:
    for row in result["rows"]:
        _show_problem(row)
    more = f" {result['more']} more: raise --show to see them." if result["more"] else ""
    say(f"{result['matched']} of {result['n']} problems match in {result['eval']}.{more}")


def around_answer(attempt: Attempt) -> tuple[str, str, str]:
    """The completion before, in and after its answer. Cut first: spelling out controls moves the offsets."""
    text = attempt["completion"]
    start, end = attempt["span"] or (0, 0)
    return printable(text[:start]), printable(text[start:end]), printable(text[end:])


def brief(answer: str) -> str:
    """One line of an answer, which for a code task is a whole program or its tests."""
    line = " ".join(printable(answer).split())
    return line if len(line) <= ANSWER_LENGTH else line[: ANSWER_LENGTH - 1] + "…"


def remarks(attempt: Attempt) -> list[str]:
    found = ["no usable answer" if attempt["answer"] is None else f"answer {brief(attempt['answer'])}"]
    if attempt["finish"] == "length":
        found.append("cut off")
    if error := attempt["error"]:
        found.append(f"verifier error: {printable(error)}")
    return found


def _show_problem(row: Sample) -> None:
    label = row["outcome"].replace("_", " "), f"bold {COLOURS.get(row['outcome'], '')}"
    stdout.print(Text.assemble((f"#{row['index'] + 1} ", "bold"), label, (f"  {printable(row['id'])}", "dim")))
    stdout.print(Text(printable(row["question"]), overflow="fold"))
    stdout.print(Text.assemble(("gold: ", "dim"), brief(row["gold"])))
    arms = arms_in(row)
    for group in [arms] if stdout.width >= SIDE_BY_SIDE else [[arm] for arm in arms]:
        grid = Table(box=box.ROUNDED, expand=True, border_style="dim", show_header=False, show_lines=True)
        for _ in group:
            grid.add_column(ratio=1, overflow="fold")
        headings, completions = zip(*(_cells(arm, row[arm]) for arm in group), strict=True)
        grid.add_row(*headings)
        grid.add_row(*completions)
        stdout.print(grid)
    say()


def _cells(arm: str, attempt: Attempt) -> tuple[Text, Text]:
    verdict = "right" if attempt["correct"] else "wrong"
    heading = Text.assemble((f"{arm}: ", "bold"), (verdict, COLOURS[verdict]), ", ", ", ".join(remarks(attempt)))
    before, answer, after = around_answer(attempt)
    return heading, Text.assemble(before, (answer, f"bold underline {COLOURS[verdict]}"), after)
