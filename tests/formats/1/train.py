"""Train a LoRA adapter with GRPO, or resume. `python train.py --help` lists the flags."""

import data
import model
import rewards
from rlvr.cli import script

if __name__ == "__main__":
    script("train", model, data, rewards)
