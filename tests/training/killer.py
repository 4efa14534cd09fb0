"""`python killer.py MOMENT train …` runs the real command, and sends itself a signal at that moment."""

import os
import signal
import sys

import torch

from rlvr.cli import main
from rlvr.training import checkpoints, rollouts


def at(owner, name, call, number=signal.SIGKILL, damage=lambda *_: None):
    original, calls = getattr(owner, name), []

    def wrapper(*arguments, **keywords):
        calls.append(None)
        if len(calls) == call:
            damage(*arguments)
            os.kill(os.getpid(), number)
        return original(*arguments, **keywords)

    setattr(owner, name, wrapper)


def half_written(_, path):
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(b"PK\x03\x04")


MOMENTS = {
    "in a step": lambda: at(rollouts.Rollouts, "__call__", 4),
    "in a save": lambda: at(torch, "save", 1, damage=half_written),
    "before a seal": lambda: at(checkpoints, "seal", 2),
    "while publishing": lambda: at(checkpoints.shutil, "copyfile", 1),
    "SIGTERM": lambda: at(rollouts.Rollouts, "__call__", 3, signal.SIGTERM),
    "SIGINT": lambda: at(rollouts.Rollouts, "__call__", 2, signal.SIGINT),
}

MOMENTS[sys.argv[1]]()
main(sys.argv[2:])
