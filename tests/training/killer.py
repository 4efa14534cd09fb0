"""Runs the real command in a forked process, which sends itself a signal at a chosen moment."""

import multiprocessing
import os
import signal

import torch

from rlvr.cli import main
from rlvr.model import adapters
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


def while_publishing():
    publish = checkpoints.publish
    checkpoints.publish = lambda *arguments: at(adapters, "write_bytes", 1) or publish(*arguments)


MOMENTS = {
    "in a step": lambda: at(rollouts.Rollouts, "__call__", 4),
    "in a save": lambda: at(torch, "save", 1, damage=half_written),
    "before a seal": lambda: at(checkpoints, "seal", 2),
    "in a snapshot": lambda: at(adapters, "write_bytes", 1),
    "while publishing": while_publishing,
    "SIGTERM": lambda: at(rollouts.Rollouts, "__call__", 3, signal.SIGTERM),
    "SIGUSR1": lambda: at(rollouts.Rollouts, "__call__", 1, signal.SIGUSR1),
    "SIGINT": lambda: at(rollouts.Rollouts, "__call__", 2, signal.SIGINT),
}


def stopped(moment, *words):
    """The exit status. Forking saves the seconds that a new process spends on imports."""

    def command():
        MOMENTS[moment]()
        main([str(word) for word in words])

    child = multiprocessing.get_context("fork").Process(target=command)
    child.start()
    child.join(timeout=300)
    return child.exitcode
