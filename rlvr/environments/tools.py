"""`--tools`: typed functions that the model may call. Whatever goes wrong in a call is reported to the model."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from rlvr.notices import UserError
from rlvr.rewards.custom import UserFunction, function_in, guarded, is_async, names_in, user_function
from rlvr.rewards.verifier import CallOptions, function_part
from rlvr.sandbox import Sandbox
from rlvr.types import Failure, Json, Message, Problem

MAX_CALLS_PER_TURN = 8
RESULT_CHARACTERS = 2000

# The python tool's program. Even parsing happens inside the sandbox.
_CELL = """
def run(code):
    import ast, sys, traceback, types

    sys.stdout.reconfigure(line_buffering=True)  # so that what was printed outlives a limit
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    names = vars(module)
    try:
        tree = ast.parse(code, "<code>")
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<code>", "exec"), names)
        if last and (value := eval(compile(ast.Expression(last.value), "<code>", "eval"), names)) is not None:
            print(repr(value))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is names]
        cause = str(error) or ("the code passed its memory limit" if isinstance(error, MemoryError) else "")
        print(f"Error: {type(error).__name__}: {cause}" + (f" (line {lines[-1]})" if lines else ""))
"""
_GAP = "\n…\n"


class Toolbox:
    """Plain tools have no state, so the toolbox is also each of its episodes."""

    instance = None

    def __init__(self, functions: Sequence[UserFunction], max_turns: int, options: CallOptions) -> None:
        self.functions, self.max_turns, self.options = list(functions), max_turns, options
        self.tools = {tool.name: tool for tool in map(Tool, functions)}
        if len(self.tools) < len(functions):
            raise UserError(f"Two tools have the same name, among {', '.join(map(str, functions))}. Rename one.")
        self.schemas = [tool.schema for tool in self.tools.values()]

    def begin(self, problem: Problem) -> Self:
        return self

    def is_async(self, turn: Message | None) -> bool:
        tools = [self.tools.get(call["function"]["name"]) for call in (turn or {}).get("tool_calls", ())]
        return bool(tools) and all(tool and is_async(tool.user.function) for tool in tools)

    def respond(self, turn: Message, last: bool, instance: Any = None) -> list[Message] | None:
        """With an `instance` of an environment, the tools are its methods."""
        if "tool_calls" not in turn:
            return []
        if last:
            return None
        calls = [call["function"] for call in turn["tool_calls"][:MAX_CALLS_PER_TURN]]
        results = [(call["name"], self._result(call["name"], call["arguments"], instance)) for call in calls]
        unread = [("unknown", "Error: write a call as the instructions show.")]
        return [{"role": "tool", "name": name, "content": text} for name, text in results or unread]

    def outcome(self) -> None:
        return None

    def _result(self, name: str, arguments: Json, instance: Any) -> str:
        if name not in self.tools:
            return f"Error: there is no tool {name[:40]!r}. There are: {', '.join(self.tools)}."
        function = self.tools[name].user.function if instance is None else getattr(instance, name)
        return self.tools[name].call(function, arguments, self.options.seconds)


class Tool:
    def __init__(self, user: UserFunction) -> None:
        self.user, self.name = user, function_part(user.name)
        if inspect.isclass(user.function):
            raise UserError(f"{user.name} is a class, and not a function. To offer its methods, pass it as --env.")
        if not self.name.isidentifier():
            raise UserError(f"The model calls a tool by its name, and {user.name} has none. Define it with def.")
        try:
            self._arguments = _arguments_of(user)
            parameters = self._arguments.model_json_schema()
        except (PydanticUserError, NameError) as error:
            cause = str(error).partition("\n")[0]
            message = f"The tool {user.name} has a type that JSON cannot hold ({cause}). Use a plainer one."
            raise UserError(message) from None
        for part in parameters, *parameters["properties"].values():
            part.pop("title", None)
        del parameters["additionalProperties"]
        about = {"name": self.name, "description": inspect.getdoc(user.function) or "", "parameters": parameters}
        self.schema: Json = {"type": "function", "function": about}

    def call(self, function: Callable[..., Any], arguments: Json, seconds: float) -> str:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            return "Error: " + "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        named = {str(self._arguments.model_fields[field].alias): value for field, value in checked}
        text = guarded(partial(function, **named), "", seconds)
        if not isinstance(text, str | Failure):
            text = guarded(partial(json.dumps, text, ensure_ascii=False, default=str), "", seconds)
        if isinstance(text, Failure):
            text = f"Error: {text.cause}"
        return text if len(text) <= RESULT_CHARACTERS else text[:RESULT_CHARACTERS] + "…"


def tools_in(given: object) -> list[UserFunction]:
    """A function, `file.py:function`, or every function that `file.py` defines under a name with no leading _."""
    if not (isinstance(given, str) and given.endswith(".py")):
        return [user_function(given, "tools")]
    names = names_in(given)
    tools = []
    for name, value in names.items():
        is_function = callable(value) and not inspect.isclass(value)
        if is_function and getattr(value, "__module__", None) == names["__name__"] and not name.startswith("_"):
            tools.append(function_in(names, name))
    if not tools:
        raise UserError(f"{given} defines no function to offer as a tool. Define one whose name does not start with _.")
    return tools


def python_in(sandbox: Sandbox) -> Callable[[str], str]:
    """`--tools python`, which runs the model's code in the sandbox as a notebook runs a cell."""

    def python(code: str) -> str:
        """Run Python and return what it prints. Only the standard library is there, and each call starts afresh."""
        execution = sandbox.run([_CELL, f"run({code!r})"])
        output = execution.output.rstrip()
        if not execution.finished:
            cause = f"passed its limit of {execution.limit}" if execution.limit else "ended the interpreter"
            output = f"{output}\nError: the code {cause}.".lstrip("\n")
        if len(output) > RESULT_CHARACTERS:  # cut the middle, since the end holds the result or the error
            half = (RESULT_CHARACTERS - len(_GAP)) // 2
            output = output[:half] + _GAP + output[-half:]
        return output or "The code printed nothing."

    return python


def tool_use(episodes: Sequence[Sequence[Message]]) -> Json:
    """The share of the episodes that called a tool, and the share of calls whose result reports an error."""
    results = [turn["content"] for turns in episodes for turn in turns if turn["role"] == "tool"]
    called = sum(any("tool_calls" in turn for turn in turns) for turns in episodes)
    failed = sum(re.search("^Error: ", result, re.MULTILINE) is not None for result in results)
    return {"called_tool": called / len(episodes), "failed_calls": failed / max(1, len(results))}


def _arguments_of(user: UserFunction) -> type[BaseModel]:
    """A model that checks the arguments. Its fields use aliases, since a parameter may be called `json` or `schema`."""
    fields: Json = {}
    for index, each in enumerate(inspect.signature(user.function, eval_str=True).parameters.values()):
        if each.annotation is each.empty or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise UserError(
                f"The tool {user.name} needs a named parameter with a type, as in `{each.name}: str`. "
                "If the function is not a tool, start its name with _, or name the tools as file.py:function."
            )
        default = ... if each.default is each.empty else each.default
        fields[f"field{index}"] = each.annotation, Field(default, alias=each.name)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
