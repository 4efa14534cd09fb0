"""Tool calls as text: how a model is told of them where its template cannot, and how its calls are read."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rlvr.files import Json

END_OF_CALL = "</tool_call>"
_BLOCK = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)


class Call(NamedTuple):
    name: str
    arguments: Json


def convention(schemas: Sequence[Json]) -> str:
    listed = "\n".join(json.dumps(schema["function"], ensure_ascii=False) for schema in schemas)
    return (
        f"You have these tools:\n{listed}\nTo call one, write\n"
        '<tool_call>{"name": "its name", "arguments": {...}}</tool_call>\nand wait for its result.'
    )


def calls_in(reply: str, names: Collection[str]) -> list[Call | None]:
    """None stands for one that cannot be read. Most models write blocks; Llama and Mistral reply with bare JSON."""
    spoken = reply.rpartition("</think>")[2]
    if blocks := _BLOCK.findall(spoken):
        return [_call(_parsed(block)) for block in blocks]
    bare = _parsed(spoken)
    found = [_call(each) for each in (bare if isinstance(bare, list) else [bare]) if _has_arguments(each)]
    return [call for call in found if call and call.name in names]  # any other JSON is an answer


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)  # models leave line breaks in the strings that hold code
    except (ValueError, RecursionError):
        return None


def _has_arguments(value: Any) -> bool:
    return isinstance(value, dict) and ("arguments" in value or "parameters" in value)


def _call(value: Any) -> Call | None:
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    arguments = value.get("arguments", value.get("parameters", {}))
    arguments = _parsed(arguments) if isinstance(arguments, str) else arguments
    return Call(value["name"], arguments) if isinstance(arguments, dict) else None
