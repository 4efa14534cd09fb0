"""A PEFT LoRA folder, identified by its contents and checked against the model before any weights load."""

import re
from dataclasses import dataclass
from pathlib import Path

from rlvr.errors import UserError
from rlvr.files import Json, digest, file_digest, read_json
from rlvr.model.source import Model

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ADDITIVE_INITS = (True, False, "gaussian", "eva", "orthogonal")
"""The values of `init_lora_weights` that leave the base weights alone."""

_LORA_KEY = re.compile(r"base_model\.model\.(?P<module>.+)\.lora_(?P<side>[AB])\.weight")
# vLLM refuses some of these options and, worse, drops the two patterns in silence.
_NOT_IN_VLLM = ("use_dora", "lora_bias", "modules_to_save", "rank_pattern", "alpha_pattern")


@dataclass(frozen=True)
class Adapter:
    path: Path
    digest: str
    rank: int
    layers: frozenset[str]
    """The last part of each adapted module's name, such as q_proj."""
    not_in_vllm: tuple[str, ...] = ()
    """The options it uses that vLLM cannot honour."""
    only_adds: bool = True
    """False if loading it also overwrites base weights, as saved embeddings, biases or PiSSA do."""
    blank: bool = False
    """Whether all its B weights are zero, as before any training."""


def open_adapter(path: Path, model: Model, *, may_be_blank: bool = False) -> Adapter:
    path = path.expanduser().resolve()
    config = read_config(path)
    _check_name(path, config.get("base_model_name_or_path") or "", model)
    tensors = read_tensors(path)
    lora = {key: tensor for key, tensor in tensors.items() if re.search(r"\.lora_[AB]\.(?!bias)", key)}
    _check_tensors(path, tensors, lora, model, config)
    blank = not any(tensor.any() for key, tensor in lora.items() if ".lora_B." in key)
    if blank and not (may_be_blank and lora):
        raise DeadAdapter(path, "all its LoRA B weights are zero")
    special = [option for option in _NOT_IN_VLLM if config.get(option)]
    special += ["bias"] if config.get("bias", "none") != "none" else []
    only_adds = len(lora) == len(tensors) and config.get("init_lora_weights", True) in ADDITIVE_INITS
    layers = frozenset(key.split(".")[-3] for key in lora)
    return Adapter(path, _digest(path), config["r"], layers, tuple(special), only_adds, blank)


def read_config(path: Path) -> Json:
    if missing := [name for name in (CONFIG, WEIGHTS) if not (path / name).is_file()]:
        raise UserError(
            f"There is no adapter in {path}: {missing[0]} is missing. "
            "--adapter takes a folder that PEFT saved, such as grpo-reasoner/lora."
        )
    config = read_json(path / CONFIG)
    if config.get("peft_type") != "LORA":
        raise UserError(f"{path} holds a {config.get('peft_type')} adapter. --adapter takes a LoRA adapter.")
    if not (isinstance(config.get("r"), int) and isinstance(config.get("lora_alpha"), int | float)):
        raise UserError(f"{path / CONFIG} lacks a number for r or lora_alpha. Restore the one that PEFT saved.")
    return config


def adapter_digest(path: Path) -> str | None:
    """None where the folder holds no adapter."""
    return _digest(path) if (path / CONFIG).is_file() and (path / WEIGHTS).is_file() else None


def _digest(path: Path) -> str:
    return digest([read_json(path / CONFIG), file_digest(path / WEIGHTS)])


def _check_name(path: Path, made_for: str, model: Model) -> None:
    """A base model and its instruct twin have the same shapes, so only the name tells them apart."""
    if model.is_local or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", made_for) or Path(made_for).exists():
        return
    if _stem(made_for) != _stem(model.name):
        raise UserError(f"The adapter in {path} was made for {made_for}, not {model.name}. Pass --model {made_for}.")


def _stem(name: str) -> str:
    """Unsloth records the name of its own copy of a model."""
    return re.sub(r"^meta-|(-unsloth)?-bnb-4bit$", "", name.rpartition("/")[2].lower())


def read_tensors(path: Path) -> Json:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return load_file(path / WEIGHTS)
    except SafetensorError as error:
        raise UserError(f"{path / WEIGHTS} is damaged ({error}). Copy it again, or use a checkpoint.") from None


def _check_tensors(path: Path, tensors: Json, lora: Json, model: Model, config: Json) -> None:
    """vLLM skips tensors that match no module without a word, and then serves the base model."""
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(model.config)
    shapes = {name: weight.shape for name, weight in skeleton.named_parameters(remove_duplicate=False)}
    for key, tensor in lora.items():
        match = _LORA_KEY.fullmatch(key)
        shape = shapes.get(f"{match['module']}.weight") if match else None
        if match and shape:
            outputs, inputs = reversed(shape) if config.get("fan_in_fan_out") else shape
            if tensor.shape[1] == inputs if match["side"] == "A" else tensor.shape[0] == outputs:
                continue
        raise UserError(
            f"The adapter in {path} was made for another model: {key} fits no layer of {model.name}. "
            f"Pass the model it was trained on ({config.get('base_model_name_or_path')}) as --model."
        )
    for key, tensor in tensors.items():
        if key in lora:
            rank = tensor.shape[0 if ".lora_A." in key else 1]
            if rank != config["r"] and not config.get("rank_pattern"):
                raise UserError(f"{path / CONFIG} says r={config['r']}, but {key} has rank {rank}. Restore that file.")
        elif shapes.get(key.removeprefix("base_model.model."), tensor.shape) != tensor.shape:
            raise UserError(
                f"The adapter in {path} holds {key} in another size than {model.name} has, as after adding tokens. "
                "Pass the resized model as --model."
            )
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise UserError(f"The adapter in {path} holds NaN or infinity. Use an earlier checkpoint as --adapter.")


class DeadAdapter(UserError):
    def __init__(self, path: Path, sign: str) -> None:
        super().__init__(
            f"The adapter in {path} is dead: {sign}, so it changes nothing and there is no lift to measure. "
            "Check in metrics.jsonl that rewards varied and grad_norm was above zero, and train again."
        )
