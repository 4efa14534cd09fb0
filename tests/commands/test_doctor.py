"""The doctor, and the choices that follow the hardware, with a stand-in for nvidia-smi."""

import os
import shutil

import pytest

from rlvr import hardware
from rlvr.settings.presets import preset_name


@pytest.fixture
def card(tmp_path, monkeypatch):
    def install(mib=24564, capability=8.9, driver="580.65", status=0):
        script = tmp_path / "nvidia-smi"
        script.write_text(f"#!/bin/sh\necho '0, GPU-1, Test card, {mib}, {capability}, {driver}'\nexit {status}\n")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        hardware.gpus.cache_clear()

    yield install
    hardware.gpus.cache_clear()


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")


@pytest.mark.parametrize(("mib", "capability", "dtype"), [(15360, 7.5, "float16"), (81559, 9.0, "bfloat16")])
def test_the_precision_follows_the_card_and_the_default_model_does_not(mib, capability, dtype, card):
    card(mib, capability)
    assert hardware.best_dtype() == dtype
    assert preset_name(None) == preset_name("auto") == "gsm8k-small"


@pytest.mark.parametrize(
    ("flags", "model"),
    [([], "guesser"), (["--preset", "auto"], "guesser"), (["--overwrite"], "Qwen/Qwen2.5-1.5B")],
)
def test_a_run_keeps_its_model_until_it_is_replaced(flags, model, card, rlvr, run, offline):
    card()
    assert f"{model} on " in rlvr("train", "--backend", "transformers", *flags).err


def test_weights_that_cannot_fit_are_refused_without_being_read(card, rlvr, colours, guesser, tmp_path):
    shutil.copytree(guesser, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    card(mib=0.01)
    refused = rlvr("train", "--data", colours, "--model", tmp_path / "model", "--backend", "transformers")
    refused.fails_with("the weights alone take", "--load-in-4bit")


def test_4_bit_weights_without_their_package_are_refused(card, rlvr, recipe):
    card()
    rlvr("train", *recipe, "--backend", "transformers", "--load-in-4bit").fails_with("pip install bitsandbytes")


@pytest.mark.parametrize(("mib", "verdict"), [(8192, "ok  model"), (0.01, "FIX model")])
def test_the_doctor_says_whether_the_weights_fit(mib, verdict, card, rlvr, guesser):
    card(mib)
    assert verdict in rlvr("doctor", "--backend", "transformers", "--model", guesser).out


def test_an_old_driver_is_no_fault_on_the_transformers_back_end(card, rlvr, offline):
    card(driver="550.54")
    assert "scripts/run --backend transformers" in rlvr("doctor").out.partition("\n")[0]
    assert "ok  gpu" in rlvr("doctor", "--backend", "transformers").out


def test_a_gpu_never_falls_back_to_the_cpu_in_silence(card, rlvr, recipe, run):
    card()
    rlvr("train", *recipe, "--run", "new").fails_with("`cuda` extra", "scripts/run --backend transformers")
    rlvr("eval").fails_with("`cuda` extra")
    rlvr("train", *recipe, "--run", "new", "--backend", "transformers").fails_with("cannot use it", "rlvr doctor")


def test_a_broken_driver_is_not_taken_for_no_gpu(card, rlvr):
    card(status=9)
    rlvr("train").fails_with("Repair the NVIDIA driver")
    rlvr("doctor").fails_with("Repair the NVIDIA driver")


def test_each_fault_comes_with_its_fix(card, rlvr, colours, offline):
    card(mib=15360, driver="535.1")
    found = rlvr("doctor", "--preset", "gsm8k", "--data", colours)
    assert found.code == 2
    assert all(fix in found.out for fix in ("driver 580", "`cuda` extra", "unreachable"))
    assert "ok  data" in found.out


def test_the_smoke_test_trains_and_evaluates_and_leaves_nothing(rlvr, tmp_path):
    from tests import tiny

    chatty = tiny.save_guesser(tmp_path / "model")
    found = rlvr("doctor", "--model", chatty, "--smoke")
    assert found.code == 0, found.err
    assert "ok  smoke test" in found.out
    assert "step 2/2" in found.err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
