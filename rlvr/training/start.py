"""The adapter that training starts from: where it is, which settings it implies, and whether it can be trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlvr.model import Adapter, Model, open_adapter
from rlvr.model.adapters import TRAINABLE_WITHOUT_VLLM, base_model_of, read_config
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.settings.fields import flag
from rlvr.types import Json

MERGE = "Merge it into its base model with PEFT's merge_and_unload(), and pass that folder as --model."
_UNTRAINABLE = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "megatron_config",
    "monteclora_config",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
    "velora_config",
)
"""Kinds of LoRA that our rollouts, or TRL's copy for the KL reference, are not known to get right."""


@dataclass(frozen=True)
class StartAdapter:
    """It is held in memory, since --overwrite may remove its folder before the model has loaded."""

    adapter: Adapter
    config: Json
    tensors: Json

    def load_into(self, network: Any) -> None:
        from peft import set_peft_model_state_dict

        if unused := set_peft_model_state_dict(network, dict(self.tensors)).unexpected_keys:
            raise UserError(
                f"The adapter in {self.adapter.path} holds {unused[0]}, which its target_modules do not include. "
                "Restore the adapter_config.json that it was saved with."
            )


def find_start(given: str, run: Run | None) -> Path:
    """The given folder, or the run's copy if that folder has gone, so that repeating a command still resumes."""
    if not (run and run.exists) or Path(given).exists():
        return Path(given)
    settings = run.read()["settings"]
    return run.start if settings.get("start_adapter") == given else Path(given)


def implied_settings(path: Path, chosen: Json) -> Json:
    """The adapter fixes the rank, alpha and layers. It also gives the base model, unless the user has chosen one."""
    config = read_config(path)
    implied = {"rank": config["r"], "alpha": config["lora_alpha"]}
    if implied["alpha"] % 1:
        raise UserError(f"The adapter in {path} has lora_alpha {implied['alpha']}, not a whole number. {MERGE}")
    for name, value in implied.items():
        if chosen.get(name, value) != value:
            raise UserError(
                f"{flag(name)} is {chosen[name]}, but the adapter in {path} has {name} {value}, and training goes on "
                f"with its weights. Leave out {flag(name)}."
            )
    if chosen.get("top_layers", 1) != 1:
        raise UserError(f"Training goes on with all the layers that the adapter in {path} has. Leave out --top-layers.")
    implied["top_layers"] = 1.0
    return implied if "model" in chosen else implied | base_model_of(path)


def open_start(path: Path, model: Model, backend: str) -> StartAdapter:
    adapter = open_adapter(path, model, may_be_blank=True)
    assert adapter.fitted is not None
    start = StartAdapter(adapter, adapter.fitted.config, adapter.fitted.tensors())
    faults = [option for option in _UNTRAINABLE if start.config.get(option)]
    faults += [feature for feature in adapter.not_in_vllm if feature not in TRAINABLE_WITHOUT_VLLM]
    if "lm_head" in adapter.layers:
        faults.append("LoRA on lm_head")
    if faults:
        raise UserError(f"Training cannot go on from the adapter in {path}, which has {', '.join(faults)}. {MERGE}")
    if backend != "transformers" and (options := adapter.not_in_vllm):
        raise UserError(
            f"The {backend} back end samples with vLLM, which cannot honour the {', '.join(options)} of the adapter "
            f"in {path}. Pass --backend transformers."
        )
    return start
