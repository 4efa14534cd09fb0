"""Packing rows, skipping silent groups and halving the micro-batch give the gradient of TRL's own trainer."""

from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig

from benchmarks.plain_trainer import PlainTrainer, accumulating
from rlvr.model.transformers_engine import load_network
from rlvr.training import on_transformers, packed
from rlvr.training.arguments import trl_arguments
from rlvr.training.fit import open_trainer
from rlvr.training.rollouts import Rollouts, reward_functions
from tests import faults, tiny


def stirred(network):
    """A fresh adapter has B = 0, which would hide the gradient of A."""
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.01)
    return network


def plain_network(plan):
    return stirred(on_transformers.with_adapter(load_network(plan.model, fast=False), plan))


def flat_gradient(network):
    return torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.requires_grad])


def gradient(trainer):
    found = []

    class Reader(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            found.append(flat_gradient(model))

    trainer.args.max_grad_norm = 0  # clipping would hide a wrong scale
    trainer.add_callback(Reader())
    trainer.train()
    return found[0]


def our_step(plan, folder, monkeypatch, edit=lambda rollouts: rollouts, **changes):
    """The policy, the step's rollouts after `edit`, its gradient, and its figures."""
    kept, sample = [], Rollouts.__call__
    monkeypatch.setattr(Rollouts, "__call__", lambda *given: kept.append(edit(sample(*given))) or dict(kept[0]))
    policy = on_transformers.load_policy(plan)
    policy = replace(policy, **changes | {"arguments": policy.arguments | changes.get("arguments", {})})
    stirred(policy.network)
    with open_trainer(plan, policy, folder) as trainer:
        found = gradient(trainer)
    return policy, kept[0], found, trainer.rollout_func.summary


def compare(plan, folder, monkeypatch, **changes):
    """Our gradient, TRL's on the same rollouts, and how many rows we scored."""
    rows, score = [], packed.log_probabilities
    monkeypatch.setattr(packed, "log_probabilities", lambda *given: rows.extend(given[1]) or score(*given))
    policy, rollouts, ours, _ = our_step(plan, folder, monkeypatch, **changes)
    plain = PlainTrainer(
        plain_network(plan),
        reward_functions(plan),
        GRPOConfig(**accumulating(trl_arguments(plan, policy, folder), policy.micro_batch)),
        Dataset.from_dict({"prompt": [""] * plan.settings.prompts_per_step}),
        processing_class=policy.tokenizer,
        rollout_func=lambda *_: rollouts,
    )
    return ours, gradient(plain), len(rows)


@pytest.mark.parametrize(("loss", "beta"), [("dapo", 0), ("grpo", 0), ("dr_grpo", 0), ("dapo", 0.1)])
def test_the_gradient_equals_the_plain_trainers(loss, beta, plan_for, tmp_path, monkeypatch):
    plan = plan_for(loss=loss, beta=beta, generations=3, prompts_per_step=10, micro_batch=6, temperature=1.3)
    ours, theirs, rows = compare(plan, tmp_path, monkeypatch)
    assert theirs.norm() > 1e-3
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert rows < 30 if beta == 0 else rows == 60  # with a KL term every row counts, and is scored twice


@pytest.mark.parametrize("shape", [{"kind": "mistral", "sliding_window": 5}, {"kind": "qwen3"}, {"kind": "gemma2"}])
def test_the_gradient_is_equal_on_other_architectures(shape, plan_for, tmp_path, monkeypatch):
    plan = plan_for(model=str(tiny.save_model(tmp_path / "model", **shape)), control="random", prompts_per_step=2)
    ours, theirs, _ = compare(plan, tmp_path, monkeypatch)
    assert theirs.norm() > 1e-3
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_the_gradient_is_equal_with_the_checkpointing_that_a_gpu_uses(plan_for, tmp_path, monkeypatch):
    ours, theirs, _ = compare(plan_for(), tmp_path, monkeypatch, arguments={"gradient_checkpointing": True})
    assert theirs.norm() > 1e-3
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize(("loss", "beta", "place"), [("dapo", 0, "backward"), ("grpo", 0.1, "forward")])
def test_the_gradient_is_equal_after_running_out_of_memory(loss, beta, place, plan_for, tmp_path, monkeypatch, capfd):
    """The first micro-batch has already added its gradient when the second one fails."""
    plan = plan_for(loss=loss, beta=beta, micro_batch=16, control="random")
    failures = faults.run_out_of_memory(monkeypatch.setattr, place, after=1, above_rows=4)
    ours, theirs, _ = compare(plan, tmp_path, monkeypatch)
    assert failures == [16, 8]
    assert "--micro-batch 4" in capfd.readouterr().err
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_each_token_is_weighted_by_its_truncated_importance_ratio(plan_for, tmp_path, monkeypatch):
    plan = plan_for(temperature=1.3, micro_batch=6, format_weight=0)
    _, rollouts, ours, figures = our_step(plan, tmp_path, monkeypatch, faults.blurred, exact=False)

    network, size = plain_network(plan), plan.settings.generations
    rewards = torch.tensor([paid[0] for paid in rollouts["paid"]]).view(-1, size)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).flatten()
    tokens, ratios = sum(map(len, rollouts["completion_ids"])), []
    for row, advantage in enumerate(advantages):
        prompt, completion = rollouts["prompt_ids"][row], rollouts["completion_ids"][row]
        logits = network(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1] / 1.3
        logprobs = logits.log_softmax(-1)[range(len(completion)), completion]
        ratio = (logprobs.detach() - torch.tensor(rollouts["logprobs"][row])).exp()
        (-advantage * (ratio.clamp(max=3) * logprobs).sum() / tokens).backward()
        ratios += ratio.tolist() if advantage else []

    theirs = flat_gradient(network)
    assert max(ratios) > 4
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert figures["sampler_gap"] == pytest.approx(torch.tensor(ratios).log().abs().mean().item(), rel=1e-4)
