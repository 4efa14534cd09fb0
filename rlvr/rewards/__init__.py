"""Verifiers and rewards. Training and evaluation call the same ones; importing this is instant."""

from rlvr.rewards.format import format_reward
from rlvr.rewards.number import canonical, extract_answer, is_correct
from rlvr.rewards.verifier import Verdict, Verifier

__all__ = ["Verdict", "Verifier", "canonical", "extract_answer", "format_reward", "is_correct"]
