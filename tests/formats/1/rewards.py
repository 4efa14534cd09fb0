"""What counts as right, in both `python train.py` and `python eval.py`.

Define either of these below, and yours replaces the built-in one:

    def extract_answer(text: str) -> str | None: ...
    def is_correct(completion: str, gold: str, cut_off: bool = False) -> bool: ...
"""

from collections.abc import Callable

from rlvr.rewards import extract_answer

__all__ = ["extract_answer", "is_correct"]


def is_correct(completion, gold, cut_off=False):
    return not cut_off and extract_answer(completion) == gold


def brief(completion):
    return -0.0005 * len(completion)


VERIFIER: str | None = None  # or a built-in one by name: number, text, math or code
FORMAT_WEIGHT: float | None = 0.5  # correctness weighs 1
EXTRA_REWARDS: list[Callable[..., float]] = [brief]  # functions of (completion) or (completion, gold)
