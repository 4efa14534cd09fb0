"""Time one contender in a process of its own, so that it has the machine and its peak memory is its own."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.work import Timing, Work
from rlvr import hardware
from rlvr.notices import note

VLLM_ON_CPU = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@dataclass(frozen=True)
class Result:
    timing: Timing
    peak_gb: float
    """Resident memory of the process and its children; on a GPU, the card's memory in use."""


def measure(function: str, work: Work, *arguments: Any, python: str | None = None) -> Result:
    cores = {"VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, sorted(os.sched_getaffinity(0))))} if python else {}
    with TemporaryDirectory() as scratch:
        answer = Path(scratch) / "timing.json"
        job = json.dumps([function, work.given, arguments, str(answer)])
        environment = (VLLM_ON_CPU | cores if python else {}) | dict(os.environ)
        child = psutil.Popen([python or sys.executable, "-m", __name__, job], stdout=2, env=environment)
        peak = 0.0
        while True:
            peak = max(peak, _memory(child))
            try:
                status = child.wait(0.2)
                break
            except psutil.TimeoutExpired:
                continue
        if status:
            raise subprocess.CalledProcessError(status, function)
        timing = Timing(**json.loads(answer.read_text()))
    note(f"{function}{list(arguments)}: {timing.amount:,.0f} in {timing.seconds:.1f} s, peak {peak / 1e9:.1f} GB")
    return Result(timing, peak / 1e9)


def _memory(process: psutil.Process) -> float:
    if hardware.gpus():
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return max((int(mib) for mib in subprocess.check_output(query).split() if mib.isdigit()), default=0) * 2**20
    try:
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    except psutil.Error:  # it has just ended
        return 0


def main(job: str) -> None:
    function, given, arguments, answer = json.loads(job)
    module, _, name = function.partition(".")
    timing = getattr(import_module(f"benchmarks.{module}"), name)(Work(**given), *arguments)
    Path(answer).write_text(json.dumps(asdict(timing)))


if __name__ == "__main__":
    main(sys.argv[1])
