"""Training on one GPU: Unsloth, with vLLM rollouts on the same weights.

Import this before Transformers, PEFT or TRL. Importing Unsloth is what patches them, and it reads
its environment variables only then.
"""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from rlvr import hardware
from rlvr.model import Decoding, Generator, Request, Sample
from rlvr.model.vllm import GpuLimits, lora_rank, sample_of, sampling_fields, start_with_retries
from rlvr.notices import UserError
from rlvr.settings.trl import normalised
from rlvr.training.backends import Policy
from rlvr.training.plan import Plan
from rlvr.types import Json

os.environ.setdefault("UNSLOTH_VLLM_STANDBY", "1")  # vLLM lends its cache memory to the backward pass
# Merged rollouts add the adapter into the 16-bit weights, which rounds a small update away.
os.environ.setdefault("UNSLOTH_VLLM_MERGED_ROLLOUT", "0")
# Wherever it finds nvcc, Unsloth forces FlashInfer's sampler on, and vLLM refuses that on a T4.
os.environ.setdefault("UNSLOTH_VLLM_NO_FLASHINFER", "1")
os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", str(Path.home() / ".cache" / "rlvr" / "unsloth"))
with hardware.starting("Unsloth"):
    unsloth = import_module("unsloth")

import torch

from rlvr.training.sampler_check import own_tokens, swapped

FROM_START = ("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "use_rslora")
"""Besides rank and alpha, the options of a starting adapter that Unsloth and vLLM both honour."""
TOKENS_PER_GIB = 300
GPU_MEMORY = 0.75
"""vLLM's share of the GPU, which counts only with standby off, as on a second attempt to start. It is near the share
that standby picks for a small card, so that a cache that was too small is not followed by a far smaller one."""
MOST_SEQUENCES = 255
"""Unsloth takes 256 to mean unset, and then allows as few as 32."""
ARGUMENTS = {"use_vllm": True, "vllm_mode": "colocate", "use_cpu": False, "gradient_checkpointing": True}


def load_policy(plan: Plan) -> Policy:
    check_patched()
    check_trl_table(plan)
    adapter = adapter_arguments(plan)  # from the model's skeleton, whose classes Unsloth replaces as it loads
    if plan.settings.gpu_memory:
        os.environ["UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE"] = "1"
    limits = GpuLimits(plan.settings.gpu_memory or GPU_MEMORY, min(plan.rows_per_rank, MOST_SEQUENCES))
    network, tokenizer = start_with_retries("Unsloth", partial(_load, plan, limits), limits)
    check_loaded(network, plan)
    choose_pad(tokenizer, plan)
    with hardware.starting("Unsloth"):
        network = unsloth.FastLanguageModel.get_peft_model(network, **adapter)
    if plan.start:
        plan.start.load_into(network)
        if plan.settings.beta:
            refer_to_start(network)
    micro_batch = plan.micro_batch(TOKENS_PER_GIB * hardware.gpus()[0].memory_gib / plan.length)
    return Policy(network, tokenizer, micro_batch, ARGUMENTS, partial(_sampler, network), ScoresLeftPacked)


def _load(plan: Plan, first: GpuLimits, limits: GpuLimits) -> tuple[Any, Any]:
    if limits != first:  # standby allows one engine in a process, and would override the smaller share
        os.environ["UNSLOTH_VLLM_STANDBY"] = "0"
    return unsloth.FastLanguageModel.from_pretrained(**model_arguments(plan, limits))


def model_arguments(plan: Plan, limits: GpuLimits) -> Json:
    return {
        "model_name": plan.model.weights,
        "use_exact_model_name": True,  # or Unsloth trains its own copy, which evaluation would not load
        "max_seq_length": plan.length,
        "dtype": getattr(torch, plan.model.dtype),
        "load_in_4bit": plan.model.load_in_4bit,
        "fast_inference": True,
        "max_lora_rank": lora_rank(plan.settings.rank),
        "gpu_memory_utilization": limits.share,
        "max_num_seqs": limits.sequences,
        "enforce_eager": not limits.graphs,
        "random_state": plan.settings.seed,
    }


def adapter_arguments(plan: Plan) -> Json:
    """Unsloth gets the targets' last names and their layers, since it prints a false warning for each full name."""
    kinds = {name.rpartition(".")[2] for name in plan.targets}
    fresh = {
        "r": plan.settings.rank,
        "lora_alpha": plan.settings.alpha,
        "target_modules": sorted(kinds),
        "lora_dropout": 0.0,
        "use_gradient_checkpointing": "unsloth",
        "random_state": plan.settings.seed,
    }
    top = {"layers_to_transform": list(plan.layers)} if plan.layers.start else {}
    config = plan.start.config if plan.start and plan.settings.start_adapter else top  # a warm start has these targets
    return fresh | {name: config[name] for name in FROM_START if config.get(name) is not None}


def refer_to_start(network: Any) -> None:
    """Unsloth drops TRL's frozen copy of the adapter, and scores the KL reference under `disable_adapter()`.

    That would be the bare model, so we make that method swap in the starting adapter's weights instead.
    """
    live = [weight for weight in network.parameters() if weight.requires_grad]
    network.disable_adapter = partial(swapped, live, [weight.detach().clone() for weight in live])


def check_patched() -> None:
    from trl import GRPOTrainer

    if GRPOTrainer.__name__ != "UnslothGRPOTrainer":
        raise UserError(
            "Unsloth did not patch TRL's trainer, so the two versions do not match or the GPU is out of reach. "
            f"Run `rlvr doctor`, or pass --backend vllm. {hardware.WITHOUT_VLLM}"
        )


def check_trl_table(plan: Plan) -> None:
    table, fix = normalised(plan.settings.trl), "Leave it out of --trl, or pass --backend vllm."
    if plan.settings.loss == "dr_grpo" and table.get("scale_rewards") == "group":
        raise UserError(f"Unsloth turns `scale_rewards` off under --loss dr_grpo. {fix}")
    if table.get("gradient_checkpointing") is False:
        raise UserError(f"Unsloth loads the model with a `gradient_checkpointing` of its own. {fix}")


def check_loaded(network: Any, plan: Plan) -> None:
    """In each of these cases Unsloth prints a line at most, and goes on."""
    if not hasattr(network, "vllm_engine"):
        raise UserError(f"Unsloth turned vLLM off for {plan.model.name}. Pass --backend vllm. {hardware.WITHOUT_VLLM}")
    served = network.vllm_engine.llm_engine.model_config.max_model_len
    if served < plan.length:
        raise UserError(
            f"GPU memory leaves vLLM room for {served} tokens a sequence, and this run needs {plan.length}. "
            "Lower --max-tokens, or pass --load-in-4bit or --preset gsm8k-small."
        )


def choose_pad(tokenizer: Any, plan: Plan) -> None:
    """Unsloth's loss drops every token with the pad's id, so a pad that also ends replies would get no gradient."""
    used = set(plan.model.end_ids).union(*plan.prompts)
    if tokenizer.pad_token_id is not None and tokenizer.pad_token_id not in used:
        return
    known = plan.model.config.get_text_config().vocab_size
    spare = [
        token.content
        for index, token in tokenizer.added_tokens_decoder.items()
        if index < known and index not in used and (token.special or "pad" in token.content)
    ]
    if not spare:
        raise UserError(
            f"Every special token of {plan.model.name} is part of its prompts or replies, and padding with one "
            "silently skews Unsloth's gradient. Pass --backend vllm."
        )
    tokenizer.pad_token = next((token for token in spare if "pad" in token), spare[-1])


class SharedVllm:
    """The live adapter on the engine that shares its weights with the trainer.

    We bypass TRL's call to it, which takes one seed for a whole batch and writes into the working folder.
    """

    def __init__(self, network: Any, folder: str) -> None:
        self.network, self.folder = network, folder

    @contextmanager
    def serving(self) -> Iterator[Generator]:
        """A new adapter id or a sleep loses vLLM's cached prefixes, so there is one of each for the whole block.

        `load_lora` only builds the request, and may come while the engine sleeps. vLLM copies the adapter later.
        """
        self._lora = self.network.load_lora(self.folder, load_tensors=True)
        yield self
        llm = self.network.vllm_engine
        if llm.llm_engine.model_config.enable_sleep_mode:
            llm.sleep(level=2)  # under standby the weights stay, and the cache's memory goes to the backward pass

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[tuple[int, Sample]]:
        from vllm import SamplingParams

        outputs = self.network.vllm_engine.generate(  # which Unsloth has patched to wake the engine
            [{"prompt_token_ids": list(request.prompt)} for request in requests],
            [SamplingParams(**sampling_fields(decoding, request)) for request in requests],
            lora_request=self._lora,  # without it, the base model samples
            use_tqdm=False,
        )
        yield from enumerate(map(sample_of, outputs))


@contextmanager
def _sampler(network: Any) -> Iterator[SharedVllm]:
    with TemporaryDirectory(prefix="rlvr-lora-") as folder:
        yield SharedVllm(network, folder)


class ScoresLeftPacked:
    """The trainer's mixin that computes log-probabilities and the loss under Unsloth.

    Unsloth moves a row's left padding to its end, so each completion starts in a column of its own.
    """

    model: Any
    processing_class: Any
    current_gradient_accumulation_steps: Any
    _corrected: Callable[[Json, torch.Tensor], torch.Tensor]
    _share: Callable[[Json], float]
    _get_per_token_logps_and_entropies: Callable[..., tuple[torch.Tensor, ...]]

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """The importance weights and the sampler's gap come from the loss's own forward pass.

        Unsloth does not return that pass's log-probabilities. Its own correction scores every row once more, and its
        option to use the sampler's as `old_per_token_logps` clips the ratio, which is another gradient. So we step
        in where it hands them to `UnslothEfficientGRPO`, and supply the advantages and the tool mask there.
        """
        names = inspect.unwrap(super().compute_loss).__globals__  # type: ignore[misc]
        loss = names["UnslothEfficientGRPO"]

        def apply(logprobs: torch.Tensor, *others: Any) -> Any:
            old, reference, sampled, head, ids, mask, _, *rest = others
            columns = self._columns(inputs, logprobs.shape[1])
            weighted = self._corrected(inputs, logprobs.detach().gather(1, columns))
            advantages = weighted.new_zeros(mask.shape).scatter(1, columns, weighted)
            mask = mask * torch.zeros_like(mask).scatter(1, columns, own_tokens(inputs).to(mask.dtype))
            return loss.apply(logprobs, old, reference, sampled, head, ids, mask, advantages, *rest)

        names["UnslothEfficientGRPO"] = SimpleNamespace(apply=apply)
        try:
            return self._part_of_step(model, inputs | {"tool_mask": None}, 1 / self._share(inputs), **options)
        finally:
            names["UnslothEfficientGRPO"] = loss

    def _part_of_step(self, model: Any, inputs: Json, parts: float, **options: Any) -> torch.Tensor:
        """Unsloth works the gradient out along with the loss, so a factor applied later changes only the value.

        The micro-batch's share of the step therefore goes in through Unsloth's own divisor.
        """
        rows, usual = inputs["advantages"], self.current_gradient_accumulation_steps
        self.current_gradient_accumulation_steps = rows.new_tensor(parts)  # a tensor, so no value compiles anew
        try:
            # `Step.compute_loss` also scales by this share, so undo Unsloth's division.
            return super().compute_loss(model, inputs, **options) * parts  # type: ignore[misc]
        finally:
            self.current_gradient_accumulation_steps = usual

    @torch.no_grad()
    def _logprobs(self, rows: Json) -> torch.Tensor:
        ids, mask = (torch.cat([rows[f"prompt_{name}"], rows[f"completion_{name}"]], 1) for name in ("ids", "mask"))
        packed = self._get_per_token_logps_and_entropies(self.model, ids, mask, rows["completion_ids"].shape[1])[0]
        return packed.gather(1, self._columns(rows, packed.shape[1]))

    def _columns(self, rows: Json, width: int) -> torch.Tensor:
        """Where each completion token stands among the last `width` columns.

        A token with the pad's id moves to the end even from inside a completion, and Unsloth's own placing of the
        tool mask overlooks that.
        """
        ids = rows["completion_ids"]
        places = (ids == self.processing_class.pad_token_id).int().argsort(stable=True).argsort()
        return width - ids.shape[1] + places - (rows["prompt_mask"] == 0).sum(1, keepdim=True)
