"""Reinforcement learning with verifiable rewards, and a lift you can believe.

The names below, with `extract_answer` and `is_correct` in `rlvr.rewards`, are the whole Python API.
"""

import os

from rlvr.api import choice, contamination, evaluate, judge, passk, perplexity
from rlvr.errors import UserError

__all__ = ["UserError", "choice", "contamination", "evaluate", "judge", "passk", "perplexity"]

# Nothing leaves the machine unless the user says so. The libraries read these when they are imported.
for _name in (
    "HF_HUB_DISABLE_TELEMETRY",
    "VLLM_NO_USAGE_STATS",
    "UNSLOTH_DISABLE_STATISTICS",
    "DO_NOT_TRACK",
):
    os.environ.setdefault(_name, "1")
os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
# Otherwise torch sends a few plain products on a GPU to Triton, which needs a C compiler and a recent card.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
