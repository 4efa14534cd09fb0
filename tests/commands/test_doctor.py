"""The doctor, and the choices that follow the hardware, with a stand-in for nvidia-smi."""

import os

import pytest

from rlvr import hardware
from rlvr.config import default_preset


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


@pytest.mark.parametrize(
    ("mib", "capability", "preset", "dtype"),
    [(23028, 8.6, "gsm8k", "bfloat16"), (15360, 7.5, "gsm8k-small", "float16"), (81559, 9.0, "gsm8k", "bfloat16")],
)
def test_the_preset_and_precision_follow_the_card(mib, capability, preset, dtype, card):
    card(mib, capability)
    assert (default_preset(), hardware.best_dtype()) == (preset, dtype)


def test_a_gpu_never_falls_back_to_the_cpu_in_silence(card, rlvr, recipe, run):
    card()
    rlvr("train", *recipe, "--run", "new").fails_with("`cuda` extra", "scripts/run")
    rlvr("eval").fails_with("`cuda` extra")
    rlvr("train", *recipe, "--run", "new", "--backend", "transformers").fails_with("cannot use it", "rlvr doctor")


def test_a_broken_driver_is_not_taken_for_no_gpu(card, rlvr):
    card(status=9)
    rlvr("train").fails_with("Repair the NVIDIA driver")
    assert "FIX gpu" in rlvr("doctor").out


def test_each_fault_comes_with_its_fix(card, rlvr, colours, monkeypatch):
    card(mib=15360, driver="535.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    found = rlvr("doctor", "--preset", "gsm8k", "--data", colours)
    assert found.code == 2
    assert all(fix in found.out for fix in ("driver 580", "--preset gsm8k-small", "`cuda` extra", "unreachable"))
    assert "ok  packages" in found.out


def test_the_smoke_test_trains_and_evaluates_and_leaves_nothing(rlvr, tmp_path):
    from tests import tiny

    chatty = tiny.save_guesser(tmp_path / "model")
    found = rlvr("doctor", "--model", chatty, "--smoke")
    assert (found.code, "ok  smoke test" in found.out, "step 2/2" in found.err) == (0, True, True), found.err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
