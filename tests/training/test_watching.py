"""What a user sees of a run while it trains: its output, its times and TensorBoard."""

import importlib
import multiprocessing
import re
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlvr.files import read_rows, write_rows
from rlvr.runs.folder import Run
from rlvr.settings.fields import Settings
from rlvr.training import rollouts, step
from rlvr.training.monitoring.dashboards import open_dashboard
from tests.training.killer import stopped

RUN = Run(Path("grpo-reasoner"))
PARTS = "rollout_seconds", "reward_seconds", "backward_seconds"


@pytest.fixture
def command(guesser, colours):
    task = ["--model", guesser, "--data", colours, "--instruction", "Name it.", "--shots", 0, "--max-tokens", 12]
    return ["train", *task, "--prompts-per-step", 2, "--validation-size", 4]


def test_the_prompt_is_printed_once_and_each_step_gives_the_length(rlvr, command):
    printed = rlvr(*command, "--steps", 2).err + rlvr(*command, "--steps", 3).err
    assert printed.count("Name it.") == 1
    assert re.findall(r" length (\d+) ", printed) == [f"{row['length']:.0f}" for row in RUN.history()[1:]]


def test_time_is_counted_in_the_part_that_took_it(rlvr, command, monkeypatch):
    clock, skipped = time.monotonic, []

    def delay(owner, name, seconds):
        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: skipped.append(seconds) or work(*given))

    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(skipped))
    delay(rollouts, "rollout", 100)
    delay(rollouts.Rollouts, "_score", 200)
    delay(step.Step, "_backward", 400)
    rlvr(*command, "--steps", 1, "--validate-every", 0)
    (row,) = RUN.history()
    assert [row[each] // 100 for each in PARTS] == [1, 2, 4]
    assert sum(row[each] for each in PARTS) < row["seconds"]


def test_the_report_draws_the_parts_that_a_run_has(rlvr, command):
    rlvr(*command, "--steps", 1)
    rlvr("report")
    assert "backward pass, step 1" in RUN.report.read_text()
    write_rows(RUN.metrics, [{key: row[key] for key in row.keys() - PARTS} for row in read_rows(RUN.metrics)])
    assert rlvr("report").code == 0
    assert "whole step, step 1" in RUN.report.read_text()
    assert "backward pass" not in RUN.report.read_text()


def test_tensorboard_has_every_figure_once_after_a_kill_and_none_of_a_replaced_run(rlvr, command):
    command += ["--report-to", "tensorboard", "--save-every", 2]
    stopped("in a step", *command, "--steps", 4)  # after it has logged step 3, which no checkpoint holds
    assert "tensorboard --logdir grpo-reasoner/tensorboard" in rlvr(*command, "--steps", 4).err
    events, history = EventAccumulator(str(RUN.tensorboard)).Reload(), RUN.history()
    for name in history[-1].keys() - {"step", "winner"}:
        rows = [row for row in history if name in row]
        assert [event.step for event in events.Scalars(name)] == [row["step"] for row in rows]
        assert [event.value for event in events.Scalars(name)] == pytest.approx([row[name] for row in rows])
    assert len(events.Scalars("trl/learning_rate")) == 4
    rlvr(*command, "--steps", 1, "--overwrite")
    assert len(list(RUN.tensorboard.iterdir())) == 1


def test_tensorboard_reads_attempts_in_order_when_they_start_within_a_second():
    def attempt(resumed_step, *steps):
        with open_dashboard(RUN, Settings(report_to="tensorboard"), resumed_step) as log:
            for number in steps:
                log(number, {"reward": 0.5})

    importlib.import_module("torch.utils.tensorboard")  # or its import would keep the attempts apart
    first = multiprocessing.get_context("fork").Process(target=attempt, args=(None, 1, 2, 3))
    first.start()
    first.join()
    attempt(2, 3, 4)  # in a process with a lower id, which comes next in a file's name
    assert [event.step for event in EventAccumulator(str(RUN.tensorboard)).Reload().Scalars("reward")] == [1, 2, 3, 4]
