import socket
from pathlib import Path
from statistics import fmean

from rlvr.files import read_rows

EAGER = """
import functools, rlvr.cli, vllm._custom_ops, trl.generation.vllm_generation as generation
generation.LLM = functools.partial(generation.LLM, enforce_eager=True)  # compiling takes minutes on a CPU
vllm._custom_ops._supports_onednn = False  # it keeps a packed copy of the weights, which no update reaches
rlvr.hardware.training_backend = lambda _: "vllm"
rlvr.cli.main()
"""


def test_reward_rises_with_rollouts_from_trls_own_vllm(python, recipe, tmp_path, monkeypatch):
    """It can only rise if vLLM is handed the new weights after each step."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MASTER_PORT", str(server.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    result = python("-c", EAGER, "train", *recipe, "--backend", "vllm", "--steps", 30, "--json").json
    steps = read_rows(Path(tmp_path, "grpo-reasoner/metrics.jsonl"))[1:]
    assert result["steps"] == 30
    assert fmean(row["correct"] for row in steps[-3:]) > fmean(row["correct"] for row in steps[:3]) + 0.2
