"""What counts as right, in both `python train.py` and `python eval.py`, and what else training pays for."""

from collections.abc import Callable
from typing import Any

from rlvr.experiment import verifier_of
from rlvr.rewards import extract_answer  # reads a number; define your own, and its answer is compared with the gold

__all__ = ["extract_answer", "is_correct"]

VERIFIER: str | None = None  # or a built-in one by name: number, text, choice, math or code
FORMAT_WEIGHT: float | None = None  # correctness weighs 1
EXTRA_REWARDS: list[Callable[..., Any]] = []  # they take the completion, and by name `gold`, `row` or any column


def is_correct(completion: str, gold: str, cut_off: bool = False) -> bool:
    """The verifier. As it stands it is the one chosen above; edit it, and training and evaluation call yours."""
    return verifier_of(globals()).check(completion, str(gold), cut_off).correct
