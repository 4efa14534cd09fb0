"""Every setting, typed once. Flags, help, TOML keys and validation all derive from these classes.

Later layers win: defaults, the preset, the experiment files, `--config`, flags.
"""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Parameter
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlvr import hardware
from rlvr.errors import UserError
from rlvr.files import Json

Preset = Literal["auto", "gsm8k", "gsm8k-small", "demo"]
Switch = Annotated[bool, Parameter(negative=())]
"""A flag that no file can turn on, and so needs no `--no-` twin."""
S = TypeVar("S", bound="Strict")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @property
    def given(self) -> Json:
        """The values that were set on purpose."""
        return self.model_dump(exclude_unset=True, exclude_none=True)


class ModelSettings(Strict):
    model: str = ""
    """A hub id or a model folder."""
    revision: str | None = None
    """The hub branch or commit of the model."""
    backend: hardware.Backend = "auto"
    """What does the work; auto follows the hardware."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Precision of the base weights; auto follows the hardware."""
    load_in_4bit: bool = False
    """Quantise the base weights with bitsandbytes (CUDA only)."""
    gpu_memory: float | None = Field(default=None, gt=0, lt=1)
    """The share of GPU memory that vLLM may take."""
    tensor_parallel: int = Field(default=1, ge=1)
    """How many GPUs vLLM spreads the model over in evaluation."""


class DataSettings(Strict):
    data: str = ""
    """gsm8k, demo, another built-in name, a hub id, a file, or a folder of splits."""
    question_column: str | None = None
    """The column that holds the question, if its name is unusual."""
    answer_column: str | None = None
    """The column that holds the gold answer, if its name is unusual."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the data file, where the file leaves it open."""


class TaskSettings(ModelSettings, DataSettings):
    """All that decides a completion and its verdict."""

    verifier: str = "auto"
    """number, text, math, code or file.py:function; auto is code for code tasks, else number."""
    prompt_style: Literal["auto", "chat", "plain"] = "auto"
    """auto is chat for an instruct model and plain for a pretrained one."""
    instruction: str | None = None
    """Replaces the built-in instruction that asks for the answer format."""
    shots: int = Field(default=0, ge=0)
    """Worked examples in the prompt, taken from the train split."""
    thinking: bool = False
    """Switch on the thinking mode of templates that have one."""
    max_tokens: int = Field(default=1024, ge=1)
    """The most tokens in a completion."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seeds the adapter, the order of problems and sampling."""


class Settings(TaskSettings):
    """All that decides a training run."""

    steps: int = Field(default=250, ge=1)
    """Optimiser steps."""
    prompts_per_step: int = Field(default=16, ge=1)
    """Problems in a step, over all GPUs together."""
    generations: int = Field(default=8, ge=2)
    """Completions sampled for each problem."""
    micro_batch: int | None = Field(default=None, ge=1)
    """The most completions in one backward pass; changes memory use, not the result."""
    train_max_tokens: int | None = Field(default=None, ge=1)
    """A token budget for training alone, in place of --max-tokens."""
    temperature: float = Field(default=1.0, ge=0)
    """Sampling temperature."""
    lr: float = Field(default=3e-5, gt=0)
    """Learning rate, constant after the warm-up."""
    warmup_steps: int = Field(default=10, ge=0)
    """Steps over which the learning rate rises from zero."""
    rank: int = Field(default=32, ge=1, le=512)
    """LoRA rank."""
    alpha: int = Field(default=32, ge=1)
    """LoRA alpha."""
    loss: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    """How TRL averages the loss over tokens."""
    beta: float = Field(default=0.0, ge=0)
    """Weight of the KL penalty against the base model."""
    format_weight: float = Field(default=0.2, ge=0)
    """Weight of the format reward; correctness has weight 1."""
    reward: tuple[str, ...] = ()
    """An extra reward, as file.py:function. May be repeated."""
    control: Literal["random", "format"] | None = None
    """Train a control: on coin flips, or on the format reward alone."""
    dynamic_sampling: bool = False
    """Favour problems that are solved only sometimes, and rest the others."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first N problems."""
    validation_size: int = Field(default=200, ge=0)
    """The most problems cut from the train split for validation."""
    validate_every: int = Field(default=25, ge=0)
    """Steps between validations; 0 turns them off."""
    keep: Literal["last", "best"] = "last"
    """Which weights become the adapter: the last, or the best on validation."""
    save_every: int = Field(default=25, ge=1)
    """Steps between checkpoints."""
    report_to: Literal["none", "tensorboard", "wandb"] = "none"
    """Where metrics go besides metrics.jsonl."""
    on_trouble: Literal["stop", "warn"] = "stop"
    """What to do when the run looks wasted."""


_GSM8K = {"data": "gsm8k", "max_tokens": 1024, "train_max_tokens": 512}

PRESETS: dict[str, Json] = {
    "gsm8k": {"model": "Qwen/Qwen2.5-3B", **_GSM8K},
    "gsm8k-small": {"model": "Qwen/Qwen2.5-1.5B", **_GSM8K},
    "demo": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "data": "demo",
        "shots": 1,
        "max_tokens": 48,
        "steps": 30,
        "prompts_per_step": 8,
        "temperature": 0.8,
        "lr": 3e-4,
        "warmup_steps": 0,
        "rank": 16,
        "validation_size": 100,
        "validate_every": 10,
        "save_every": 5,
    },
}


def preset_name(asked: str | None) -> str:
    """On a GPU, auto is the preset whose model anyone may use commercially."""
    if asked and asked != "auto":
        return asked
    return "gsm8k-small" if hardware.gpus() else "demo"


def preset_layer(name: str, data: str | None) -> Json:
    """The demo's 48 tokens suit only its own problems."""
    roomier = name == "demo" and not (data or "demo").startswith("demo")
    return PRESETS[name] | ({"max_tokens": 256} if roomier else {})


def layered(*layers: Json) -> Json:
    """A layer that names another model or other data drops what described the earlier one."""
    merged: Json = {}
    for layer in layers:
        if "max_tokens" in layer:  # so that --max-tokens is the budget of whichever command it is given to
            merged.pop("train_max_tokens", None)
        if "model" in merged and layer.get("model", merged["model"]) != merged["model"]:
            merged.pop("revision", None)
        if "data" in merged and layer.get("data", merged["data"]) != merged["data"]:
            merged = {key: value for key, value in merged.items() if key not in DataSettings.model_fields}
        merged |= layer
    return merged


def only(kind: type[Strict], values: Json) -> Json:
    return {key: value for key, value in values.items() if key in kind.model_fields}


def read_config(path: Path | None) -> Json:
    """A TOML file of settings, checked. It may also name a `preset`."""
    if path is None:
        return {}
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read --config {path}: {error}. It should be a UTF-8 TOML file.") from None
    values = {key.replace("-", "_"): value for key, value in values.items()}
    return build(_ConfigFile, values, f" in {path}").given


class _ConfigFile(Settings):
    preset: Preset | None = None


def build(kind: type[S], values: dict[str, Any], where: str = "") -> S:
    try:
        return kind(**values)
    except ValidationError as error:
        raise UserError(explain(error, list(kind.model_fields), where)) from None


def explain(error: ValidationError, known: list[str], where: str = "") -> str:
    fault = error.errors()[0]
    name = str(fault["loc"][0])
    if fault["type"] != "extra_forbidden":
        return f"{flag(name)} cannot be {fault['input']}{where}. {fault['msg']}."
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean `{close[0]}`?" if close else "The command's --help lists the settings."
    return f"Unknown setting `{name}`{where}. {hint}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
