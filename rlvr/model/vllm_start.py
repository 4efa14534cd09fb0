"""Starting vLLM, ours or Unsloth's, and asking for less each time that memory runs out."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from rlvr import hardware
from rlvr.console import warn
from rlvr.errors import CACHE_TOO_SMALL, is_out_of_memory

T = TypeVar("T")

RETRIES = 3
_FREE_AND_TOTAL = re.compile(r"Free memory on device.*?\(([\d.]+)/([\d.]+) GiB\)")


@dataclass(frozen=True)
class Room:
    """What an engine asks of the GPU. It decides the speed, and not the completions."""

    share: float
    sequences: int
    """How many are decoded at once."""
    graphs: bool = True
    """Whether steps are compiled and recorded as CUDA graphs."""

    def __str__(self) -> str:
        graphs = "" if self.graphs else ", no CUDA graphs"
        return f"{self.share:.0%} of the GPU, {self.sequences} sequences at once{graphs}"


def start(library: str, load: Callable[[Room], T], room: Room) -> T:
    with hardware.starting(library):
        for _ in range(RETRIES):
            try:
                return load(room)
            except Exception as error:
                # Engines of several processes start together, so one cannot start again alone.
                if not is_out_of_memory(error) or hardware.world_size() > 1:
                    raise
                room = _lowered(room, str(error))
            warn(f"{library} ran out of memory as it started. Trying again with {room}; only the speed changes.")
            hardware.release_memory()
        return load(room)


def _lowered(room: Room, error: str) -> Room:
    if found := _FREE_AND_TOTAL.search(error):  # another program holds part of the GPU
        return replace(room, share=0.95 * float(found[1]) / float(found[2]))
    cramped = any(sign in error.lower() for sign in CACHE_TOO_SMALL)  # a smaller share would make that worse
    return Room(room.share if cramped else 0.9 * room.share, max(1, room.sequences // 2), graphs=False)
