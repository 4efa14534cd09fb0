import json
import shutil
from pathlib import Path

import pytest

from rlvr.files import read_json
from rlvr.rewards.rules import RULES
from tests.reporting.folders import FORMAT_1, relocate, use_number


@pytest.mark.parametrize(
    ("own", "said"), [(False, "The number verifier was corrected"), (True, "rewards.py may use it")]
)
def test_an_old_run_resumes_and_says_once_that_the_verifier_was_corrected(rlvr, tmp_path, own, said):
    relocate(shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True), "/tmp/format1")
    old = tmp_path / "grpo-reasoner"
    if not own:
        use_number(old)
    flags = "train", "--config", "again.toml", "--steps"
    settings = read_json(old / "run.json")["settings"]
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value is not None)
    Path("again.toml").write_text("".join(lines))
    assert said in rlvr(*flags, 21).err
    assert read_json(old / "run.json")["rules"] == RULES
    again = rlvr(*flags, 22)
    assert "Resuming from step 21" in again.err
    assert "corrected" not in again.err
