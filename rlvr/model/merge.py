"""Merge an adapter into a copy of the base weights, save it, and compare what loads back with base plus adapter."""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from rlvr.files import read_json, write_json
from rlvr.model.adapters import Adapter
from rlvr.model.source import Model
from rlvr.model.transformers.engine import config_to_run
from rlvr.notices import UserError
from rlvr.types import Json, Tokens


@torch.no_grad()
def merge(
    model: Model, adapter: Adapter, probe: Tokens, folder: Path, dtype: str, start: Adapter | None = None
) -> tuple[float, float]:
    """Returns how far the saved model's logits are from base plus adapter, and how far the base arm's are."""

    def logits(network: Any) -> torch.Tensor:
        return network(input_ids=torch.tensor([probe[-min(256, model.context) :]])).logits

    def load(each: Adapter | None) -> Any:
        network = model.loader.from_pretrained(model.weights, config=config_to_run(model), dtype=torch.float32)
        return each.load_onto(network) if each else network

    with model.reading():  # to the end, since the weights stay mapped to their files
        base = logits(load(start))  # the adapter already contains its start, which is therefore not merged
        network = load(adapter)
        tuned = logits(network)
        if adapter.vocabulary:
            _untie(network.get_base_model())
        try:
            network = network.merge_and_unload().to(getattr(torch, dtype))
        except RuntimeError as error:  # such as for a lora_bias on a layer that has no bias
            raise UserError(f"PEFT cannot merge {adapter.path}: {error} Load it on the base model instead.") from None
        network.generation_config = GenerationConfig()  # Transformers refuses to save some of those on the hub
        # In the format of a quantised original, Transformers would save dequantised weights under names that it skips.
        network.save_pretrained(folder, save_original_format=not hasattr(model.config, "quantization_config"))
    del network
    _complete_config(model, folder)
    for path in folder.glob("*.safetensors"):  # which safetensors writes for their owner alone
        shutil.copymode(folder / "config.json", path)
    saved = type(model.config).from_pretrained(folder)
    merged = logits(model.loader.from_pretrained(folder, config=saved, dtype=torch.float32))
    greedy = {"eos_token_id": list(model.end_ids), "do_sample": False, "temperature": 0.0}  # vLLM reads the latter
    write_json(folder / "generation_config.json", greedy)
    return _distance(merged, tuned), _distance(base, tuned)


def _complete_config(model: Model, folder: Path) -> None:
    """Transformers 5 drops keys that servers and its earlier versions read, and they then assume other values."""

    def completed(saved: Json, original: Json) -> Json:
        rope = dict(saved.get("rope_parameters") or {})
        older = {"torch_dtype": saved["dtype"]} if "dtype" in saved else {}
        if "rope_theta" in rope:
            older |= {
                "rope_theta": rope.pop("rope_theta"),
                "rope_scaling": None if rope["rope_type"] == "default" else rope,
            }
        if "text_config" in saved:
            older["text_config"] = completed(saved["text_config"], original.get("text_config", {}))
        return {name: value for name, value in original.items() if name != "quantization_config"} | saved | older

    write_json(folder / "config.json", completed(*(read_json(each / "config.json") for each in (folder, model.folder))))


def _untie(network: Any) -> None:
    """Where the output layer shares the embeddings' weights, an update to one would be merged into both."""
    head = network.get_output_embeddings()
    if layer := getattr(head, "base_layer", head if isinstance(head, torch.nn.Linear) else None):
        layer.weight = torch.nn.Parameter(layer.weight.clone())
    network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False


def _distance(first: torch.Tensor, second: torch.Tensor) -> float:
    """The mean over the tokens that both have, since an adapter may resize the vocabulary."""
    tokens = min(first.shape[-1], second.shape[-1])
    return (first[..., :tokens] - second[..., :tokens]).abs().mean().item()
