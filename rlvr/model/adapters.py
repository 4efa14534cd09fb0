"""A PEFT LoRA folder, identified by its contents and checked against the model before any weights load.

Its two files are read once. What is hashed, checked and loaded is those bytes, and never the folder again.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlvr.files import bytes_digest, digest, read_json, stamps, write_bytes, write_json
from rlvr.model.lora_targets import decoder_blocks, modules_of
from rlvr.model.source import Model
from rlvr.notices import UserError, warn
from rlvr.types import Json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
READ_ATTEMPTS = 3
ADDITIVE_INITS = (True, False, "gaussian", "eva", "orthogonal")
"""The values of `init_lora_weights` that leave the base weights alone."""

USE_RESIZED = "Save the resized model with the adapter's tokenizer, and pass that folder as --model."

_RESTORE = "Copy it again, or use a checkpoint. If it is a run's, repeating the training command writes it again."
_PEFT = "base_model.model."
_LORA_KEY = re.compile(r"base_model\.model\.(?P<module>.+)\.lora_(?P<side>[AB])\.weight")
_ZERO_AT_FIRST = re.compile(r"\.lora_(B\.|embedding_A)")
TRAINABLE_WITHOUT_VLLM = ("use_dora", "lora_bias", "modules_to_save", "rank_pattern", "alpha_pattern")
"""vLLM refuses some of these options and, worse, silently ignores the two patterns."""


@dataclass(frozen=True, repr=False)
class AdapterFiles:
    path: Path
    config: Json
    weights: bytes

    @cached_property
    def digest(self) -> str:
        return digest([self.config, bytes_digest(self.weights)])

    def tensors(self) -> Json:
        from safetensors import SafetensorError
        from safetensors.torch import load

        try:
            return load(self.weights)
        except SafetensorError as error:
            raise UserError(f"{self.path / WEIGHTS} is damaged ({error}). {_RESTORE}") from None

    def naming(self, model: Model | None) -> "AdapterFiles":
        """With the model's public name in the config, in place of this machine's cache path."""
        modules = self.config.get("target_modules", [])
        changes = {
            "base_model_name_or_path": model.name if model else "",
            "revision": model.revision if model and not model.is_local else None,
            "target_modules": sorted(modules) if isinstance(modules, list) else modules,  # PEFT writes a set
        }
        return AdapterFiles(self.path, self.config | changes, self.weights)

    def write(self, folder: Path) -> None:
        write_json(folder / CONFIG, self.config)
        write_bytes(folder / WEIGHTS, self.weights)


@dataclass(frozen=True)
class Adapter:
    path: Path
    """Where it was found. Another adapter may be there by now, so load it from `folder()`."""
    digest: str
    rank: int
    layers: frozenset[str]
    """The last part of each adapted module's name, such as q_proj."""
    not_in_vllm: tuple[str, ...] = ()
    """Its features that vLLM does not support."""
    only_adds: bool = True
    """False if loading it also overwrites base weights, as saved embeddings, biases or PiSSA do."""
    blank: bool = False
    """Whether its LoRA update is zero, as before any training."""
    vocabulary: int | None = None
    """The rows of the embeddings that it holds, if it holds any."""
    files: AdapterFiles | None = field(default=None, compare=False)
    """None for a trainer's snapshot, whose `path` nothing else writes to."""
    fitted: AdapterFiles | None = field(default=None, compare=False)
    """What is loaded: `files`, under the names that this model's class has for its layers."""

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A folder with exactly the weights that `digest` identifies, since PEFT and vLLM load only from one."""
        if self.fitted is None:
            yield self.path
            return
        with TemporaryDirectory(prefix="rlvr-lora-") as folder:
            self.fitted.write(Path(folder))
            yield Path(folder)

    def load_onto(self, network: Any) -> Any:
        """A PEFT model around `network`, which this changes."""
        from peft import PeftModel

        if self.vocabulary:
            network.resize_token_embeddings(self.vocabulary, mean_resizing=False)
        with self.folder() as folder:
            return PeftModel.from_pretrained(network, folder, torch_device=str(network.device))


class DeadAdapter(UserError):
    def __init__(self, path: Path, evidence: str) -> None:
        super().__init__(
            f"The adapter in {path} is dead: {evidence}, so it changes nothing and there is no lift to measure. "
            "Check in metrics.jsonl that rewards varied and grad_norm was above zero, and train again."
        )


def read_files(path: Path) -> AdapterFiles:
    """Read both files as they were at one moment, even if a trainer is replacing them."""
    both = path / CONFIG, path / WEIGHTS
    for _ in range(READ_ATTEMPTS):
        before = stamps(both)
        with suppress(FileNotFoundError):
            files = AdapterFiles(path, read_config(path), (path / WEIGHTS).read_bytes())
            if stamps(both) == before:
                return files
    raise UserError(f"The adapter in {path} keeps changing as it is read. Wait until it has been written.")


def read_config(path: Path) -> Json:
    if missing := [name for name in (CONFIG, WEIGHTS) if not (path / name).is_file()]:
        raise UserError(
            f"There is no adapter in {path}: {missing[0]} is missing. "
            "--adapter takes a folder that PEFT saved, such as grpo-reasoner/lora."
        )
    config = read_json(path / CONFIG, _RESTORE)
    if config.get("peft_type") != "LORA":
        raise UserError(f"{path} holds a {config.get('peft_type')} adapter. --adapter takes a LoRA adapter.")
    if not (isinstance(config.get("r"), int) and isinstance(config.get("lora_alpha"), int | float)):
        raise UserError(f"{path / CONFIG} lacks a number for r or lora_alpha. Restore the one that PEFT saved.")
    return config


def base_model_of(adapter: Path) -> Json:
    """The `model` and `revision` settings that the adapter's config names."""
    config = read_config(adapter)
    base = config.get("base_model_name_or_path")
    if not base or (Path(base).is_absolute() and not Path(base).is_dir()):
        cause = f"was made for {base}, which is not on this machine" if base else "names no base model"
        raise UserError(f"The adapter in {adapter} {cause}. Pass its base model as --model.")
    return {"model": base, "revision": config.get("revision")}


def adapter_digest(path: Path) -> str | None:
    """None where the folder holds no adapter."""
    try:
        return read_files(path).digest
    except UserError:
        return None


def open_adapter(path: Path, model: Model, *, may_be_blank: bool = False) -> Adapter:
    found = read_files(path.expanduser().resolve())
    _check_name(found.path, found.config.get("base_model_name_or_path") or "", model)
    files = _fitted_to(model, found)
    path, config = files.path, files.config
    tensors, skeleton = files.tensors(), model.skeleton()
    vocabulary = _saved_vocabulary(files, tensors, model, skeleton)
    resized = vocabulary not in (None, skeleton.get_input_embeddings().num_embeddings)
    if resized:
        skeleton.resize_token_embeddings(vocabulary, mean_resizing=False)
    lora = {key: tensor for key, tensor in tensors.items() if re.search(r"\.lora_[AB]\.(?!bias)", key)}
    _check_tensors(files, tensors, lora, model, skeleton)
    whole = [key for key in tensors if ".lora_" not in key]
    blank = not any(tensor.any() for key, tensor in tensors.items() if _ZERO_AT_FIRST.search(key))
    if blank and not whole and not (may_be_blank and lora):
        raise DeadAdapter(path, "all its LoRA B weights are zero")
    return Adapter(
        path,
        found.digest,
        config["r"],
        layers=frozenset(key.split(".")[-3] for key in lora),
        not_in_vllm=("resized embeddings",) if resized else tuple(_not_in_vllm(config, tensors, whole)),
        only_adds=not whole and config.get("init_lora_weights", True) in ADDITIVE_INITS,
        blank=blank,
        vocabulary=vocabulary,
        files=found,
        fitted=files,
    )


def peft_shapes(files: AdapterFiles, skeleton: Any) -> Json:
    """The shape of each tensor that PEFT expects of an adapter with this config. It changes `skeleton`."""
    import torch
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict

    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        config = LoraConfig.from_peft_type(**files.config | {"init_lora_weights": True})
        network = get_peft_model(skeleton, config, low_cpu_mem_usage=True)
        tensors = get_peft_model_state_dict(network, save_embedding_layers=False)
    return {key: tensor.shape for key, tensor in tensors.items()}


def _fitted_to(model: Model, files: AdapterFiles) -> AdapterFiles:
    """For a vision-language model, the same update under this model's layer names.

    The adapter may have been saved from the text model alone, or with LoRA on encoders that was never trained.
    """
    from safetensors.torch import save

    if model.config.get_text_config() is model.config:
        return files
    blocks, _ = decoder_blocks(model, model.skeleton())
    decoder = blocks.rpartition(".")[0]
    saved = files.tensors()
    tensors = dict(saved)
    if any(key.startswith(f"{_PEFT}model.layers.") for key in saved):
        tensors = {key.replace(f"{_PEFT}model.", f"{_PEFT}{decoder}.", 1): tensor for key, tensor in saved.items()}
    for name in modules_of(tensors):
        update = tensors.get(f"{_PEFT}{name}.lora_B.weight")
        if not name.startswith(f"{decoder}.") and name != "lm_head" and update is not None and not update.any():
            tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith(f"{_PEFT}{name}.")}
    if tensors.keys() == saved.keys():
        return files
    layers = {"exclude_modules": None, "layers_to_transform": None, "layers_pattern": None}
    return AdapterFiles(files.path, files.config | layers | {"target_modules": modules_of(tensors)}, save(tensors))


def _saved_vocabulary(files: AdapterFiles, tensors: Json, model: Model, skeleton: Any) -> int | None:
    """The number of rows in the adapter's own embeddings, if any. They must be able to replace the model's."""
    names = {module: name for name, module in skeleton.named_modules()}
    first, last = skeleton.get_input_embeddings(), skeleton.get_output_embeddings()
    saved = {
        name: len(tensor)
        for name in (names[first], names[last])
        for key, tensor in tensors.items()
        if key.startswith(f"{_PEFT}{name}.") and key.endswith(".weight") and ".lora_" not in key
    }
    usual = first.num_embeddings
    rows = max(set(saved.values()) - {usual}, default=usual)
    resized = f"The adapter in {files.path} was trained with embeddings resized from {usual} to {rows} rows"
    # `modules_to_save` makes a copy of a layer, which is tied to no other.
    tied = first.weight is last.weight and not files.config.get("modules_to_save")
    if rows != usual and len(saved) < (1 if tied else 2):
        lacking = next(names[layer] for layer in (first, last) if names[layer] not in saved)
        raise UserError(f"{resized}, and does not hold the resized {lacking}. {USE_RESIZED}")
    if rows < min(usual, len(model.tokenizer)):
        raise UserError(f"{resized}, too few for the {len(model.tokenizer)} tokens of {model.name}. {USE_RESIZED}")
    if rows > usual:
        warn(f"{resized}. Both arms use the model's tokenizer, so no prompt or decoded reply holds an added token.")
    return rows if saved else None


def _not_in_vllm(config: Json, tensors: Json, whole: list[str]) -> Iterator[str]:
    yield from (option for option in (*TRAINABLE_WITHOUT_VLLM, "target_parameters") if config.get(option))
    if config.get("init_lora_weights", True) not in ADDITIVE_INITS:
        yield f"init_lora_weights={config['init_lora_weights']}"
    stray = [key for key in whole if not any(f"{module}." in key for module in config.get("modules_to_save") or [])]
    if config.get("bias", "none") != "none":
        yield f"bias={config['bias']}"
    elif stray:  # vLLM silently ignores these, and a checkpoint would drop them
        yield f"extra weights (its own copy of {stray[0].removeprefix(_PEFT)})"
    if any(".lora_embedding_" in key for key in tensors):
        yield "LoRA on the embeddings"


def _check_name(path: Path, made_for: str, model: Model) -> None:
    """A base model and its instruct twin have the same shapes, so only the name tells them apart."""
    if model.is_local or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", made_for) or Path(made_for).exists():
        return
    unsloth_adds = r"^meta-|(-unsloth)?-bnb-4bit$"  # to the name of its own copy of a model
    theirs, ours = (re.sub(unsloth_adds, "", name.rpartition("/")[2].lower()) for name in (made_for, model.name))
    if theirs != ours:
        raise UserError(f"The adapter in {path} was made for {made_for}, not {model.name}. Pass --model {made_for}.")


def _check_tensors(files: AdapterFiles, tensors: Json, lora: Json, model: Model, skeleton: Any) -> None:
    """vLLM silently skips tensors that match no module, and then serves the base model."""
    path, config = files.path, files.config
    shapes = {name: weight.shape for name, weight in skeleton.named_parameters(remove_duplicate=False)}
    # LoRA on a parameter, such as the stacked weights of all experts, has a layout that only PEFT knows.
    stacked = peft_shapes(files, model.skeleton()) if config.get("target_parameters") else {}

    def fits(key: str, tensor: Any) -> bool:
        if key in stacked:
            return tensor.shape == stacked[key]
        if key.endswith(".lora_embedding_A"):
            return tensor.shape[1:] == shapes.get(f"{modules_of([key])[0]}.weight", ())[:1]
        if key not in lora:
            name = key.removeprefix(_PEFT).replace(".base_layer", "")
            return shapes.get(name, tensor.shape) == tensor.shape
        match = _LORA_KEY.fullmatch(key)
        if not (match and (shape := shapes.get(f"{match['module']}.weight"))):
            return False
        outputs, inputs = reversed(shape) if config.get("fan_in_fan_out") else shape
        return tensor.shape[1] == inputs if match["side"] == "A" else tensor.shape[0] == outputs

    if misfit := next((key for key, tensor in sorted(tensors.items()) if not fits(key, tensor)), None):
        raise UserError(
            f"The adapter in {path} was made for another model: {misfit} fits no layer of {model.name}. "
            f"Pass the model it was trained on ({config.get('base_model_name_or_path')}) as --model."
        )
    parts = ["A.weight", "B.weight", *(["B.bias"] if config.get("lora_bias") else [])]
    for key, tensor in lora.items():
        rank = tensor.shape[0 if ".lora_A." in key else 1]
        if rank != config["r"] and not config.get("rank_pattern") and key not in stacked:
            raise UserError(f"{path / CONFIG} says r={config['r']}, but {key} has rank {rank}. Restore that file.")
        module = key.rpartition(".lora_")[0]
        if missing := [part for part in parts if f"{module}.lora_{part}" not in tensors]:  # PEFT would make it up
            raise UserError(f"The adapter in {path} lacks {module}.lora_{missing[0]}. Save or copy it again.")
        if f"{module}.lora_B.bias" in tensors and not config.get("lora_bias"):  # PEFT would drop it
            raise UserError(f"{path / CONFIG} has no lora_bias, but {module} has one. Restore that file.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise UserError(f"The adapter in {path} holds NaN or infinity. Use an earlier checkpoint as --adapter.")
