"""Chat rows in OpenAI's or ShareGPT's form: the last question, the turns before it, and the reply after it."""

import json
from collections.abc import Iterator
from typing import Any

from rlvr.data.records import Record, as_native, column_key
from rlvr.nested import path_to
from rlvr.notices import UserError
from rlvr.types import Message, Problem, Rollout

SYSTEM_COLUMNS = "system", "system_prompt", "system_message"
_OUT_OF_TOKENS = "length", "max_tokens", "model_length"
FINISH_COLUMNS = {"cutoff": ("true", "1", "1.0"), "finishreason": _OUT_OF_TOKENS, "stopreason": _OUT_OF_TOKENS}
"""By each column's key, the values that mean that the token limit ended a completion."""
_REASONING_PARTS = "reasoning", "thinking", "redacted_thinking"
_ROLES = {"human": "user", "gpt": "assistant", "developer": "system"}


def is_chat(record: Record, column: str) -> bool:
    """Whether the column holds a user turn. Any other list of objects is plain data."""
    return any(_role(turn) == "user" for turn in record.messages(column))


def last_question(record: Record, column: str) -> str:
    """The text under `column`, or the last user turn of its messages."""
    if not (turns := record.messages(column)):
        return record.text(column)
    return Record(record.where, {column: _content(turns[_last_user_turn(record, column)])}).text(column)


def history(record: Record, column: str | None) -> tuple[Message, ...]:
    """The turns before the last question. The model must not see the reply that follows it."""
    earlier = []
    if column and (turns := record.messages(column)):
        earlier = [_message(record, turn) for turn in turns[: _last_user_turn(record, column)]]
    system = record.column(*SYSTEM_COLUMNS)
    if system and system != column and not any(turn["role"] == "system" for turn in earlier):
        earlier.insert(0, _message(record, {"role": "system", "content": record.get(system)}))
    return tuple(turn for turn in earlier if turn["role"] != "system" or turn["content"].strip())


def last_reply(record: Record, column: str) -> Any:
    """The content of the assistant turn that ends the messages, or None."""
    turns = record.messages(column)
    return _content(turns[-1]) if turns and _role(turns[-1]) == "assistant" else None


def transcripts_in(problem: Problem) -> Iterator[tuple[Message, ...]]:
    """The turns that follow the question, up to the last reply, from each column of the row that holds messages."""
    record = Record.of(problem)
    for column in record.fields:
        turns = record.messages(column)
        asked = [at for at, turn in enumerate(turns) if str(_content(turn)).strip() == problem.question.strip()]
        replies = [at for at, turn in enumerate(turns) if _role(turn) == "assistant" and at > max(asked, default=-1)]
        if replies:
            yield tuple(_with_parsed_calls(record, turn) for turn in turns[replies[0] : replies[-1] + 1])


def completion_in(record: Record, column: str, problem: Problem) -> Rollout:
    """The column may hold text (even empty), chat messages, one message, or the parts of a message's content."""
    text, cut_off = record.get(column), cut_off_in(record, column)
    turns: tuple[Message, ...] = ()
    if isinstance(text, dict | list):
        listed = [text] if isinstance(text, dict) else record.messages(column)
        if listed and all("type" in each and _role(each) == "none" for each in listed):
            text = _content({"content": listed})
        elif any(_role(each) == "assistant" for each in listed):
            turns = tuple(_message(record, turn) for turn in listed)
            text = [turn["content"] for turn in turns if turn["role"] == "assistant"][-1]
    elif text is None and cut_off is not None and record.column(column):  # an API's reply that has no text
        text = ""
    if not isinstance(text, str):
        raise UserError(f'{record.where}: "{column}" is missing, or not one completion. Give each its own row.')
    return Rollout(problem, str(text), "length" if cut_off else "stop", turns=turns)


def cut_off_in(record: Record, column: str) -> bool | None:
    """Whether a finish column, in the row or on the path to `column`, reports a cut-off. None if there is none."""
    cut_off = None
    for holder, _ in path_to(record.fields, column) or [(record.fields, column)]:
        for name, cell in holder.items() if isinstance(holder, dict) else ():
            if (values := FINISH_COLUMNS.get(column_key(name))) and cell not in (None, "", "unknown"):
                cut_off = cut_off or str(cell).strip().lower() in values
    return cut_off


def _last_user_turn(record: Record, column: str) -> int:
    asked = [at for at, turn in enumerate(record.messages(column)) if _role(turn) == "user"]
    if not asked:
        raise UserError(f'{record.where}: "{column}" has no message with the role "user". Add one.')
    return asked[-1]


def _message(record: Record, turn: dict[str, Any]) -> Message:
    role, content = _role(turn), _content(turn) or ""
    if role not in ("system", "user", "assistant", "tool") or not isinstance(content, str):
        raise UserError(
            f"{record.where} has a turn that is not text from system, user, assistant or tool. "
            "Correct it, or pass --chat-turns last to show the model only the last question."
        )
    calls = {key: as_native(turn[key]) for key in ("tool_calls", "tool_call_id", "name") if turn.get(key)}
    return {"role": role, "content": str(content), **calls}


def _with_parsed_calls(record: Record, turn: dict[str, Any]) -> Message:
    """The turn with its tool calls as chat templates take them. OpenAI's format holds the arguments as JSON text."""
    message = _message(record, turn)
    try:
        for at, call in enumerate(message.get("tool_calls", ())):
            name, given = call.get("function", call)["name"], call.get("function", call).get("arguments") or {}
            function = {"name": name, "arguments": json.loads(given) if isinstance(given, str) else given}
            message["tool_calls"][at] = call | {"type": "function", "function": function}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UserError(f"{record.where} has a tool call with no name or with broken arguments. Correct it.") from None
    return message


def _role(turn: dict[str, Any]) -> str:
    role = str(turn.get("role") or turn.get("from")).lower()
    return _ROLES.get(role, role)


def _content(turn: dict[str, Any]) -> Any:
    content = turn.get("content", turn.get("value"))
    if not isinstance(content, list):
        return content
    visible = [part for part in content if not (isinstance(part, dict) and part.get("type") in _REASONING_PARTS)]
    parts = [part.get("text") if isinstance(part, dict) else part for part in visible]
    return "\n".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else parts
