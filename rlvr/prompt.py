"""The one way from a question to token ids, and from sampled ids back to text.

Every choice (plain or chat, thinking, a missing system role) is baked into one Jinja template that the
run records. Training, both evaluation arms and a user's own script all render that template.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from rlvr.config import TaskSettings
from rlvr.errors import UserError
from rlvr.model import Decoding, Model
from rlvr.rewards.format import CLOSING_TAG, END_OF_FUNCTION, FORMATS
from rlvr.runs.records import Prompt
from rlvr.types import Finish, Message, Problem, Tokens

_PLAIN = (
    "{% for m in messages %}"
    "{% if m.role == 'user' %}{{ 'Question: ' ~ m.content ~ '\\nResponse:\\n' }}"
    "{% else %}{{ m.content ~ '\\n\\n' }}{% endif %}"
    "{% endfor %}"
)
# Many tokenizers join a line break to the indent after it, so a final one alone reads as the end of the function.
_PLAIN_CODE = "{{ messages[-1].content | trim }}"
_FOLD_SYSTEM_INTO_USER = (
    "{% if messages[0].role == 'system' %}{% set messages = "
    "[{'role': 'user', 'content': messages[0].content ~ '\\n\\n' ~ messages[1].content}] + messages[2:] %}"
    "{% endif %}"
)
# Some templates print today's date, which would change the prompt between training and evaluation.
_FIXED_DATE = "{% set date_string = '26 Jul 2024' %}{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"


@dataclass(frozen=True)
class Prompter:
    model: Model
    prompt: Prompt
    verbatim: bool = False
    """Whether questions have already been through the template, as a script's have."""

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, with this prompt as its chat template."""
        tokenizer = copy.deepcopy(self.model.tokenizer)
        tokenizer.chat_template = self.prompt["template"]
        return tokenizer

    def messages(self, problem: Problem) -> list[Message]:
        return [*self.prompt["preamble"], *problem.messages]

    def text(self, problem: Problem) -> str:
        return _render(self.model.tokenizer, self.prompt["template"], self.messages(problem))

    def encode(self, text: str) -> Tokens:
        """Token ids of templated text. The template writes the BOS, so the tokenizer must not."""
        ids = self.model.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        while ids[:2] == [self.model.tokenizer.bos_token_id] * 2:
            del ids[0]
        return tuple(ids)

    def ids(self, problems: Sequence[Problem], max_tokens: int) -> list[Tokens]:
        """Token ids for each problem, all known to leave room for `max_tokens` more."""
        found: dict[Problem, Tokens] = {}
        for problem in dict.fromkeys(problems):
            found[problem] = self.encode(problem.question if self.verbatim else self.text(problem))
            self.model.check_fits(len(found[problem]), max_tokens, f"The prompt for {problem.question[:50]!r}")
        return [found[problem] for problem in problems]

    def decoding(self, max_tokens: int, temperature: float = 0.0) -> Decoding:
        return Decoding(max_tokens, self.model.end_ids, tuple(self.prompt["stops"]), temperature)

    def read(self, ids: Tokens, decoding: Decoding) -> tuple[str, Finish]:
        """The text that the verifier sees. It keeps a closing answer tag and drops any other stop string."""
        ended = bool(ids) and ids[-1] in decoding.end_ids
        spoken = ids[:-1] if ended and ids[-1] in self.model.end_ids else ids
        text = self.model.tokenizer.decode(list(spoken), skip_special_tokens=True)
        for stop in decoding.stops:
            if stop in text:
                text, ended = text.partition(stop)[0] + (stop if stop == CLOSING_TAG else ""), True
        return self._open_thought + text, "stop" if ended else "length"

    @cached_property
    def _open_thought(self) -> str:
        """Where the template opens a think block, the verifier has to know that it is open."""
        return "<think>" if self.text(Problem("?")).rstrip().endswith("<think>") else ""


def design_prompt(model: Model, settings: TaskSettings, train: Sequence[Problem] = (), *, code: bool = False) -> Prompt:
    """The worked examples are the first problems of `train`. Code tasks take none."""
    shots = 0 if code else settings.shots
    if shots > len(train):
        raise UserError(
            f"--shots {shots} needs that many training problems, and {settings.data} has {len(train)}. "
            "Lower --shots, or pass a folder with a train split as --data."
        )
    name = _format_name(settings, code)
    format = FORMATS[name]
    instruction = format.instruction if settings.instruction is None else settings.instruction
    preamble = [{"role": "system", "content": instruction}] if instruction else []
    for example in train[:shots]:
        preamble += [*example.messages, {"role": "assistant", "content": format.example(example)}]
    shown = "\n".join(turn["content"] for turn in preamble if turn["role"] != "user")
    asked = name if format.request and re.search(format.request, shown) else "none"

    if _style(model, settings) == "chat":
        template = _chat_template(model, settings.thinking)
        return Prompt(style="chat", template=template, preamble=preamble, stops=[], format=asked)
    bos = "{{ bos_token }}" if model.tokenizer.encode("a")[:1] == [model.tokenizer.bos_token_id] else ""
    if code:
        return Prompt(style="plain", template=bos + _PLAIN_CODE, preamble=[], stops=[*END_OF_FUNCTION], format="none")
    return Prompt(style="plain", template=bos + _PLAIN, preamble=preamble, stops=[*format.stops], format=asked)


def _format_name(settings: TaskSettings, code: bool) -> str:
    if settings.format != "auto":
        return settings.format
    if code:
        return "code"
    instruction = settings.instruction or ""
    return "boxed" if "\\boxed" in instruction and "<answer>" not in instruction else "tags"


def _style(model: Model, settings: TaskSettings) -> Literal["chat", "plain"]:
    if settings.prompt_style != "auto":
        return settings.prompt_style
    return "chat" if _is_chat_model(model) else "plain"


def _is_chat_model(model: Model) -> bool:
    """Pretrained models often ship a chat template too, but do not stop at the token that ends its turns."""
    if not model.tokenizer.chat_template:
        return False
    turns = [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]
    ending = model.tokenizer.apply_chat_template(turns, tokenize=False).rpartition("pong")[2]
    return not set(model.end_ids).isdisjoint(model.tokenizer.encode(ending, add_special_tokens=False))


def _chat_template(model: Model, thinking: bool) -> str:
    from jinja2 import TemplateError

    if not model.tokenizer.chat_template:
        raise UserError(f"{model.name} has no chat template. Pass --prompt-style plain.")
    template = model.tokenizer.get_chat_template()
    if "enable_thinking" in template:
        template = f"{{% set enable_thinking = {thinking} %}}" + template
    elif thinking:
        raise UserError(f"The chat template of {model.name} has no thinking switch. Leave out --thinking.")
    if "strftime_now" in template:
        template = _FIXED_DATE + template
    probe = [{"role": "system", "content": "<probe>"}, {"role": "user", "content": "ping"}]
    try:
        takes_system = "<probe>" in _render(model.tokenizer, template, probe)
    except TemplateError:
        takes_system = False
    return template if takes_system else _FOLD_SYSTEM_INTO_USER + template


def _render(tokenizer: Any, template: str, messages: list[Message]) -> str:
    return tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, add_generation_prompt=True)
