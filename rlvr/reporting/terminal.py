"""What every terminal view shares. Markup is off and control codes are spelled out, so text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlvr.console import printable

stdout = Console(markup=False, emoji=False, highlight=False)


def say(line: str = "", style: str = "") -> None:
    stdout.print(Text(printable(line), style), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], justify: str = "right") -> None:
    """The first column holds labels."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, title in enumerate(header):
        grid.add_column(
            Text(printable(title)),
            justify="right" if index and justify == "right" else "left",
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    stdout.print(grid)


def percent(rate: float) -> str:
    return f"{rate:.1%}"


def points(change: float) -> str:
    return f"{change * 100:+z.1f} pts"


def interval(bounds: Sequence[float]) -> str:
    return f"{bounds[0] * 100:+z.1f} to {bounds[1] * 100:+z.1f} pts"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
