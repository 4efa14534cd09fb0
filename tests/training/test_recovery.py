"""A damaged run folder comes back from its checkpoints, and no advice leads back to the same error."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from rlvr.model.adapters import CONFIG, WEIGHTS
from rlvr.runs.folder import Run


def cut(path, share=0.5):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])


def contents(run):
    return [path.read_bytes() for path in (run.record, run.metrics, run.lora / CONFIG, run.lora / WEIGHTS)]


def advised(outcome):
    assert outcome.code == 2
    return shlex.split(re.search(r"`rlvr (.*?)`", outcome.err)[1])


@pytest.fixture
def copy(trained, tmp_path):
    return Run(shutil.copytree(trained, tmp_path / "a copy"))


@pytest.fixture
def again(trained, copy):
    return [*shlex.split(Run(trained).read()["command"])[1:], "--run", copy.path]


def test_every_cut_file_is_read_from_its_copy_and_written_again_by_training(rlvr, trained, copy, again):
    for path in (copy.record, copy.metrics, copy.lora / WEIGHTS):
        cut(path)
    assert copy.read() == Run(trained).read()
    assert copy.history() == Run(trained).history()
    repaired = rlvr(*again)
    assert "published again" in repaired.err
    assert "Loading" not in repaired.err
    assert contents(copy)[1:] == contents(Run(trained))[1:]
    copy.spare_record.unlink()
    assert copy.read()["finished"] == {"steps": 50, "adapter_step": 50}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run: cut(run.lora / CONFIG),
        lambda run: run.metrics.write_text("".join(run.metrics.read_text().splitlines(keepends=True)[:-1])),
    ],
)
def test_damage_that_is_harder_to_see_is_mended_too(spoil, rlvr, trained, copy, again):
    spoil(copy)
    assert rlvr(*again).code == 0
    assert contents(copy)[1:] == contents(Run(trained))[1:]


def test_readable_weights_with_other_bytes_are_published_again_once_moved_away(rlvr, trained, copy, again):
    (copy.lora / WEIGHTS).write_bytes((copy.lora / WEIGHTS).read_bytes()[:-4] + bytes(4))
    rlvr(*again).fails_with(WEIGHTS, "Move it away")
    copy.lora.rename(copy.path / "changed")
    assert rlvr(*again).code == 0
    assert contents(copy)[1:] == contents(Run(trained))[1:]


def test_with_no_checkpoint_the_errors_name_another_way(rlvr, trained, copy, again):
    shutil.rmtree(copy.checkpoints)
    cut(copy.metrics)
    kept = copy.metrics.read_text().count("\n")
    assert copy.history() == Run(trained).history()[:kept]
    cut(copy.lora / WEIGHTS)
    rlvr(*again).fails_with("a copy/lora is damaged", "--overwrite")
    cut(copy.record)
    rlvr(*again).fails_with("run.json is damaged", "--overwrite")
    rlvr("eval", "--run", copy.path).fails_with("--overwrite", "--adapter")


@pytest.mark.parametrize("named", [[], ["--run", "grpo-reasoner", "--adapter", "grpo-reasoner/lora"]])
def test_advice_about_a_copy_mends_the_copy(named, rlvr, run):
    assert rlvr("eval", "--limit", 2, *named).code == 0
    run.rename("moved here")
    next(Path("moved here").glob("evals/*/samples.jsonl")).unlink()
    assert rlvr(*advised(rlvr("samples", "--run", "moved here"))).code == 0
    assert rlvr("samples", "--run", "moved here", "--json").json["n"] == 2
