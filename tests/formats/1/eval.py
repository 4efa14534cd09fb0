"""Measure pass@1 on held-out problems, adapter off and on. `python eval.py --help` lists the flags."""

import data
import model
import rewards
from rlvr import scripting
from rlvr.cli import script
from rlvr.experiment import settings_of


def experiment() -> dict:
    """The settings that the three files choose."""
    return settings_of(model, data, rewards)


def pass_at_1(use_lora: bool, n: int = 200) -> float:
    """For scripts: the share of the default run's first `n` test problems that one arm solves."""
    return scripting.pass_at_1(use_lora, n, experiment())


if __name__ == "__main__":
    script("eval", model, data, rewards)
