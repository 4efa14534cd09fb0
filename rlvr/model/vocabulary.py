"""Adapters that were trained after `resize_token_embeddings`, and so bring embeddings of their own."""

from typing import Any

from rlvr.console import warn
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.model.adapter_files import AdapterFiles
from rlvr.model.source import Model

RESIZED = "resized embeddings"
USE_RESIZED = "Save the resized model with the adapter's tokenizer, and pass that folder as --model."


def saved_vocabulary(files: AdapterFiles, tensors: Json, model: Model, skeleton: Any) -> int | None:
    """The rows of the adapter's own embeddings, once it is known that they can take the place of the model's."""
    names = {module: name for name, module in skeleton.named_modules()}
    first, last = skeleton.get_input_embeddings(), skeleton.get_output_embeddings()
    saved: dict[str, int] = {}
    sizes: set[int] = set()
    for name in (names[first], names[last]):
        for key, tensor in tensors.items():
            if not key.startswith(f"base_model.model.{name}."):
                continue
            if key.endswith(".lora_embedding_A"):
                sizes.add(tensor.shape[1])
            elif key.endswith(".lora_B.weight"):
                sizes.add(len(tensor))
            elif key.endswith(".weight") and ".lora_" not in key:
                saved[name] = len(tensor)
    usual = first.num_embeddings
    rows = max({*sizes, *saved.values()} - {usual}, default=usual)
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
