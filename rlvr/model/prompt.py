"""The one way from a question to token ids, and from sampled ids back to text.

Every choice (plain or chat, thinking, a missing system role) is baked into one Jinja template that the
run records. Training, both evaluation arms and a user's own script all render that template.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.model.engine import Decoding, Tokens
from rlvr.model.source import Model

if TYPE_CHECKING:
    from rlvr.config import TaskSettings
    from rlvr.types import Problem

Messages = list[dict[str, str]]

INSTRUCTION = "Solve the problem. Reply in this format:\n<reasoning>your steps</reasoning>\n<answer>the result</answer>"
CODE_INSTRUCTION = "Complete the Python function. Reply with the whole function in one code block."

CLOSING_TAG = "</answer>"
_PLAIN_STOPS = (CLOSING_TAG, "\nQuestion:")
_PLAIN_CODE_STOPS = ("\ndef ", "\nclass ", "\nif __name__", "\nprint(", "\nassert ", "\n#")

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
class Prompt:
    """A prompt's design, as `run.json` holds it."""

    style: Literal["chat", "plain"]
    template: str
    preamble: Messages
    """The instruction and the worked examples."""
    stops: Sequence[str]

    def messages(self, question: str) -> Messages:
        return [*self.preamble, {"role": "user", "content": question}]

    @property
    def record(self) -> Json:
        return {
            "style": self.style,
            "template": self.template,
            "preamble": self.preamble,
            "stops": [*self.stops],
        }


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    finish: Literal["stop", "length"]
    tokens: int

    @property
    def cut_off(self) -> bool:
        return self.finish == "length"


@dataclass(frozen=True)
class Prompter:
    model: Model
    prompt: Prompt

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, with this prompt as its chat template."""
        tokenizer = copy.deepcopy(self.model.tokenizer)
        tokenizer.chat_template = self.prompt.template
        return tokenizer

    def text(self, question: str) -> str:
        return _render(self.model.tokenizer, self.prompt.template, self.prompt.messages(question))

    def encode(self, text: str) -> Tokens:
        """Token ids of templated text. The template writes the BOS, so the tokenizer must not."""
        ids = self.model.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        while ids[:2] == [self.model.tokenizer.bos_token_id] * 2:
            del ids[0]
        return tuple(ids)

    def ids(self, questions: Sequence[str], max_tokens: int) -> list[Tokens]:
        """Token ids for each question, all known to leave room for `max_tokens` more."""
        prompts = [self.encode(self.text(question)) for question in questions]
        for question, prompt in zip(questions, prompts, strict=True):
            self.model.check_fits(len(prompt), max_tokens, f"The prompt for {question[:50]!r}")
        return prompts

    def decoding(self, max_tokens: int, temperature: float = 0.0) -> Decoding:
        return Decoding(max_tokens, self.model.end_ids, tuple(self.prompt.stops), temperature)

    def read(self, ids: Sequence[int], stops: Sequence[str] | None = None) -> Completion:
        """The text that the verifier sees. It keeps a closing answer tag and drops any other stop string."""
        ended = bool(ids) and ids[-1] in self.model.end_ids
        text = self.model.tokenizer.decode(list(ids[:-1] if ended else ids), skip_special_tokens=True)
        for stop in self.prompt.stops if stops is None else stops:
            if stop in text:
                text, ended = text.partition(stop)[0] + (stop if stop == CLOSING_TAG else ""), True
        return Completion(self._open_thought + text, "stop" if ended else "length", len(ids))

    @cached_property
    def _open_thought(self) -> str:
        """Where the template opens a think block, the verifier has to know that it is open."""
        return "<think>" if self.text("?").rstrip().endswith("<think>") else ""


def design_prompt(
    model: Model, settings: "TaskSettings", examples: Sequence["Problem"] = (), *, code: bool = False
) -> Prompt:
    style = settings.prompt_style
    if style == "auto":
        style = "chat" if _is_chat_model(model) else "plain"
    instruction = settings.instruction
    if instruction is None:
        instruction = CODE_INSTRUCTION if code else INSTRUCTION
    preamble = [{"role": "system", "content": instruction}] if instruction else []
    for example in examples:
        steps = example.solution or f"The result is {example.answer}."
        reply = f"<reasoning>{steps}</reasoning>\n<answer>{example.answer}</answer>"
        preamble += [{"role": "user", "content": example.question}, {"role": "assistant", "content": reply}]
    if style == "chat":
        return Prompt("chat", _chat_template(model, settings.thinking), preamble, ())
    tokenizer = model.tokenizer
    bos = "{{ bos_token }}" if tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] else ""
    if code:
        return Prompt("plain", bos + _PLAIN_CODE, [], _PLAIN_CODE_STOPS)
    return Prompt("plain", bos + _PLAIN, preamble, _PLAIN_STOPS)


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


def _render(tokenizer: Any, template: str, messages: Messages) -> str:
    return tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, add_generation_prompt=True)
