"""The engine on Transformers and PEFT, for a CPU, Apple's MPS, or CUDA without vLLM."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
from peft import PeftModel
from transformers import BitsAndBytesConfig, GenerationConfig
from transformers.utils import logging

from rlvr import hardware
from rlvr.model import Decoding, Generator, Query, Request, Sample
from rlvr.model.adapters import USE_RESIZED, Adapter
from rlvr.model.source import Model
from rlvr.model.transformers import batching, cpu_linear, padded, tree
from rlvr.model.transformers.sampling import Completion
from rlvr.notices import UserError, note, stderr

SCORE_NODES = 1024
_NOISE = re.compile("dropout|pdrop|layerdrop|jitter")
"""Matches the fields of a config that make a forward pass random."""

# On recent cards torch prefers cuDNN's attention, which builds a plan for each new shape, and ours keep changing.
torch.backends.cuda.enable_cudnn_sdp(False)


class TransformersEngine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.longest_query = model.context + 1  # the last token is predicted, never fed
        self._held: tuple[Adapter | None, Inference] | None = None

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        for adapter in dict.fromkeys(request.adapter for request in requests):
            arm = [index for index, request in enumerate(requests) if request.adapter == adapter]
            for at, sample in self._inference(adapter).generate([requests[index] for index in arm], decoding):
                # The tokenizer would drop an added token, though it may be a tag. A random draw may hit any spare row.
                may_add = adapter and adapter.vocabulary and not decoding.temperature
                if may_add and (token := max(sample.ids, default=0)) >= len(self.model.tokenizer):
                    raise UserError(
                        f"The adapter writes the added token {token}, which {self.model.name} lacks. {USE_RESIZED}"
                    )
                yield arm[at], sample

    def score(self, queries: Sequence[Query], adapter: Adapter | None = None) -> Iterator[tuple[int, list[float]]]:
        if queries:
            yield from self._inference(adapter).score(queries)

    def close(self) -> None:
        self._held = None
        if self.__dict__.pop("_base", None) is not None:
            hardware.release_memory()

    @cached_property
    def _base(self) -> Any:
        return load_network(self.model)

    def _inference(self, adapter: Adapter | None) -> "Inference":
        """Only one arm is held at a time."""
        if self._held is None or self._held[0] != adapter:
            self._held = None
            keeps_weights = adapter is None or adapter.only_adds
            network = _copy_sharing_weights(self._base) if keeps_weights else deepcopy(self._base)
            if adapter:
                network = adapter.load_onto(network)
            self._held = adapter, Inference(network, self.model.tokenizer)
        return self._held[1]


class LiveEngine:
    """Serves the adapter that is being trained."""

    def __init__(self, policy: Any, tokenizer: Any) -> None:
        self._inference = Inference(_copy_sharing_weights(policy), tokenizer)

    @contextmanager
    def serving(self) -> Iterator[Generator]:
        try:
            yield self._inference
        finally:  # the weights are about to change, and the backward pass needs the memory
            self._inference.histories = batching.Histories()


class Inference:
    """Decodes and scores with a second module tree over a network's weights, which it never changes."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network, self.tokenizer = network.eval(), tokenizer
        self.histories = batching.Histories()
        # `generate` would fill unset fields, such as a repetition penalty, from the model's own defaults.
        inner = network.get_base_model() if isinstance(network, PeftModel) else network
        inner.generation_config = GenerationConfig()
        if tree.serves(network.config) and cpu_linear.applies(network):
            cpu_linear.speed_up_inference(network)

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        completions = [Completion(index, request, decoding) for index, request in enumerate(requests)]
        if tree.serves(self.network.config):
            finished = batching.decode(self.network, completions, decoding, self.tokenizer, self.histories)
        else:
            finished = padded.decode(self.network, completions, decoding, self.tokenizer)
        for done in finished:
            yield done.index, Sample(tuple(done.tokens), tuple(done.logprobs))

    @torch.no_grad()
    def score(self, queries: Sequence[Query]) -> Iterator[tuple[int, list[float]]]:
        inputs = [query.context + query.continuation[:-1] for query in queries]
        for group in tree.split_into_trees(inputs, SCORE_NODES):
            batch = [queries[index] for index in group]
            scores = log_probabilities(self.network, batch, self.network.config, self.network.device)[0]
            for index, part in zip(group, scores.split([len(query.continuation) for query in batch]), strict=True):
                yield index, part.tolist()


def log_probabilities(
    network: Any, queries: Sequence[Query], config: Any, device: Any, temperature: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each continuation token's log-probability, the distinct distributions, and each token's row among those."""
    path = tree if tree.serves(config) else padded
    logits, rows = path.continuation_logits(network, queries, device)
    logits = logits.float() if temperature == 1 else logits.float() / temperature
    distributions = logits.log_softmax(-1)
    targets = torch.tensor([token for query in queries for token in query.continuation], device=device)
    return distributions[rows, targets], distributions, rows


def load_network(model: Model, *, fast: bool = True) -> Any:
    """The base weights on this process's device, on our attention function if `fast` and it can serve them."""
    device, dtype = hardware.torch_device(), getattr(torch, model.dtype)
    note(f"Loading {model.name} with Transformers ({device}, {model.dtype})")
    options: dict[str, Any] = {"config": config_to_run(model)}
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):  # the default attention would ignore it
        options["attn_implementation"] = "eager"
    if model.load_in_4bit:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    if not stderr.is_terminal:
        logging.disable_progress_bar()
    with model.reading():
        network = model.loader.from_pretrained(model.weights, dtype=dtype, device_map=device, **options)
        if model.is_local and network.device.type == "cpu":
            for weight in network.parameters():  # Transformers leaves them mapped to a file that may be overwritten
                weight.data = weight.data.clone()
    if fast and tree.serves(network.config):
        network.get_decoder().set_attn_implementation(tree.NAME)
    elif fast:
        note(f"The fast path cannot serve this {network.config.model_type} model; taking the slower, plain path.")
    for layer in network.modules():  # a few models set a rate that is not in their config
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    return network.requires_grad_(False)


def config_to_run(model: Model) -> Any:
    """The model's config, changed so that training scores exactly the policy that samples."""
    config = deepcopy(model.config)
    text = config.get_text_config()
    for name, value in list(vars(text).items()):
        if isinstance(value, float) and _NOISE.search(name):
            setattr(text, name, 0.0)
    if hasattr(text, "rescale_every"):  # RWKV would divide, in place, the weights that the sampler shares with training
        text.rescale_every = 0
    stored = getattr(config, "quantization_config", None)
    if stored and stored.get("quant_method") in ("mxfp4", "fp8"):  # their kernels have no backward pass
        stored["dequantize"] = True
    return config


def _copy_sharing_weights(network: Any) -> Any:
    return deepcopy(network, {id(weight): weight for weight in network.parameters()})
