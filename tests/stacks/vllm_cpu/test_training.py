import socket
from pathlib import Path
from statistics import fmean

from rlvr.files import read_rows


def test_reward_rises_with_rollouts_from_trls_own_vllm(python, recipe, tmp_path, monkeypatch):
    """It can only rise if vLLM is handed the new weights after each step."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MASTER_PORT", str(server.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    result = python("-m", "rlvr", "train", *recipe, "--backend", "vllm", "--steps", 30, "--json").json
    steps = read_rows(Path(tmp_path, "grpo-reasoner/metrics.jsonl"))[1:]
    assert result["steps"] == 30
    assert fmean(row["correct"] for row in steps[-3:]) > fmean(row["correct"] for row in steps[:3]) + 0.2
