"""Training that ends before its last step: out of time, at a plateau, or after a collapse."""

import pytest

from rlvr.model.adapters import adapter_digest, read_files
from rlvr.runs.folder import DEFAULT, Run
from rlvr.training import checkpoints
from rlvr.training.monitoring.health import has_levelled_off, validation_collapse

RUN = Run(DEFAULT)
SMALL = "--prompts-per-step", 4, "--validate-every", 1


@pytest.fixture
def validations(monkeypatch):
    """Replaces the validation scores with these, in turn, so that a test can choose the curve."""
    scores = []
    monkeypatch.setattr("rlvr.training.monitoring.validate", lambda plan, sampler: scores.pop(0))
    return scores


def curve(*scores):
    return [{"step": step, "validation": score} for step, score in enumerate(scores)]


def weights(path):
    return read_files(path).weights


def test_a_time_limit_ends_in_an_adapter_and_more_time_goes_on(rlvr, recipe):
    first = rlvr("run", *recipe, "--minutes", 0.001, "--json").json
    assert RUN.read()["finished"] == {"steps": 2, "adapter_step": 2, "stopped": "time"}
    assert "validation" in RUN.history()[-1]
    assert "already finished its 2 steps" in rlvr("train", *recipe, "--minutes", 0.001).err
    assert adapter_digest(RUN.lora) == first["adapter"]
    assert rlvr("train", "--minutes", 0.002, "--json").json["steps"] == 3


def test_a_plateau_ends_a_run_that_has_a_time_limit(rlvr, recipe, validations):
    validations += [0.3, 0.5, 0.6, 0.6, 0.55, 0.62, 0.6]
    outcome = rlvr("train", *recipe, *SMALL, "--minutes", 10, "--json")
    assert (outcome.json["steps"], outcome.json["stopped"]) == (6, "plateau")
    assert "stopped rising" in outcome.err


@pytest.mark.parametrize("steps", [4, 30])
def test_a_collapse_stops_the_run_and_keeps_its_best_weights(rlvr, recipe, validations, steps):
    validations += [0.5, 0.9, 0.8, 0.7, 0.0]
    outcome = rlvr("train", *recipe, *SMALL, "--steps", steps)
    outcome.fails_with("stopped at step 4", "weights of step 1")
    assert "collapsed: validation fell from 90% to 0%" in outcome.err
    assert weights(RUN.lora) == weights(checkpoints.folder(RUN, 1))
    assert "has not finished" not in rlvr("eval", "--limit", 4).err


def test_a_time_limit_ends_in_an_adapter_even_if_the_run_is_in_trouble(rlvr, recipe):
    outcome = rlvr("train", *recipe[:8], "--max-tokens", 1, "--prompts-per-step", 2, "--minutes", 10)
    outcome.fails_with("stopped at step 8", "holds the weights")
    assert RUN.read()["finished"]["stopped"] == "trouble"


@pytest.mark.parametrize("best", [0, 1])
def test_auto_goes_back_to_the_best_weights_at_half_the_rate(rlvr, recipe, validations, monkeypatch, best):
    monkeypatch.setattr("rlvr.commands.train.with_choices", lambda job, backend: job)
    validations += [0.9, 0.8 + best / 5, 0.0, 0.9]
    rates = {}
    monkeypatch.setattr(
        "rlvr.training.stages.grpo.GrpoMonitor.on_optimizer_step",
        lambda _, args, state, control, optimizer, **__: rates.update(
            {state.global_step: optimizer.param_groups[0]["lr"]}
        ),
    )
    assert rlvr("train", *recipe, *SMALL, "--auto", "--steps", 3, "--save-every", 1).code == 0
    assert RUN.history()[2]["went_back_to"] == best
    assert rates == {0: 5e-3, 1: 5e-3, 2: 2.5e-3}
    restored = checkpoints.folder(RUN, 2)
    if best:
        assert weights(restored) == weights(checkpoints.folder(RUN, 1))
    else:
        assert not any(tensor.any() for name, tensor in read_files(restored).tensors().items() if "lora_B" in name)


def test_a_plateau_needs_enough_validations_and_a_score_above_zero():
    assert has_levelled_off(curve(0.3, 0.5, 0.6, 0.6, 0.6, 0.64, 0.6), 100, 7)
    assert not has_levelled_off(curve(0.3, 0.5, 0.6, 0.6, 0.6, 0.66, 0.6), 100, 7)
    assert not has_levelled_off(curve(0.6, 0.6, 0.6), 100, 7)
    assert not has_levelled_off(curve(*[0.0] * 9), 100, 7)


def test_a_fall_that_noise_could_explain_is_no_collapse():
    assert list(validation_collapse(curve(0.33, 0.0), 100))
    assert not list(validation_collapse(curve(0.33, 0.0), 12))
    assert not list(validation_collapse(curve(0.9, 0.5), 1000))
