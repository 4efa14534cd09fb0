"""Packing rows and skipping silent groups give the gradient of TRL's own trainer."""

import pytest
import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig

from benchmarks.plain_trainer import PlainTrainer
from rlvr.model.transformers_engine import load_network
from rlvr.train import on_transformers, packed
from rlvr.train.arguments import trl_arguments
from rlvr.train.loop import build_trainer
from rlvr.train.rollouts import Rollouts, reward_functions
from tests import tiny


def stirred(network):
    """A fresh adapter has B = 0, which would hide the gradient of A."""
    torch.manual_seed(0)
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.01)
    return network


def gradient(trainer):
    found = []

    class Reader(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            found.extend(weight.grad.flatten().clone() for weight in model.parameters() if weight.requires_grad)

    trainer.args.max_grad_norm = 0  # clipping would hide a wrong scale
    trainer.add_callback(Reader())
    trainer.train()
    return torch.cat(found)


def compare(plan, folder, monkeypatch):
    """Our gradient, TRL's on the same rollouts, and how many rows we scored."""
    rollouts, rows = [], []
    sample, score = Rollouts.__call__, packed.log_probabilities
    monkeypatch.setattr(
        Rollouts, "__call__", lambda *arguments: rollouts.append(sample(*arguments)) or dict(rollouts[0])
    )
    monkeypatch.setattr(packed, "log_probabilities", lambda *given: rows.extend(given[1]) or score(*given))
    policy = on_transformers.load_policy(plan)
    stirred(policy.network)
    ours = gradient(build_trainer(plan, policy, folder))
    rewards, weights = reward_functions(plan)
    plain = PlainTrainer(
        stirred(on_transformers.with_adapter(load_network(plan.model, fast=False), plan)),
        rewards,
        GRPOConfig(**trl_arguments(plan, policy, weights, folder)),
        Dataset.from_dict({"prompt": [""] * plan.settings.prompts_per_step}),
        processing_class=policy.tokenizer,
        rollout_func=lambda *_: rollouts[0],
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
