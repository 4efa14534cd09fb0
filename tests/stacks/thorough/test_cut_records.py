"""A `run.json` of format 1, which has no spare, cut at any place."""

import json
from pathlib import Path

import pytest

from rlvr.files import read_rows
from rlvr.runs.folder import LostRecord, Run
from tests.formats import test_format_1

printed = test_format_1.printed


def test_wherever_a_record_is_cut_only_whole_values_are_taken_from_it(printed):
    run = Run(Path("grpo-reasoner"))
    text, settings = run.record.read_text(), run.read()["settings"]
    for end in range(0, len(text) - 2, 3):
        run.record.write_text(text[:end])
        with pytest.raises(LostRecord) as lost:
            run.read()
        remains = lost.value.remains
        assert remains.pop("settings", {}).items() <= settings.items()
        assert remains.items() <= json.loads(text).items()


def test_its_own_train_py_resumes_it_from_an_empty_record_and_a_cut_log(printed, script):
    run, command = Run(Path("grpo-reasoner")), ["train.py", "--config", "settings.toml", "--steps", 21]
    data = run.read()["data"]
    run.record.write_text("")
    run.metrics.write_bytes(run.metrics.read_bytes()[:999])
    script(*command, "--rank", 4).fails_with("--rank was 2, now 4")
    assert "settings, model, prompt, data" in script(*command).err
    assert run.read()["data"] == data
    assert read_rows(run.metrics)[21]["reward"] == pytest.approx(printed["steps 21 to 23"][0]["reward"], rel=1e-3)
