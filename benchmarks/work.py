"""What every contender is given, and what it reports."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.random_model import INSTRUCTION
from rlvr import hardware
from rlvr.jobs.options import TrainOptions
from rlvr.jobs.resolve import resolve
from rlvr.settings.fields import Preset, Settings, Strict, Switch, build
from rlvr.settings.presets import PRESETS, preset_name
from rlvr.types import Json

Part = Literal["decode", "scale", "train", "verify", "choice"]


class Work(Strict):
    only: tuple[Part, ...] = ()
    """Run just this part. May be repeated."""
    preset: Preset | None = None
    """Gives the model, and the settings of the training step. The default is that of `rlvr train`."""
    backend: hardware.Backend = "auto"
    """Our back end."""
    model: str | None = None
    """Replaces the preset's model."""
    random: Switch = False
    """Download nothing: decode and train on random weights in the preset's shape, with replies of fixed length."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The precision of every contender."""
    gsm8k: str = "gsm8k"
    """GSM8K's hub name or folder."""
    mmlu: str = "mmlu"
    """MMLU's hub name or folder."""
    subject: str = "marketing"
    """The MMLU subject to score."""
    problems: int = 128
    """Problems to decode."""
    questions: int = 48
    """MMLU questions to score."""
    max_tokens: int = 200
    """The most tokens in a decoded completion."""
    steps: int = 2
    """Training steps to time."""
    peer_micro_batch: int | None = None
    """The most completions in one of TRL's backward passes. The default is what we take."""
    vllm_python: str | None = None
    """Without a GPU: a Python that has vLLM's CPU build, such as .venv-vllm/bin/python."""

    def settings(self, **changes: object) -> Settings:
        preset = preset_name(self.preset)
        chosen: Json = {"preset": preset, "backend": self.backend, "model": self.model, "dtype": self.dtype}
        chosen["overwrite"] = True  # or a run in the default folder would lend its settings
        if self.random:  # no reply is right, so only coin flips give the backward pass work to do
            budget = PRESETS[preset]["max_tokens"]
            chosen |= {"data": self.gsm8k, "instruction": INSTRUCTION, "max_tokens": budget, "control": "random"}
        return resolve(build(TrainOptions, chosen | changes)).settings


@dataclass(frozen=True)
class Timing:
    """Loading the model is never timed."""

    amount: float
    seconds: float
    flop: float = 0
    """The least arithmetic that the work needs, where that is known."""

    @property
    def rate(self) -> float:
        return self.amount / self.seconds
