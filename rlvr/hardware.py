"""What this machine has. It asks the NVIDIA driver, which answers sooner than torch can be imported."""

import gc
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Literal

from rlvr.notices import UserError, is_out_of_memory

Backend = Literal["auto", "unsloth", "vllm", "transformers"]

WITHOUT_VLLM = (
    "To go on without Unsloth and vLLM, on the same GPU and more slowly, run `scripts/run --backend transformers` "
    "with your other flags. It installs a torch that fits the driver."
)


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float
    capability: float
    driver: str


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
    # A T4 claims bfloat16 to torch but only emulates it, so go by compute capability.
    return "bfloat16" if all(gpu.capability >= 8 for gpu in gpus()) else "float16"


def check_installed(*packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        machine = f"This machine has a GPU ({gpus()[0].name})" if gpus() else "You chose a back end that uses vLLM"
        raise UserError(
            f"{machine}, but the `cuda` extra is not installed (missing: {', '.join(missing)}). To install it, "
            f'run scripts/run, or `pip install -c constraints.txt ".[cuda]"` in the checkout. {WITHOUT_VLLM}'
        )


@contextmanager
def starting(library: str) -> Iterator[None]:
    """Turn any failure to import or start Unsloth or vLLM into a `UserError`. They fail in too many ways to list."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"{library} could not start: {type(error).__name__}: {str(error).strip()[:1000]} "
            f"({place.filename}, line {place.lineno})\n`rlvr doctor` may say why. {WITHOUT_VLLM}"
        ) from error


def release_memory() -> None:
    """Free unused GPU memory. After a failure, call it outside the `except` block, whose error holds the tensors."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def peak_memory_gib() -> float:
    """The most memory that this process has used: on its GPU, or else in all."""
    import resource

    import torch

    if torch.cuda.is_available():
        return torch.cuda.max_memory_reserved() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def torch_device() -> str:
    """Where the Transformers back end computes."""
    import torch

    if torch.cuda.is_available():
        return f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    if gpus():
        raise UserError(
            f"This machine has a GPU ({gpus()[0].name}), but torch {torch.__version__} cannot use it. Run "
            "`scripts/run --backend transformers`, which installs a torch that fits the driver, or `rlvr doctor` "
            'to see why. Or set CUDA_VISIBLE_DEVICES="" to use the CPU on purpose.'
        )
    return "mps" if torch.backends.mps.is_available() and world_size() == 1 else "cpu"
