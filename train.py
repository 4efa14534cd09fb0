"""Train a LoRA adapter with GRPO, or resume. `python train.py --help` lists the flags."""

from typing import Any

import data
import model
import rewards
import rlvr
from rlvr.cli import with_flags
from rlvr.experiment import settings_of

SETTINGS: dict[str, Any] = {}  # any other setting, such as {"steps": 500, "lr": 1e-5}


def train(**flags: Any) -> Any:
    """Sample each of data.py's problems several times, and move the adapter towards what rewards.py pays for."""
    experiment = settings_of(model, data, rewards)
    return rlvr.train(defaults=experiment | SETTINGS, **flags)


if __name__ == "__main__":
    with_flags("train", train)
