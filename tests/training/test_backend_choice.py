"""The back end follows the model as well as the machine."""

import json
import subprocess
import sys

import pytest

from rlvr import hardware
from rlvr.notices import UserError
from rlvr.settings.fields import ModelSettings
from rlvr.training.backends import choose_backend

SHARED = ["qwen2", "qwen3", "llama", "mistral"]
GENERIC = ["qwen3_moe", "qwen3_5", "qwen3_vl", "gemma4", "mistral3", "lfm2", "glm4_moe", "gpt_oss"]


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """On a T4 with the `cuda` extra, for a folder that has a config and no weights."""
    monkeypatch.setattr(hardware, "gpus", lambda: (hardware.Gpu("Tesla T4", 15, 7.5, "580"),))
    monkeypatch.setattr(hardware, "find_spec", lambda name: name)

    def call(model_type, **settings):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
        return choose_backend(ModelSettings(model=str(tmp_path), **settings))

    return call


@pytest.mark.parametrize("model_type", SHARED)
@pytest.mark.parametrize("backend", ["auto", "unsloth"])
def test_unsloth_trains_the_types_that_were_checked_on_it(model_type, backend, choose):
    assert choose(model_type, backend=backend) == "unsloth"


@pytest.mark.parametrize("model_type", GENERIC)
def test_auto_takes_vllm_for_other_types_and_says_why(model_type, choose, capsys):
    assert choose(model_type) == "vllm"
    assert model_type in capsys.readouterr().err


@pytest.mark.parametrize("model_type", ["gemma2", "gemma3", "glm4"])
def test_auto_takes_transformers_for_a_type_that_needs_float32_on_a_t4(model_type, choose):
    assert choose(model_type) == "transformers"


@pytest.mark.parametrize("model_type", ["gpt_oss", "gemma3"])
def test_unsloth_by_name_is_refused_with_the_cause_and_the_back_end_that_auto_takes(model_type, choose):
    with pytest.raises(UserError, match=f"this one is {model_type}. Pass --backend {choose(model_type)}"):
        choose(model_type, backend="unsloth")


def test_another_back_end_by_name_is_kept(choose):
    assert choose("gpt_oss", backend="transformers") == "transformers"


def test_the_choice_leaves_transformers_for_unsloth_to_import(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    script = f"""
import sys
from rlvr import hardware
from rlvr.settings.fields import ModelSettings
from rlvr.training.backends import choose_backend

hardware.gpus = lambda: (hardware.Gpu("Tesla T4", 15, 7.5, "580"),)
hardware.find_spec = lambda name: name
print(choose_backend(ModelSettings(model={str(tmp_path)!r})), "transformers" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "unsloth False\n"
