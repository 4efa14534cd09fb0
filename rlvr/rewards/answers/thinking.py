"""Each family of models marks its reasoning in its own way. Rewards always see `<think>…</think>`."""

import re

_PAIRS = [
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"<\|channel>(?:thought)?", r"<channel\|>"),  # Gemma
    (r"<(?:seed|mm):think>", r"</(?:seed|mm):think>"),  # Seed, MiniMax
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"\Aanalysis(?=[A-Z][a-z ])", r"assistantfinal"),  # gpt-oss, as saved without its special tokens
]
# gpt-oss writes messages on named channels, and only the final one is its reply.
_CHANNEL = (
    r"(?:<\|end\|>)?(?:<\|start\|>assistant[^<]{{0,80}})?"
    r"<\|channel\|>{}[^<]{{0,80}}(?:<\|constrain\|>\w{{0,20}})?<\|message\|>"
)
_OPENS = "|".join([_CHANNEL.format("(?!final)"), *(opens for opens, _ in _PAIRS)])
_CLOSES = "|".join([_CHANNEL.format("final"), *(closes for _, closes in _PAIRS)])
_START = r"(?=[<\[◁]|analysis|assistantfinal)"
"""Every mark starts in one of these ways. Testing that first makes a search several times faster."""

OWN_MARK = re.compile(rf"{_START}(?:{_OPENS}|(?P<closes>{_CLOSES}))")
"""A model's own marks. Those that a prompt asks for, such as `<thinking>`, stay, since a reward may look for them."""
_MARK = re.compile(
    rf"{_START}(?:{_OPENS}|(?i:<(?:think|thinking|thought)>)|<\|begin_of_thought\|>"
    rf"|(?P<closes>{_CLOSES}|(?i:</(?:think|thinking|thought)>)|<\|end_of_thought\|>))"
)
_LAYOUT = re.compile(r"</?(?:reasoning|(?:final[_ -]?)?answer|solution)>|<\|(?:start|channel|message)\|>", re.I)
_FRAMING = re.compile(r"<\|(?:return|START_RESPONSE|END_RESPONSE)\|>|<turn\|>")


def in_think_tags(text: str) -> str:
    """The text, with a model's own marks rewritten as `<think>` and `</think>`."""
    if (first := OWN_MARK.match(text)) and first["closes"]:  # a reply with no thought before it
        text = text[first.end() :]
    return _FRAMING.sub("", OWN_MARK.sub(lambda mark: "</think>" if mark["closes"] else "<think>", text))


def without_thinking(text: str) -> str:
    """Blank out thoughts with spaces, so that offsets still match, and drop one that is unfinished."""
    pieces, done = [], 0
    opened: int | None = None
    for mark in _MARK.finditer(text):
        if not mark["closes"]:
            opened = mark.start() if opened is None else opened
            continue
        if opened is None:  # the first thought may have been opened by the chat template
            opened = mark.start() if done else 0
        pieces += [text[done:opened], " " * (mark.end() - opened)]
        done, opened = mark.end(), None
    return "".join([*pieces, text[done:opened]])


def is_marker(token: str) -> bool:
    """Whether a special token says where reasoning or an answer stands, so that decoding must keep it."""
    return bool(_MARK.fullmatch(token) or _LAYOUT.fullmatch(token))


def left_open(prompt: str) -> str:
    """The mark at the end of a prompt that opens a thought for the model, or nothing."""
    prompt = prompt.rstrip()
    return next((mark[0] for mark in _MARK.finditer(prompt) if mark.end() == len(prompt) and not mark["closes"]), "")
