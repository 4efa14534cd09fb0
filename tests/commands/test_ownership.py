"""No command deletes or replaces a file that rlvr did not write."""

import json
import shutil
from pathlib import Path

import pytest

from rlvr.model.adapters import WEIGHTS, adapter_digest
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.training import checkpoints
from tests import tiny
from tests.conftest import ROOT

FORMATS = ROOT / "tests" / "formats"
THEIRS = '{"step": 1, "loss": 0.5}\n'


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(THEIRS)
    return dict.fromkeys(names, THEIRS.encode())


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("record", [None, '{"format": 1}', "name: not JSON"])
def test_another_tools_folder_is_refused_and_left_as_it_was(record, flags, rlvr, recipe):
    folder = Path("theirs")
    plant(folder, "metrics.jsonl", "checkpoints/checkpoint-1/optimizer.pt", "evals/bench.py")
    if record:
        (folder / "run.json").write_text(record)
    before = contents(folder)
    rlvr("train", *recipe, "--run", folder, *flags).fails_with("theirs/metrics.jsonl", "another --run")
    assert contents(folder) == before


def test_overwriting_and_pruning_leave_the_users_files(rlvr, recipe, run):
    shutil.copytree(run, run / "other-seeds" / "1")
    mine = plant(
        run,
        *("evals/bench.py", "evals/harness/results.json", "evals/passk/samples.jsonl", "report.html"),
        *("lora/README.md", "start/notes.txt", "code/mine.py", "rollouts/picked.jsonl", "tensorboard/notes.txt"),
        *("checkpoints/checkpoint-1/notes.txt", "checkpoints/checkpoint-50/notes.txt", "checkpoints/best/optimizer.pt"),
        *("controls/mine/metrics.jsonl", "controls/random/notes.txt", "other-seeds/1/evals/bench.py"),
    )
    outcome = rlvr("train", *recipe, "--steps", 3, "--save-every", 1, "--overwrite")
    assert outcome.code == 0
    assert "damaged" not in outcome.err
    assert mine.items() <= contents(run).items()
    assert checkpoints.steps(Run(run)) == [3, 2]
    assert list(contents(run / "checkpoints" / "checkpoint-1")) == ["notes.txt"]
    assert list(contents(run / "other-seeds")) == ["1/evals/bench.py"]
    assert list(contents(run / "code")) == ["mine.py"]
    assert rlvr("report", "--output", "page.html").code == 0


@pytest.mark.parametrize("flags", [[], ["--steps", 51], ["--overwrite"]])
def test_another_adapter_in_lora_is_refused(flags, rlvr, run, guesser):
    tiny.save_adapter(run / "lora", guesser, r=8)
    before = contents(run)
    rlvr("train", *flags).fails_with(f"lora/{WEIGHTS}", "Move it away")
    assert contents(run) == before


@pytest.mark.parametrize("name", ["metrics.jsonl", "problems.jsonl", "checkpoints/README.md"])
def test_a_file_that_training_would_replace_is_refused(name, rlvr, run):
    mine = plant(run, name)
    rlvr("train", "--steps", 51).fails_with(name, "Move it away")
    assert mine.items() <= contents(run).items()


def test_notes_and_edited_code_stay_when_the_adapter_is_repaired(rlvr, run):
    mine, held = plant(run, "lora/notes.txt", "code/tidy.py"), adapter_digest(run / "lora")
    (run / "lora" / WEIGHTS).write_bytes(b"junk")
    assert rlvr("train", "--trust-run").code == 0
    assert adapter_digest(run / "lora") == held
    assert mine.items() <= contents(run).items()


def test_an_adapter_is_known_without_its_checkpoints(run, guesser):
    shutil.rmtree(run / "checkpoints")
    Run(run).check_writable()
    tiny.save_adapter(run / "lora", guesser, r=8)
    with pytest.raises(UserError, match=WEIGHTS):
        Run(run).check_writable()


@pytest.mark.parametrize("has_checkpoints", [True, False])
@pytest.mark.parametrize("number", ["1", "2"])
def test_all_that_an_earlier_release_wrote_is_cleared(number, has_checkpoints, tmp_path):
    run = Run(shutil.copytree(FORMATS / number / "grpo-reasoner", tmp_path / "run"))
    if not has_checkpoints:
        shutil.rmtree(run.checkpoints)
    run.check_writable()
    run.clear()
    assert list(run.path.iterdir()) == [run.record]


def test_another_adapter_in_an_earlier_releases_run_is_refused(tmp_path):
    run = Run(shutil.copytree(FORMATS / "2" / "grpo-reasoner", tmp_path / "run"))
    shutil.copy(FORMATS / "1" / "grpo-reasoner" / "lora" / WEIGHTS, run.lora)
    with pytest.raises(UserError, match=WEIGHTS):
        run.check_writable()


@pytest.mark.parametrize("name", ["results.json", "samples.jsonl"])
def test_another_tools_result_is_not_replaced(name, rlvr, run):
    shutil.rmtree(run / "evals", ignore_errors=True)
    mine = plant(run / "evals", f"contamination/{name}")
    rlvr("contamination").fails_with(name, "Move it away")
    assert contents(run / "evals") == mine


def test_a_page_replaces_only_a_page(rlvr, run):
    for name in "a.jsonl", "b.jsonl":
        Path(name).write_text(json.dumps({"question": "1+1?", "answer": "2", "completion": "2"}))
    (run / "report.html").write_text("<title>My report</title>")
    before = contents(Path())
    rlvr("report").fails_with("report.html", "--output")
    rlvr("report", "--output", "a.jsonl").fails_with("a.jsonl", "--output")
    rlvr("compare", "a.jsonl", "b.jsonl", "--output", "a.jsonl").fails_with("a.jsonl", "--output")
    assert contents(Path()) == before
    for command in ["report"], ["compare", "a.jsonl", "b.jsonl"], ["report"]:
        assert rlvr(*command, "--output", "page.html").code == 0
        assert f"rlvr {command[0]}</title>" in Path("page.html").read_text()
