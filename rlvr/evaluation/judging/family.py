"""Whether a judge is kin to the model that it judges, since models tend to favour text like their own.

The architecture is no guide: many unrelated models are Llamas inside. Names and vocabularies are.
"""

import re

from rlvr.model import Model

_GENERIC = {"meta", "model", "models", "base", "tuned", "merged", "final", "checkpoint", "chat", "instruct"}


def named_alike(one: str, other: str) -> bool:
    """One name's leading word is in the other, as with Qwen2.5-3B and DeepSeek-R1-Distill-Qwen-7B."""
    ours, theirs = _words(one), _words(other)
    return one == other or (bool(ours and theirs) and (ours[0] in theirs or theirs[0] in ours))


def share_vocabulary(one: Model, other: Model) -> bool:
    """This sees through a renamed folder. Relatives differ in a few special tokens at most."""
    ours, theirs = one.tokenizer.get_vocab(), other.tokenizer.get_vocab()
    return len(ours.items() & theirs.items()) >= 0.99 * max(len(ours), len(theirs))


def _words(name: str) -> list[str]:
    last = name.rstrip("/").rpartition("/")[2].lower()
    return [word for word in re.findall("[a-z]{3,}", last) if word not in _GENERIC]
