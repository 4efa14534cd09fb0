"""Verifiers and rewards. Training and evaluation call the same ones; importing this is instant."""

from rlvr.rewards.format import format_reward
from rlvr.rewards.golds import check_golds
from rlvr.rewards.load import load_verifier
from rlvr.rewards.number import canonical, extract_answer, is_correct
from rlvr.rewards.user_reward import load_reward
from rlvr.rewards.verifier import Shaping, Verifier

__all__ = [
    "Shaping",
    "Verifier",
    "canonical",
    "check_golds",
    "extract_answer",
    "format_reward",
    "is_correct",
    "load_reward",
    "load_verifier",
]
