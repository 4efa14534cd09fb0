"""Refusing a model whose weights cannot fit the GPU. Whether a whole step fits is for `rlvr doctor --smoke` to try."""

from rlvr import hardware
from rlvr.model import Model
from rlvr.notices import UserError


def check_weights_fit(model: Model, backend: str) -> None:
    """The weights are counted on the skeleton, so none is downloaded. That cannot size a model stored quantised."""
    if not hardware.gpus() or hasattr(model.config, "quantization_config"):
        return
    copies = 2 if backend == "vllm" else 1
    gpu, gib = hardware.gpus()[0], copies * weight_bytes(model) / 2**30
    if gib > gpu.memory_gib:
        raise UserError(
            f"On {backend}, the weights alone take {gib:.1f} GiB, and the {gpu.name} has {gpu.memory_gib:.1f} GiB. "
            "Pass --load-in-4bit, --preset gsm8k-small or a smaller --model."
        )


def weight_bytes(model: Model) -> float:
    skeleton = model.skeleton()
    size = 4 if model.dtype == "float32" else 2
    if not model.load_in_4bit:
        return size * skeleton.num_parameters()
    quantised = skeleton.num_parameters(exclude_embeddings=True)
    return quantised / 2 + size * (skeleton.num_parameters() - quantised)
