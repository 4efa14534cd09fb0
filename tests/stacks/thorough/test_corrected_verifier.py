import json
import shutil
from pathlib import Path

import pytest

from rlvr.files import read_json, read_rows, write_rows
from rlvr.rewards.verifier import RULES
from tests.reporting.folders import FORMAT_1, append, change_golds, copy, relocate, stale, use_number

GRADED = {"eval", "passk", "audit"}


@pytest.fixture
def old(tmp_path):
    """The first release's run, beside its own model, data and verifier."""
    relocate(shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True), "/tmp/format1")
    return tmp_path / "grpo-reasoner"


def test_old_results_of_a_built_in_verifier_are_stale_only_beside_newer_ones(rlvr, old):
    use_number(old)
    copy(old, "b")
    assert stale(rlvr) == set()
    assert "corrected" not in rlvr("eval").err
    assert stale(rlvr) == GRADED
    runs = rlvr("report", "--compare", "b", "--json").json["comparison"]["runs"]
    assert [run["stale"] for run in runs] == [[], ["the verifier was corrected after it graded this"]]


def test_old_results_of_an_own_verifier_hold_while_its_verdicts_do(rlvr, old):
    assert rlvr("eval", "--trust-run").code == 0
    assert stale(rlvr) == set()
    append("rewards.py")
    assert stale(rlvr) == GRADED


def test_an_old_run_is_measured_on_its_own_golds_when_its_file_has_others(rlvr, old):
    before = rlvr("report", "--json").json["evaluation"]["tuned"]["pass_at_1"]
    change_golds()
    assert rlvr("eval", "--trust-run", "--json").json["tuned"]["pass_at_1"] == before
    assert stale(rlvr) == set()


def test_an_old_run_whose_verdicts_change_says_that_the_verifier_was_corrected(rlvr, old):
    path = old / "evals" / "eval" / "samples.jsonl"
    rows = read_rows(path)
    rows[0]["base"]["correct"] ^= True  # as the older rules might have had it
    write_rows(path, rows)
    assert "1 of the same completions now get another verdict" in rlvr("eval", "--trust-run").err
    assert stale(rlvr) == GRADED


@pytest.mark.parametrize(
    ("own", "said"), [(False, "The number verifier was corrected"), (True, "rewards.py may use it")]
)
def test_an_old_run_resumes_and_says_once_that_the_verifier_was_corrected(rlvr, old, own, said):
    if not own:
        use_number(old)
    flags = "train", "--config", "again.toml", "--steps"
    settings = read_json(old / "run.json")["settings"]
    settings["train_limit"] = settings.pop("limit")
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value is not None)
    Path("again.toml").write_text("".join(lines))
    assert said in rlvr(*flags, 21).err
    assert read_json(old / "run.json")["rules"] == RULES
    again = rlvr(*flags, 22)
    assert "Resuming from step 21" in again.err
    assert "corrected" not in again.err
