"""How a model writes a tool call. Transformers' `parse_response` reads it, with one of TRL's response templates.

A model whose chat template cannot write calls is asked for `<tool_call>` blocks of JSON, which is Qwen3's syntax.
"""

import json
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rlvr.model import shared_length
from rlvr.types import Json, Message

END_OF_CALL = "</tool_call>"
SLOT = "rlvr_slot"
"""Stands for the model's words in a rendered conversation, to show what the template writes around them."""
_FAMILIES = "qwen3", "qwen3_5", "glm4moe", "llama3", "gptoss", "lfm2_2_5", "gemma4"
# TRL reads a call of gpt-oss as its template writes it, but the model itself names the channel before the function.
_GPT_OSS_CALL = (
    r"(?:<\|channel\|>commentary )?to=functions\.(?P<name>\w+)(?:<\|channel\|>|<\|constrain\|>|[^<])*<\|message\|>"
)


@dataclass(frozen=True)
class CallSyntax:
    response_template: Json
    marker: str
    """A tag that only a call contains. Llama has none, and writes bare JSON."""
    ending: str = ""
    """The special token that closes a turn of calls, if there is one."""

    def read(self, tokenizer: Any, reply: str, open_thought: str, schemas: Sequence[Json]) -> Message | None:
        """The reply as a turn with `tool_calls`, which are empty if they cannot be read. None if it calls nothing."""
        if self.marker not in reply:
            return None
        try:
            turn = tokenizer.parse_response(reply, self.response_template, prefix=open_thought, tools=list(schemas))
        except (ValueError, TypeError, RecursionError):
            turn = {}
        calls, names = turn.get("tool_calls", []), [schema["function"]["name"] for schema in schemas]
        if calls and all(_is_whole(call["function"]) for call in calls):
            is_answer = not self.marker and calls[0]["function"]["name"] not in names
            return None if is_answer else {**turn, "role": "assistant", "content": turn.get("content", "")}
        only_thought = self.marker in turn.get("reasoning_content", turn.get("thinking", ""))
        return None if only_thought else {"role": "assistant", "content": reply, "tool_calls": []}


def our_syntax() -> CallSyntax:
    return CallSyntax(next(_response_templates()), "<tool_call>")


def native_syntax(tokenizer: Any, template: str) -> CallSyntax | None:
    """The syntax that reads back a call which this chat template wrote.

    TRL's `add_response_schema` knows a template only by its exact text, which fine-tunes and exports change.
    """
    called = slot_turn("probe")
    answered = {"role": "assistant", "content": SLOT}
    try:
        call, answer = (reply_text(tokenizer, template, turn) for turn in (called, answered))
    except Exception:  # a template may raise anything for what it does not know
        return None
    marker = next((tag for tag in re.findall("<[^<>]+>", call) if tag not in answer), "")
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    ending = next((token for token in special if call.rstrip().endswith(token)), "")
    expected = called["tool_calls"][0]["function"]
    for candidate in filter(None, [getattr(tokenizer, "response_template", None), *_response_templates()]):
        syntax = CallSyntax(candidate, marker, ending)
        turn = syntax.read(tokenizer, call, "", [{"function": expected}]) or {"tool_calls": []}
        if [each["function"] for each in turn["tool_calls"]] == [expected]:
            return syntax
    return None


def slot_turn(tool: str) -> Message:
    call = {"type": "function", "id": "call00001", "function": {"name": tool, "arguments": {"text": SLOT}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def reply_text(tokenizer: Any, template: str, turn: Message) -> str:
    """What the template writes for an assistant's turn, after the prompt that asks for it."""
    asked = [{"role": "user", "content": "?"}]
    before = tokenizer.apply_chat_template(asked, chat_template=template, tokenize=False, add_generation_prompt=True)
    whole = tokenizer.apply_chat_template([*asked, turn], chat_template=template, tokenize=False)
    return whole[shared_length(before, whole) :]


def tool_instructions(schemas: Sequence[Json]) -> str:
    """How the prompt offers tools where the chat template cannot."""
    listed = "\n".join(json.dumps(schema["function"], ensure_ascii=False) for schema in schemas)
    return (
        f"You have these tools:\n{listed}\nTo call one, write\n"
        '<tool_call>{"name": "its name", "arguments": {...}}</tool_call>\nand wait for its result.'
    )


def as_plain_turns(turns: Sequence[Message]) -> list[Message]:
    """Calls and results in the tags that `tool_instructions` describes, for a template that has no place for them."""
    plain: list[Message] = []
    for are_results, run in groupby(turns, lambda turn: turn["role"] == "tool"):
        if are_results:
            results = "\n".join(f"<tool_response>{turn['content']}</tool_response>" for turn in run)
            plain.append({"role": "user", "content": results})
        else:
            plain += ({"role": turn["role"], "content": turn["content"] + _written_calls(turn)} for turn in run)
    return plain


def _written_calls(turn: Message) -> str:
    functions = (json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", ()))
    return "".join(f"<tool_call>{function}{END_OF_CALL}" for function in functions)


def _is_whole(function: Any) -> bool:
    """A call of a tool that takes nothing may leave out its arguments, and gets empty ones here."""
    is_named = isinstance(function, dict) and isinstance(function.get("name"), str)
    return is_named and isinstance(function.setdefault("arguments", {}), dict)


def _response_templates() -> Iterator[Json]:
    from trl import chat_template_utils

    for family in _FAMILIES:
        template = deepcopy(getattr(chat_template_utils, f"{family}_template"))
        if family == "gptoss":
            template["fields"]["tool_calls"]["open_pattern"] = _GPT_OSS_CALL
        yield template
