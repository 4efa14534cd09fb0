"""Checks before step 1 that this run's adapter can be saved, opened, loaded and served by its engine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from rlvr import hardware
from rlvr.model import Decoding, Request, open_adapter
from rlvr.model.adapters import peft_shapes, read_files
from rlvr.model.lora_targets import decoder_blocks, modules_of
from rlvr.notices import UserError
from rlvr.training.backends import Policy, Sampler
from rlvr.training.plan import Plan
from rlvr.training.sampler_check import swapped

NOISE = 0.05
TOKENS = 4
SAME = 1e-5


def check_policy(policy: Policy, plan: Plan, backend: str) -> Policy:
    """Check the adapter's files, and return a policy whose sampler is checked as it starts. No state is changed."""
    _check_files(policy.network, plan)
    if backend == "transformers":  # its engine runs the modules that PEFT has just been shown to build
        return policy

    @contextmanager
    def sampler() -> Iterator[Sampler]:
        with policy.sampler() as started:
            # vLLM's CPU build also draws from the global generator.
            with hardware.starting("vLLM"), torch.random.fork_rng(devices=[]):
                _check_served(started, policy.network, plan)
            yield started

    return replace(policy, sampler=sampler)


def check_resumable(plan: Plan, checkpoint: Path) -> None:
    """Refuse a checkpoint with LoRA on other layers. PEFT would skip them, and the optimiser's state would not fit."""
    if different := set(modules_of(read_files(checkpoint).tensors())).symmetric_difference(plan.targets):
        raise UserError(
            f"The checkpoint in {checkpoint} has LoRA on other layers than this release trains ({min(different)}), "
            f"so it cannot be resumed. To go on from its weights, pass --adapter {checkpoint} and a new --run."
        )


def _check_files(network: Any, plan: Plan) -> None:
    refusal = f"An adapter for {plan.model.name} could not be evaluated after training, so training does not start."
    with TemporaryDirectory(prefix="rlvr-lora-") as folder, _perturbed(list(_updates(network).values())):
        network.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)
        try:
            files = open_adapter(Path(folder), plan.model).fitted
            assert files is not None
            expected = peft_shapes(files, plan.model.skeleton())
        except (UserError, ValueError) as error:
            raise UserError(f"{refusal} A fresh one fails to load: {error}") from None
    if different := set(modules_of(expected)).symmetric_difference(modules_of(files.tensors())):
        raise UserError(f"{refusal} PEFT saves and loads it differently at {min(different)}. Pass another --model.")


def _check_served(sampler: Sampler, network: Any, plan: Plan) -> None:
    """vLLM skips the layers whose names it cannot match, so LoRA on each kind of layer must change a sample."""

    def sample() -> tuple[float, ...]:
        with sampler.serving() as engine:
            decoding = Decoding(min(TOKENS, plan.max_tokens), (), temperature=2.0)
            [(_, completion)] = engine.generate([Request(plan.prompts[0])], decoding)
        return completion.logprobs

    blocks, _ = decoder_blocks(plan.model, plan.model.skeleton())
    kinds: dict[str, list[torch.Tensor]] = {}
    for name, weight in _updates(network).items():
        if name.startswith(f"{blocks}."):
            kinds.setdefault(name.removeprefix(f"{blocks}.").partition(".")[2], []).append(weight)
    before = sample()
    for kind, weights in kinds.items():
        with _perturbed(weights):
            after = sample()
        if all(abs(a - b) <= SAME for a, b in zip(before, after, strict=False)):
            raise UserError(
                f"vLLM ignores LoRA on the {kind} layers of {plan.model.name}, so it could neither sample from the "
                "adapter nor evaluate it. Pass --backend transformers."
            )


def _updates(network: Any) -> dict[str, torch.Tensor]:
    """The B matrix of each adapted layer."""
    suffix = ".lora_B.default.weight"
    return {modules_of([name])[0]: weight for name, weight in network.named_parameters() if name.endswith(suffix)}


def _perturbed(weights: list[torch.Tensor]) -> AbstractContextManager[None]:
    generator = torch.Generator().manual_seed(0)
    noise = [NOISE * torch.randn(weight.shape, generator=generator).to(weight) for weight in weights]
    return swapped(weights, [weight.detach() + each for weight, each in zip(weights, noise, strict=True)])
