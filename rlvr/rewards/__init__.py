"""Verifiers and rewards. Training and evaluation call the same ones.

`verifiers` holds each verifier and lists them by name, `answers` finds the answer in a completion, and `custom` loads
and calls a user's functions. Nothing slow is imported until it is needed.
"""

from rlvr.rewards.checks import check_golds as check_golds
from rlvr.rewards.format import format_reward as format_reward
from rlvr.rewards.verifier import Shaping as Shaping
from rlvr.rewards.verifier import Verifier as Verifier
from rlvr.rewards.verifiers import load_verifier as load_verifier
from rlvr.rewards.verifiers.custom import load_reward as load_reward
from rlvr.rewards.verifiers.number import canonical as canonical
from rlvr.rewards.verifiers.number import extract_answer as extract_answer
from rlvr.rewards.verifiers.number import is_correct as is_correct
