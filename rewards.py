"""What counts as right, in both `python train.py` and `python eval.py`.

Define either of these below, and yours replaces the built-in one:

    def extract_answer(text: str) -> str | None: ...
    def is_correct(completion: str, gold: str, cut_off: bool = False) -> bool: ...
"""

from collections.abc import Callable

from rlvr.rewards import extract_answer, is_correct

__all__ = ["extract_answer", "is_correct"]

VERIFIER: str | None = None  # or a built-in one by name: number, text, math or code
FORMAT_WEIGHT: float | None = None  # correctness weighs 1
EXTRA_REWARDS: list[Callable[..., float]] = []  # functions of (completion) or (completion, gold)
