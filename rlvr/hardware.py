"""What this machine has, and the back end that follows from it. Asks the driver, not torch, so it is quick."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Literal

from rlvr.errors import UserError

Backend = Literal["auto", "unsloth", "vllm", "transformers"]

INSTALL_CUDA = 'run scripts/run, or `pip install -c constraints.txt ".[cuda]"` in the checkout'


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float
    capability: float
    driver: str

    @property
    def has_bf16(self) -> bool:
        """A T4 claims bf16 to torch but only emulates it, so go by compute capability."""
        return self.capability >= 8


@cache
def gpus() -> tuple[Gpu, ...]:
    """The NVIDIA GPUs that this process may use."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not shutil.which("nvidia-smi"):
        return ()
    query = "--query-gpu=index,uuid,name,memory.total,compute_cap,driver_version"
    reply = subprocess.run(["nvidia-smi", query, "--format=csv,noheader,nounits"], capture_output=True, text=True)
    try:
        reply.check_returncode()
        rows = [[cell.strip() for cell in line.split(",")] for line in reply.stdout.strip().splitlines()]
        found = {
            (index, uuid): Gpu(name, _memory_gib(mib), float(capability), driver)
            for index, uuid, name, mib, capability, driver in rows
        }
    except (subprocess.CalledProcessError, ValueError):
        raise UserError(
            f"nvidia-smi is installed but does not work: {(reply.stdout + reply.stderr).strip()[:200]}\n"
            'Repair the NVIDIA driver, or set CUDA_VISIBLE_DEVICES="" to use the CPU on purpose.'
        ) from None
    if visible is None:
        return tuple(found.values())
    if visible.startswith("MIG-"):
        return tuple(found.values())[:1]
    return tuple(
        gpu
        for name in visible.replace(" ", "").split(",")
        for (index, uuid), gpu in found.items()
        if name == index or (name.startswith("GPU-") and uuid.startswith(name))
    )


def _memory_gib(mib: str) -> float:
    """A GPU that shares the system's memory reports `[N/A]`."""
    return float(mib) / 1024 if mib[:1].isdigit() else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30


def describe() -> str:
    device = f"{gpus()[0].name} ({gpus()[0].memory_gib:.0f} GiB)" if gpus() else "a machine with no NVIDIA GPU"
    return f"{device}, {world_size()} processes" if world_size() > 1 else device


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def best_dtype() -> str:
    if not gpus():
        return "float32"
    return "bfloat16" if all(gpu.has_bf16 for gpu in gpus()) else "float16"


def training_backend(asked: Backend) -> Backend:
    several = world_size() > 1
    if asked == "unsloth" and several:
        raise UserError(
            "Unsloth shares its weights with one vLLM engine, which cannot span several processes. "
            "Use `accelerate launch train.py --backend vllm`, or `python train.py` on one GPU."
        )
    if asked == "auto":
        asked = "transformers" if not gpus() else "vllm" if several else "unsloth"
    if asked != "transformers" and not gpus():  # vLLM's CPU build would ignore the new weights, and sample the base
        raise UserError(f"Training on {asked} needs an NVIDIA GPU and none is visible. Use --backend transformers.")
    return _installed(asked)


def evaluation_backend(asked: Backend) -> Backend:
    """An adapter that Unsloth trained is evaluated on plain vLLM."""
    if asked == "auto":
        asked = "vllm" if gpus() else "transformers"
    return _installed("vllm" if asked == "unsloth" else asked)


def _installed(backend: Backend) -> Backend:
    needs = {"unsloth": ["unsloth", "vllm"], "vllm": ["vllm"]}.get(backend, [])
    if missing := [package for package in needs if find_spec(package) is None]:
        machine = f"This machine has a GPU ({gpus()[0].name})" if gpus() else f"You chose --backend {backend}"
        raise UserError(
            f"{machine}, but the `cuda` extra is not installed (missing: {', '.join(missing)}). "
            f"To install it, {INSTALL_CUDA}. To go on without it, pass --backend transformers."
        )
    return backend


def torch_device() -> str:
    """Where the Transformers back end computes."""
    import torch

    if torch.cuda.is_available():
        return f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    if gpus():
        raise UserError(
            f"This machine has a GPU ({gpus()[0].name}), but torch {torch.__version__} cannot use it. Run "
            '`rlvr doctor` to see why, or set CUDA_VISIBLE_DEVICES="" to use the CPU on purpose.'
        )
    return "mps" if torch.backends.mps.is_available() and world_size() == 1 else "cpu"
