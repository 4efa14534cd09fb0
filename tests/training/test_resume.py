"""However a run is stopped, repeating the command ends in the adapter of an unbroken run."""

import resource
import shutil
import signal
from pathlib import Path

import pytest

from rlvr.cli import main
from rlvr.runs.folder import Run
from rlvr.runs.rollouts import saved_steps
from rlvr.training import checkpoints
from tests.training.killer import stopped

RUN = Run(Path("grpo-reasoner"))


@pytest.fixture(scope="module")
def command(recipe):
    return ["train", *recipe, "--save-every", 2, "--warmup-steps", 3, "--validate-every", 4]


@pytest.fixture(scope="module")
def unbroken(command, workshop):
    main([str(word) for word in (*command, "--steps", 8, "--run", workshop / "unbroken")])
    return outcome(Run(workshop / "unbroken"))


def outcome(run):
    rollouts = {path.name: path.read_bytes() for path in run.rollouts.iterdir()}
    history = [{key: row[key] for key in row if not key.endswith(("seconds", "_gib"))} for row in run.history()]
    return (run.lora / "adapter_model.safetensors").read_bytes(), history, rollouts


def test_kill_9_at_any_moment_loses_nothing(rlvr, command, unbroken):
    moments = {"in a step": 2, "in a save": 2, "in a snapshot": 2, "before a seal": 4, "while publishing": 8}
    for moment, saved in moments.items():
        assert stopped(moment, *command, "--steps", 8) == -signal.SIGKILL
        assert checkpoints.newest(RUN).step == saved
    assert rlvr(*command, "--steps", 8).code == 0
    assert outcome(RUN) == unbroken


def test_no_rollout_beyond_the_checkpoint_survives_a_resume(rlvr, command):
    assert stopped("before a seal", *command, "--steps", 8) == -signal.SIGKILL
    assert saved_steps(RUN) == [1, 2, 3, 4]
    assert "Resuming from step 2" in rlvr(*command, "--steps", 3, "--run", shutil.copytree(RUN.path, "on")).err
    assert saved_steps(Run(Path("on"))) == [1, 2, 3]
    assert rlvr(*command, "--steps", 2).code == 0
    assert saved_steps(RUN) == [1, 2]
    assert RUN.history()[-1]["step"] == 2


def test_sigterm_sigusr1_and_ctrl_c_save_the_step_under_way(rlvr, capfd, command, unbroken):
    for name, saved in (("SIGTERM", 3), ("SIGINT", 5), ("SIGUSR1", 6)):
        assert stopped(name, *command, "--steps", 8) == 128 + signal.Signals[name]
        assert checkpoints.newest(RUN).step == saved
        assert "Repeat the command" in capfd.readouterr().err
    assert "checkpoint-6 is measured" in rlvr("eval", "--limit", 4).err
    assert "Resuming from step 6" in rlvr(*command, "--steps", 8).err
    assert outcome(RUN) == unbroken


def test_a_moved_run_grows_past_a_corrupt_checkpoint(rlvr, command, unbroken):
    rlvr(*command, "--steps", 4, "--run", "elsewhere")
    shutil.move("elsewhere", RUN.path)
    (checkpoints.folder(RUN, 4) / "optimizer.pt").write_bytes(b"junk")
    resumed = rlvr(*command, "--steps", 8)
    assert "damaged" in resumed.err
    assert "Resuming from step 2" in resumed.err
    assert outcome(RUN) == unbroken


def test_a_disk_that_refuses_a_checkpoint_loses_nothing(rlvr, command, unbroken):
    rlvr(*command, "--steps", 4)
    before, limits = outcome(RUN)[0], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        refused = rlvr(*command, "--steps", 8)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    refused.fails_with("Free some disk space")
    assert outcome(RUN)[0] == before
    assert "lora, from step 4, is measured" in rlvr("eval").err
    rlvr(*command, "--steps", 8)
    assert outcome(RUN) == unbroken


def test_changed_settings_are_refused_with_the_difference(rlvr, recipe, run):
    before = outcome(RUN)
    rlvr("train", *recipe, "--trust-run", "--steps", 50, "--seed", 1).fails_with("--seed was 2, now 1", "--overwrite")
    rlvr("train", *recipe, "--trust-run", "--steps", 5).fails_with("reached step 50")
    tidy = RUN.read()["rewards"][0]["name"]
    assert "already finished" in rlvr("train", *recipe, "--steps", 50, "--reward", tidy).err
    assert outcome(RUN) == before


def test_overwrite_replaces_only_what_rlvr_wrote(rlvr, recipe, run):
    (run / "notes.txt").write_text("mine")
    assert rlvr("train", *recipe, "--steps", 1, "--overwrite", "--json").json["steps"] == 1
    assert checkpoints.steps(RUN) == [1]
    assert (run / "notes.txt").read_text() == "mine"


def test_two_trainers_cannot_share_a_folder(rlvr, recipe):
    with RUN.lock():
        rlvr("train", *recipe).fails_with("Another trainer")


def test_repeating_a_stopped_command_with_overwrite_resumes_it(rlvr, command, unbroken, run):
    assert stopped("SIGTERM", *command, "--steps", 8, "--overwrite") == 128 + signal.SIGTERM
    assert "Resuming from step 3" in rlvr(*command, "--steps", 8, "--overwrite").err
    assert outcome(RUN) == unbroken
