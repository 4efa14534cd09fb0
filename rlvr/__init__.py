"""Reinforcement learning with verifiable rewards, and a lift you can believe.

Each function takes its command's flags as keywords, and returns the object that `--json` prints.
A keyword that is None counts as not given, and a mistake raises `UserError`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlvr.notices import UserError

__all__ = ["UserError", "ask", "audit", "check", "compare", "evaluate", "export", "grade", "predict", "report", "run"]
__all__ += ["choice", "contamination", "judge", "passk", "perplexity", "train"]

if TYPE_CHECKING:
    from rlvr.commands.ask import ask
    from rlvr.commands.audit import audit
    from rlvr.commands.check import check
    from rlvr.commands.choice import choice
    from rlvr.commands.compare import compare
    from rlvr.commands.contamination import contamination
    from rlvr.commands.evaluate import evaluate
    from rlvr.commands.export import export
    from rlvr.commands.grade import grade
    from rlvr.commands.judge import judge
    from rlvr.commands.passk import passk
    from rlvr.commands.perplexity import perplexity
    from rlvr.commands.predict import predict
    from rlvr.commands.report import report
    from rlvr.commands.run import run
    from rlvr.commands.train import train
else:

    def __getattr__(name: str) -> Any:
        """On use, so that importing the verifiers or an engine imports nothing else."""
        if name not in __all__:
            raise AttributeError(f"module 'rlvr' has no attribute {name!r}")
        return getattr(import_module(f"rlvr.commands.{name}"), name)

    def __dir__() -> list[str]:
        return __all__


# Nothing leaves the machine unless the user says so. The libraries read these when they are imported.
for _name in ("HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS", "UNSLOTH_DISABLE_STATISTICS", "DO_NOT_TRACK"):
    os.environ.setdefault(_name, "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
# Otherwise torch sends a few plain products on a GPU to Triton, which needs a C compiler and a recent card.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
# On a CPU, oneDNN and torch each cache 1,024 kernels by input shape, and our shapes keep changing. That takes 600 MB.
for _name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_name, "64")
