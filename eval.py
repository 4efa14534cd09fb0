"""Measure pass@1 on held-out problems, adapter off and on. `python eval.py --help` lists the flags."""

from typing import Any

import data
import model
import rewards
import rlvr
from rlvr import scripting
from rlvr.cli import with_flags
from rlvr.experiment import settings_of


def evaluate(**flags: Any) -> Any:
    """Decode the test split greedily with the run's model, data and prompt, and score both arms with rewards.py."""
    return rlvr.evaluate(defaults=settings_of(model, data, rewards), **flags)


def pass_at_1(use_lora: bool, n: int = 200) -> float:
    """For scripts: the share of the default run's first `n` test problems that one arm solves."""
    return scripting.pass_at_1(use_lora, n, settings_of(model, data, rewards))


if __name__ == "__main__":
    with_flags("eval", evaluate)
