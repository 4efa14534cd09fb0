import socket
from pathlib import Path
from statistics import fmean

from rlvr.files import read_rows

ON_CPU = """
import rlvr.cli, trl.generation.vllm_generation as generation, vllm._custom_ops

def eager(**arguments):  # compiling takes minutes on a CPU
    assert arguments["dtype"] == "float32"
    return vllm.LLM(**arguments, enforce_eager=True)

generation.LLM = eager
vllm._custom_ops._supports_onednn = False  # it keeps a packed copy of the weights, which no update reaches
rlvr.hardware.training_backend = lambda _: "vllm"
rlvr.cli.main()
"""


def test_reward_rises_with_rollouts_from_trls_own_vllm(python, recipe, tmp_path, monkeypatch):
    """It can only rise if vLLM is handed the new weights after each step."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MASTER_PORT", str(server.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    result = python("-c", ON_CPU, "train", *recipe, "--backend", "vllm", "--steps", 80, "--json").json
    steps = read_rows(Path(tmp_path, "grpo-reasoner/metrics.jsonl"))[1:]
    assert result["steps"] == 80
    assert fmean(row["correct"] for row in steps[-10:]) > fmean(row["correct"] for row in steps[:5]) + 0.2
