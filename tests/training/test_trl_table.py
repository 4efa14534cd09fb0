"""The `[trl]` table takes effect or is refused, and goes wherever the run's settings go."""

import dataclasses
import shlex
from fnmatch import filter as matching
from pathlib import Path

import pytest
import torch
from trl import GRPOConfig

from rlvr.jobs.options import TrainOptions
from rlvr.jobs.resolve import resolve
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.settings import trl
from rlvr.settings.fields import Settings, build
from rlvr.training.backends import transformers
from rlvr.training.stages.grpo import open_trainer

RUN = Run(Path("grpo-reasoner"))
FIELDS = [field.name for field in dataclasses.fields(GRPOConfig)]


@pytest.fixture
def train(rlvr, recipe):
    batch = "--prompts-per-step", 2, "--no-dynamic-sampling"
    return lambda *flags: rlvr("train", *recipe, *batch, "--validate-every", 0, *flags)


def flat(weights, half):
    return torch.cat([weight.detach().flatten() for name, weight in sorted(weights) if half in name])


def test_the_optimisers_fields_decide_the_update(plan_for, tmp_path):
    """B starts at zero, so A has no gradient and only decays. Plain SGD moves B by the clipped gradient."""
    table = {"optim": "sgd", "weight_decay": 0.5, "max_grad_norm": 1e-3, "lr_scheduler_type": "linear"}
    plan = plan_for(trl=table, lr=0.1, prompts_per_step=2, control="random")
    policy = transformers.load_policy(plan)
    before = flat(policy.network.named_parameters(), "lora_A")
    with open_trainer(plan, policy, tmp_path) as trainer:
        trainer.train()
    assert torch.allclose(flat(policy.network.named_parameters(), "lora_A"), 0.95 * before)
    assert flat(policy.network.named_parameters(), "lora_B").norm().item() == pytest.approx(1e-4, rel=1e-3)
    assert trainer.lr_scheduler.get_last_lr()[0] == 0


def test_fields_of_the_loss_change_the_gradient(train):
    """At a ratio of 1, cispo's cap is a factor. Rewards of 0 and 1 in pairs all have a spread of 0.707."""
    pairs = ["--steps", 1, "--generations", 2, "--control", "random", "--loss", "cispo", "--seed", 1]
    train(*pairs, "--run", "usual")
    changed = train(*pairs, "--trl", "scale_rewards=false", "--trl", "epsilon_high=0.5")
    usual = Run(Path("usual")).history()[0]["grad_norm"]
    assert usual > 0
    assert RUN.history()[0]["grad_norm"] == pytest.approx(usual * 0.5 * 0.7072, rel=1e-3)
    assert "ratio is always 1" in changed.err


def test_the_table_is_merged_recorded_repeated_and_held_to(train, rlvr):
    Path("my.toml").write_text("[trl]\nweight-decay = 0.3\nadam_beta2 = 0.9\nrun_name = '7'\n")
    cosine = ["--trl", "lr_scheduler_type=cosine", "--trl", "lr_scheduler_kwargs={num_cycles = 0.25}"]
    done = train("--steps", 1, "--config", "my.toml", "--trl", "weight_decay=1e-2", *cosine)
    assert done.code == 0, done.err
    assert RUN.read()["settings"]["trl"] == {
        "weight_decay": 0.01,
        "adam_beta2": 0.9,
        "run_name": "7",
        "lr_scheduler_type": "cosine",
        "lr_scheduler_kwargs": {"num_cycles": 0.25},
    }
    again = shlex.split(RUN.read()["command"])[1:]
    assert "already finished" in rlvr(*again).err
    rlvr(*again, "--trl", "adam_beta2=0.95").fails_with("--trl was", "0.95")
    again[again.index("--steps") + 1] = "2"
    rlvr(*again).fails_with("--steps was 1", "lr_scheduler_type")


def test_keywords_merge_with_the_defaults_by_key():
    options = TrainOptions(defaults={"trl": {"optim": "sgd", "delta": 2}}, trl={"delta": None})
    assert resolve(options).settings.trl == {"optim": "sgd", "delta": None}


def test_a_field_that_is_a_setting_of_ours_sets_it():
    settings = resolve(TrainOptions(defaults={"trl": {"learning_rate": 0.5, "beta": 0.1}}, beta=0.2)).settings
    assert (settings.lr, settings.beta, settings.trl) == (0.5, 0.2, {})
    with pytest.raises(UserError, match="only one"):
        resolve(TrainOptions(trl={"max_steps": 5}, steps=6))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"wieght_decay": 0.1}, "`wieght_decay`. It takes .*weight_decay"),
        ({"top_p": 0.9}, "`top_p`.*rlvr train --help"),
        ({"top_k": 5}, "`top_k`.*engine"),
        ({"num_iterations": 2}, "`num_iterations`.*one update"),
        ({"deepspeed": "zero.json"}, "cannot set `deepspeed`"),
        ({"weight_decay": "0.1"}, "`weight_decay`.*valid number"),
        ({"max_grad_norm": -1}, "`max_grad_norm`.*not negative"),
        ({"max_grad_norm": float("inf")}, "--trl.*Out of range"),
        ({"scale_rewards": "all"}, "`scale_rewards`.*group, batch, none"),
        ({"optim": "adamw_trch"}, "adamw_trch.*adamw_torch"),
        ({"optim_args": "amsgrad=1"}, "`optim_args`.*changes nothing"),
        ({"lr_scheduler_kwargs": {"min_lr": 0}}, "reads no `lr_scheduler_kwargs`"),
        ({"adam_beta1": 2}, "adam_beta1=2"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "min_lr or min_lr_rate"),
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "evaluation"),
    ],
)
def test_what_would_not_work_is_refused_by_name(table, words):
    with pytest.raises(UserError, match=words):
        trl.check_table(build(Settings, {"trl": table}))


@pytest.mark.parametrize(("pair", "word"), [("top_k=5", "`top_k`"), ("top_k", "KEY=VALUE")])
def test_a_refusal_comes_before_the_weights(pair, word, train):
    refused = train("--trl", pair)
    refused.fails_with(word)
    assert "Loading" not in refused.err


def test_every_pattern_names_a_field_of_the_installed_trl():
    patterns = " ".join([trl.ALLOWED, *trl.SETTINGS]).split()
    assert [pattern for pattern in patterns if not matching(FIELDS, pattern)] == []
