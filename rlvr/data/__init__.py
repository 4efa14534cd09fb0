"""Problems and their splits."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rlvr.data.problem import Problem, Splits
from rlvr.data.splitting import hold_out_validation

__all__ = ["Layout", "Problem", "Splits", "load_splits", "load_test"]


@dataclass(frozen=True)
class Layout:
    question_column: str | None = None
    answer_column: str | None = None
    decimal: Literal["point", "comma"] | None = None


def load_splits(source: str, layout: Layout = Layout(), *, validation_size: int = 200) -> Splits:  # noqa: B008
    if source == "demo":
        from rlvr.data.demo import demo_splits

        splits = demo_splits()
        return replace(splits, validation=splits.validation[:validation_size])
    train, validation = hold_out_validation(_read(Path(source, "train.jsonl")), validation_size)
    return Splits(train, validation, _read(Path(source, "test.jsonl")))


def load_test(source: str, layout: Layout = Layout()) -> Splits:  # noqa: B008
    return load_splits(source, layout)


def _read(path: Path) -> tuple[Problem, ...]:
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    return tuple(Problem(row["question"], row["answer"].rpartition("####")[2].strip()) for row in rows)
