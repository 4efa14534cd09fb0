import pytest

from rlvr.training.monitoring.health import diagnose

SOUND = {
    "correct": 0.4,
    "cut_off": 0,
    "signal": 0.8,
    "distinct": 0.9,
    "verifier_errors": 0,
    "grad_norm": 0.2,
    "loss": 0,
    "sampler_gap": 0.01,
}


def troubles(*stretches):
    rows = [SOUND | changes for steps, changes in stretches for _ in range(steps)]
    history = [row | {"step": step} for step, row in enumerate(rows, 1)]
    return {trouble.kind: trouble for trouble in diagnose(history, 64, "bfloat16")}


def test_a_zero_loss_and_a_solved_task_stop_nothing():
    assert not troubles((20, {}))
    assert not any(found.fatal for found in troubles((5, {}), (20, {"correct": 1, "signal": 0})).values())


@pytest.mark.parametrize(
    ("symptom", "kind", "setting", "fatal"),
    [
        ({"cut_off": 0.98, "correct": 0}, "cut off", "--max-tokens", True),
        ({"signal": 0, "correct": 0}, "no variance", "--temperature", True),
        ({"verifier_errors": 1}, "verifier", "--verifier", True),
        ({"correct": 0.97}, "no room", "--data", False),
    ],
)
def test_a_wasted_run_is_warned_of_early_and_stopped_if_it_lasts(symptom, kind, setting, fatal):
    early = troubles((3, symptom))[kind]
    assert setting in early.message
    assert not early.fatal
    assert troubles((8, symptom))[kind].fatal == fatal


def test_a_collapse_is_noticed():
    assert not troubles((6, {}), (3, {"correct": 0.01}))["collapse"].fatal
    assert troubles((6, {}), (8, {"correct": 0.01}))["collapse"].fatal
    assert "same reply" in troubles((6, {}), (3, {"distinct": 0.02}))["collapse"].message


def test_a_missing_or_zero_gradient_stops_the_run_but_a_skipped_step_does_not():
    assert troubles((8, {"grad_norm": None}))["gradient"].fatal
    assert troubles((8, {"grad_norm": 0}))["frozen"].fatal
    assert not troubles((4, {"grad_norm": None}), (4, {}))


@pytest.mark.parametrize("sign", [{"sampler_matches": "earlier adapter"}, {"sampler_gap": 0.1}])
def test_a_slight_sign_of_a_wrong_sampler_stops_the_run_only_if_it_repeats(sign):
    assert not troubles((2, sign), (1, {}), (2, sign))
    assert troubles((3, sign))["sampler"].fatal


def test_a_gap_that_could_not_be_measured_stops_the_run():
    assert troubles((1, {"sampler_gap": None}))["sampler"].fatal
