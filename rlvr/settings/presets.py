"""The presets, which give the settings their starting values."""

from rlvr import hardware
from rlvr.types import Json

_GSM8K = {"data": "gsm8k", "max_tokens": 1024, "train_max_tokens": 512}
PRESETS: dict[str, Json] = {
    "gsm8k": {"model": "Qwen/Qwen2.5-3B", **_GSM8K},
    "gsm8k-small": {"model": "Qwen/Qwen2.5-1.5B", **_GSM8K},
    "demo": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "data": "demo",
        "shots": 1,
        "max_tokens": 256,
        "steps": 30,
        "prompts_per_step": 16,
        "lr": 3e-4,
        "warmup_steps": 0,
        "rank": 16,
        "validation_size": 100,
        "validate_every": 6,
        "save_every": 6,
    },
}

# The demo preset serves any model and task on a CPU, so what was tuned on the demo applies only where it was tuned.
_WITH_THE_DEMOS_PROBLEMS = {"max_tokens": 48}
_WITH_ITS_MODEL_TOO = {
    "shots": 8,
    "shots_from": "across",
    "train_max_tokens": 34,
    "lr": 7e-4,
    "top_layers": 0.5,
    "steps": 24,
    "validate_every": 12,
}


def preset_name(asked: str | None = None) -> str:
    """On a GPU, auto is the preset whose model anyone may use commercially."""
    if asked and asked != "auto":
        return asked
    return "gsm8k-small" if hardware.gpus() else "demo"


def preset_layer(name: str, chosen: Json) -> Json:
    """The preset's values for a run in which the user has chosen these settings."""
    layer = PRESETS[name] | (_demo_tuning(chosen) if name == "demo" else {})
    if chosen.get("control"):
        layer["dynamic_sampling"] = False  # it would let correctness back in, through the choice of problems
    return layer


def _demo_tuning(chosen: Json) -> Json:
    if not str(chosen.get("data") or "demo").startswith("demo"):
        return {}
    is_the_demo = all(chosen.get(name, PRESETS["demo"][name]) == PRESETS["demo"][name] for name in ("model", "data"))
    return _WITH_THE_DEMOS_PROBLEMS | (_WITH_ITS_MODEL_TOO if is_the_demo else {})
