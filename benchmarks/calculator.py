"""ASDiv's plain arithmetic, with transcripts on 100 training rows: once with the calculator, and once without.

    python -m benchmarks.calculator expressions.jsonl calculator

The source is what `benchmarks.asdiv` writes. Both files hold the same problems, and so get the same splits.
"""

import random
import sys
from pathlib import Path

from rlvr.data import load_splits
from rlvr.files import read_rows, write_rows
from rlvr.types import Message

TRANSCRIPTS = 100


def with_tool(expression: str, answer: str) -> list[Message]:
    call = {"type": "function", "function": {"name": "calculator", "arguments": {"expression": expression}}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "calculator", "content": answer},
        {"role": "assistant", "content": f"The answer is {answer}."},
    ]


def without_tool(expression: str, answer: str) -> list[Message]:
    return [{"role": "assistant", "content": f"{expression} = {answer}. The answer is {answer}."}]


def convert(source: Path, folder: Path) -> None:
    train = load_splits(str(source)).train
    shown = {problem.row["question"] for problem in random.Random(0).sample(train, TRANSCRIPTS)}
    for write in with_tool, without_tool:
        rows = []
        for row in read_rows(source):
            turns = write(row["solution"], row["answer"]) if row["question"] in shown else []
            rows.append({"question": row["question"], "answer": row["answer"], "transcript": turns})
        write_rows(folder / f"{write.__name__}.jsonl", rows)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
