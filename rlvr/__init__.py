"""Reinforcement learning with verifiable rewards, and a lift you can believe."""

import os

# Nothing leaves the machine unless the user says so. The libraries read these when they are imported.
for _name in (
    "HF_HUB_DISABLE_TELEMETRY",
    "VLLM_NO_USAGE_STATS",
    "UNSLOTH_DISABLE_STATISTICS",
    "DO_NOT_TRACK",
):
    os.environ.setdefault(_name, "1")
os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
