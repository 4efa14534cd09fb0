"""Training without vLLM: PEFT, rollouts on our own engine, and a backward pass on a prefix tree."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict
from transformers import set_seed
from trl import import_utils

from rlvr import hardware
from rlvr.model import Query
from rlvr.model.transformers import cpu_linear
from rlvr.model.transformers.engine import LiveEngine, load_network, log_probabilities
from rlvr.training.backends import Policy, Sampler
from rlvr.training.plan import Plan
from rlvr.types import Json

Scores = tuple[torch.Tensor, torch.Tensor, None]
"""Log-probabilities, entropies, and no router loss."""

# Completion tokens in a micro-batch. Their full-vocabulary logits are what takes the memory.
CPU_TOKENS = 1536
TOKENS_PER_GIB = 64
FOR_TRAINING: Json = {
    "task_type": "CAUSAL_LM",
    "inference_mode": False,
    "lora_dropout": 0.0,  # or the policy that is scored would not be the one that sampled
    "init_lora_weights": True,
    "base_model_name_or_path": None,
}
"""The options of any adapter that is trained, whatever a starting adapter's config says."""

# TRL's trainer imports vLLM wherever it is installed, and so fails where vLLM is broken. We never use that import.
import_utils.is_vllm_available = lambda min_version=None: False


def load_policy(plan: Plan) -> Policy:
    network = with_adapter(load_network(plan.model), plan)
    rounded = plan.settings.cpu_bf16 and cpu_linear.gains_by_rounding(network)
    policy = peft_policy(plan, network, lambda: nullcontext(engine), rounded=rounded)
    engine = LiveEngine(network, plan.model.tokenizer)  # after `peft_policy`, whose rounded weights it shares
    return replace(policy, exact=policy.precision(plan.model) == "float32")


def peft_policy(
    plan: Plan, network: Any, sampler: Callable[[], AbstractContextManager[Sampler]], *, rounded: bool = False
) -> Policy:
    if cpu_linear.applies(network):
        cpu_linear.speed_up_frozen(network, rounded=rounded)
    tokens = TOKENS_PER_GIB * hardware.gpus()[0].memory_gib if hardware.gpus() else CPU_TOKENS
    arguments = {
        "use_vllm": False,
        "use_cpu": network.device.type == "cpu",
        "gradient_checkpointing": network.device.type == "cuda",
    }
    micro_batch = plan.micro_batch(tokens / plan.max_tokens)
    return Policy(network, plan.task.prompter.tokenizer, micro_batch, arguments, sampler, ScoresOnTree, rounded=rounded)


def with_adapter(network: Any, plan: Plan) -> Any:
    settings = plan.settings
    set_seed(settings.seed)
    if plan.start:
        config = LoraConfig.from_peft_type(**plan.start.config | FOR_TRAINING)
    else:
        config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=plan.targets, **FOR_TRAINING)
    asked = config.target_modules
    network = get_peft_model(network, config)
    # PEFT shortens a long list to names such as down_proj, and on loading takes those to include the experts.
    if isinstance(asked, set):
        network.peft_config["default"].target_modules = asked
    if plan.start:
        plan.start.load_into(network)
    return network


class ScoresOnTree:
    """The trainer's mixin that computes log-probabilities on a prefix tree.

    TRL's own need a Triton kernel, and so a GPU and a C compiler, and they compute a prompt again for each rollout.
    """

    args: Any
    model: Any
    accelerator: Any
    micro_batch: int
    _corrected: Callable[[Json, torch.Tensor], torch.Tensor]
    _scores: Scores | None = None

    def compute_loss(self, model: Any, inputs: Json, **options: Any) -> torch.Tensor:
        """One forward pass serves the importance weights, and then TRL's loss when that asks for it."""
        self._scores = self._score(model, inputs)
        try:
            advantages = self._corrected(inputs, self._scores[0].detach())
            return super().compute_loss(model, inputs | {"advantages": advantages}, **options)  # type: ignore[misc]
        finally:
            self._scores = None

    def _logprobs(self, rows: Json) -> torch.Tensor:
        return self._score(self.model, rows)[0]

    def _score(self, model: Any, rows: Json) -> Scores:
        ids, mask = (torch.cat([rows[f"prompt_{name}"], rows[f"completion_{name}"]], 1) for name in ("ids", "mask"))
        return self._get_per_token_logps_and_entropies(model, ids, mask, rows["completion_ids"].shape[1])

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, logits_to_keep: int, **_: Any
    ) -> Scores:
        if self._scores:
            return self._scores
        real, cut = attention_mask.bool(), input_ids.shape[1] - logits_to_keep
        queries = [
            Query(tuple(ids[:cut][mask[:cut]].tolist()), tuple(ids[cut:][mask[cut:]].tolist()))
            for ids, mask in zip(input_ids.cpu(), real.cpu(), strict=True)
        ]
        logps, entropies = [], []
        for start in range(0, len(queries), self.micro_batch):
            batch = queries[start : start + self.micro_batch]
            with self.accelerator.autocast():
                chosen, distributions, rows = log_probabilities(
                    model, batch, self.model.config, input_ids.device, self.args.temperature
                )
            logps.append(chosen)
            blocks = distributions.detach().split(64)  # the entropy is only logged
            entropies.append(-torch.cat([(block.exp() * block).sum(-1) for block in blocks])[rows])
        sampled = real[:, cut:]
        grid = torch.zeros(sampled.shape, device=input_ids.device)
        return grid.masked_scatter(sampled, torch.cat(logps)), grid.masked_scatter(sampled, torch.cat(entropies)), None

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """With a KL term TRL saves its reference in a subfolder, which Transformers would load in place of the policy.

        The reference needs no loading: TRL has just copied it from the adapter as it was at step 0.
        """
        set_peft_model_state_dict(self.model, load_peft_weights(resume_from_checkpoint, device="cpu"))
