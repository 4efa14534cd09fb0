"""Train a LoRA adapter with GRPO, or resume. `python train.py --help` lists the flags."""

from typing import Any

import data
import model
import rewards
import rlvr
from rlvr.cli import with_flags
from rlvr.experiment import chosen_verifier


def experiment() -> dict[str, Any]:
    """What the three files choose. Any other setting may join them, such as `"steps": 500`."""
    return {
        "model": model.MODEL,
        "instruction": model.INSTRUCTION,
        "shots": model.SHOTS,
        "data": data.DATA,
        "question_column": data.QUESTION_COLUMN,
        "answer_column": data.ANSWER_COLUMN,
        "verifier": chosen_verifier(rewards),
        "format_weight": rewards.FORMAT_WEIGHT,
        "reward": rewards.EXTRA_REWARDS or None,
    }


def train(**flags: Any) -> Any:
    """Sample each problem several times, score the rollouts, and move the adapter towards the better ones."""
    return rlvr.train(defaults=experiment(), **flags)


if __name__ == "__main__":
    with_flags("train", train)
