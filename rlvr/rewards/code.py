"""The verifier for HumanEval-format problems: find the code in a completion and run the unit tests on it.

Base models continue the prompt and ramble on; chat models wrap a function, or only its body, in prose.
Both are read here as text. Nothing a model wrote is parsed or run outside the sandbox.
"""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from rlvr.rewards.sandbox import SandboxError, open_sandbox
from rlvr.rewards.verifier import Verifier
from rlvr.types import Score, Span

_INDENTED_START = re.compile(r"(?:[ \t\r]*\n)*+(?:\t|  )[ \t]*+[^\s`<]")
_FENCE = re.compile(r"```[\w+-]*+[ \t\r]*+(?:\n|\Z|(?=</answer>))")
_RETURNS = re.compile(r"(?:^|[:;])[ \t]*+(?:return|yield|raise)\b", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:(?:async )?def |class \w+[(:]|import \w|from [\w.]+ import |@|\w+ *= )", re.M)
# Strings and comments are matched only so that a line inside one is not taken for the start of a statement.
_TOP_LEVEL = re.compile(
    r'''""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|(?P<statement>^(?=[^\s#)\]}]))|#[^\n]*'''
    r"""|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?""",
    re.MULTILINE | re.DOTALL,
)
# A result that claims to equal everything would pass every `assert candidate(x) == y`.
_RUN_TESTS = """
def _run_tests(function):
    def refuse_wildcards(value):
        if isinstance(value, (dict, list, tuple, set, frozenset)):
            for item in value.values() if isinstance(value, dict) else value:
                refuse_wildcards(item)
        try:
            wildcard = bool(value == object())
        except Exception:
            wildcard = False
        assert not wildcard
        return value

    check(lambda *args, **kwargs: refuse_wildcards(function(*args, **kwargs)))
"""


@dataclass(frozen=True)
class Exercise:
    prompt: str
    test: str
    entry_point: str
    solution: str | None

    @classmethod
    def from_gold(cls, gold: str) -> "Exercise":
        row = json.loads(gold)
        return cls(row["prompt"], row["test"], row["entry_point"], row.get("solution"))

    @property
    def signature(self) -> re.Pattern[str]:
        return re.compile(rf"^(?:async )?def {re.escape(self.entry_point)} *\(", re.MULTILINE)

    def is_whole_function(self, code: str) -> bool:
        """False for a body, even one that nests a function of the same name."""
        code = textwrap.dedent(code)
        return bool(self.signature.search(code)) and not re.search(r"^return\b", code, re.MULTILINE)


def code_verifier(*, sandboxed: bool = True) -> Verifier:
    """Raises `UserError` where no sandbox works. `sandboxed=False` keeps only the limits."""
    sandbox = open_sandbox(isolated=sandboxed)

    def check(completion: str, gold: str, cut_off: bool = False) -> Score:
        try:
            task = Exercise.from_gold(gold)
        except (ValueError, KeyError, TypeError):
            return Score.of(None, False, error="the gold answer is not JSON with prompt, test and entry_point")
        if (found := find_code(completion, task, cut_off)) is None:
            return Score.of(None, False)
        (start, end), tagged = found
        code = completion[start:end]
        tests = [task.test, _RUN_TESTS, f"_run_tests({task.entry_point})"]
        try:
            return Score.of(code, sandbox.run(_program(code, task) + tests), tagged, (start, end))
        except SandboxError as error:
            return Score.of(code, False, tagged, (start, end), error=f"the sandbox failed: {error}")

    return Verifier("code", check, reference=lambda gold: Exercise.from_gold(gold).solution, runs_code=True)


def find_code(text: str, task: Exercise, cut_off: bool) -> tuple[Span, bool] | None:
    """Where the code stands, and whether that is inside `<answer>` tags."""
    continuation = None
    if _INDENTED_START.match(text):
        continuation = _trim(text, (0, _end_of_code(text, (0, len(text)), task, cut_off, begun=True)))
        if _RETURNS.search(text, *continuation):
            return continuation, False

    start = max((text.rfind(tag) + len(tag) for tag in ("</think>", "</reasoning>") if tag in text), default=0)
    if text[start:].lstrip().startswith("<think>"):
        return None
    if (opening := text.rfind("<answer>", start)) >= 0:
        closing = text.find("</answer>", opening)  # absent where it was the stop string
        inside = opening + len("<answer>"), closing if closing >= 0 else len(text)
        if span := _fenced(text, inside, task) or _bare(text, inside, task, cut_off):
            return _trim(text, span), True
    reply = start, len(text)
    span = _fenced(text, reply, task) or continuation or _bare(text, reply, task, cut_off)
    return (_trim(text, span), False) if span else None


def _fenced(text: str, within: Span, task: Exercise) -> Span | None:
    """The last block that defines the function, else the last that reads as its body."""
    blocks = list(_blocks(text, within))
    functions = [span for span in blocks if task.is_whole_function(text[slice(*span)])]
    bodies = [span for span in blocks if _RETURNS.search(text[slice(*span)])]
    return (functions or bodies)[-1] if functions or bodies else None


def _blocks(text: str, within: Span) -> Iterator[Span]:
    fences = _FENCE.finditer(text, *within)
    for opening in fences:
        closing = next(fences, None)
        yield opening.end(), closing.start() if closing else within[1]


def _bare(text: str, within: Span, task: Exercise, cut_off: bool) -> Span | None:
    """Code without a fence: a function among prose, or a body that fills `within`."""
    part = text[slice(*within)]
    start = within[0]
    if task.is_whole_function(part) and not task.signature.search(part):
        return within  # indented as a whole
    if task.signature.search(part) and (first := _DEFINITION.search(part)):
        return start + first.start(), start + _end_of_code(part, (first.start(), len(part)), task, cut_off)
    if _INDENTED_START.match(part) and _RETURNS.search(part):
        return start, start + _end_of_code(part, (0, len(part)), task, cut_off, begun=True)
    return within if _RETURNS.search(part) else None


def _end_of_code(text: str, within: Span, task: Exercise, cut_off: bool, begun: bool = False) -> int:
    """Where the function and the definitions after it end, and prose, examples or a second try begin."""
    signature = task.signature
    last_extra = None
    for match in _TOP_LEVEL.finditer(text, *within):
        if match["statement"] is None:
            continue
        start = match.start()
        if not begun:
            begun = bool(signature.match(text, start))
            continue
        line_end = text.find("\n", start)
        line = text[start : line_end if line_end >= 0 else None]
        if not _DEFINITION.match(line) or re.search(rf"\b{re.escape(task.entry_point)} *\(", line):
            return start
        if last_extra is None or not text.startswith("@", last_extra):
            last_extra = start
    return last_extra if cut_off and last_extra is not None else within[1]


def _trim(text: str, span: Span) -> Span:
    """Drop blank lines at both ends, keeping the first line's indentation."""
    code = text[slice(*span)].rstrip()
    blank = code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1
    return span[0] + blank, span[0] + len(code)


def _program(code: str, task: Exercise) -> list[str]:
    """The prompt always runs, so its imports and helpers are there whatever the reply repeats."""
    code = code.replace("\r\n", "\n")
    prompt = task.prompt.rstrip() + "\n"
    function = task.signature.split(prompt)[-1]
    first_line = re.search(r":[ \t\r]*(?:#.*)?\n(?:[ \t\r]*\n)*([ \t]+)\S", function)
    indent = first_line[1] if first_line else "    "
    if task.is_whole_function(code):
        # Apart, because a `from __future__` import must open its source.
        return [f"{prompt}{indent}pass\n", textwrap.dedent(code)]
    return [prompt + _indent_body(code, indent)]


def _indent_body(body: str, indent: str) -> str:
    first, *rest = [line for line in body.split("\n") if line.strip()]
    if first == indent + first.lstrip():
        return body
    # Stripping a reply, or opening it right after a tag, unindents its first line alone.
    next_indent = indent + indent[0] if first.rstrip().endswith(":") else indent
    rest_in_place = rest and rest[0].startswith(next_indent) and all(line.startswith(indent) for line in rest)
    if rest_in_place and not first.startswith(indent):
        return indent + body.lstrip()
    return textwrap.indent(textwrap.dedent(body), indent)
