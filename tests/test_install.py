"""A wheel and a git URL each give the whole tool, with no checkout beside it."""

import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.conftest import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_main_job(source, python, recipe, tmp_path):
    copy, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "rlvr", copy / "rlvr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "train.py"):
        shutil.copy(ROOT / name, copy)
    if source == "git":
        for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm test"):
            subprocess.run(["git", *words.split()], cwd=copy, check=True)
        target = f"git+{copy.as_uri()}"
    else:
        assert python("-m", "pip", "wheel", "--no-deps", copy).code == 0
        (target,) = tmp_path.glob("*.whl")
    assert python("-m", "pip", "install", "--no-deps", "--target", site, target).code == 0
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "rlvr"}

    environment = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in python("-c", "import rlvr; print(rlvr.__file__)", env=environment).out
    result = python(site / "bin/rlvr", "run", *recipe, "--steps", 3, "--limit", 10, "--json", env=environment).json
    assert (result["n"], "tuned" in result) == (10, True)
    assert "pass@1" in Path(result["report"]).read_text()


def test_our_bounds_rule_out_the_stale_vllm():
    (vllm,) = (found for found in map(Requirement, metadata.requires("rlvr")) if found.name == "vllm")
    assert "0.2.5" not in vllm.specifier
