"""Several sources as one. Each is split alone, so mixing never moves a problem between train and test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from rlvr.config import label
from rlvr.data.rows import Rows
from rlvr.errors import UserError
from rlvr.types import Problem, Splits


class Mix(tuple[str | Rows, ...]):
    def __str__(self) -> str:
        return label(self)


def mixed(mix: Mix, load: Callable[[str | Rows], Splits]) -> Splits:
    names = [Path(str(source)).name for source in mix]
    if len(set(names)) < len(names):
        names = list(map(str, mix))
    if len(set(names)) < len(names):
        raise UserError(f"--data names one source twice: {mix}. Give each once.")
    sets = dict(zip(names, map(load, mix), strict=True))
    if len(kinds := {splits.kind for splits in sets.values()}) > 1:
        raise UserError(f"{mix} mixes code tasks with questions. Keep one kind.")

    def in_turn(split: str) -> tuple[Problem, ...]:
        """So that the first N problems come from every set."""
        named = [_from(name, getattr(splits, split)) for name, splits in sets.items()]
        return tuple(problem for turn in zip_longest(*named) for problem in turn if problem)

    return Splits(in_turn("train"), in_turn("validation"), in_turn("test"), kinds.pop())


def _from(source: str, problems: Sequence[Problem]) -> list[Problem]:
    return [replace(problem, origin=problem.origin._replace(source=source)) for problem in problems]
