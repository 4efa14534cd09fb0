"""The verifier for HumanEval-format problems: find the code in a completion and run the unit tests on it.

Base models continue the prompt and ramble on; chat models wrap a function, or only its body, in prose.
Both are read here as text. Nothing a model wrote is parsed or run outside the sandbox. There, the tests and the code
run in separate processes, unless --live-objects puts them in one.
"""

import functools
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rlvr.rewards.verifier import Verifier
from rlvr.sandbox import Execution, Sandbox, SandboxError, blocks, calls, open_sandbox
from rlvr.types import Score, Span

# With live objects the tests share the candidate's namespace. It gets back any helper of its own named `check`,
# and a result that claims to equal everything, which would pass every `assert candidate(x) == y`, is refused.
_RUN_LIVE = """
def _run_tests(function, test):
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

    names = globals()
    helper = names.pop("check", None)
    exec(compile(test, "<test>", "exec"), names)
    check = names["check"]
    names["check"] = helper or check
    check(lambda *args, **kwargs: refuse_wildcards(function(*args, **kwargs)))
"""

_INDENTED_START = re.compile(r"(?:[ \t\r]*\n)*+(?:\t|  )[ \t]*+[^\s`<]")
_FENCE = (
    r"(?P<fence>(?<!`)`{3,}+|(?:^[ \t]*+|(?<=<answer>))~{3,}+)"
    r"(?P<language>[\w+-]*+)[ \t\r]*+(?:\n|\Z|(?=</answer>))"
)
_LONG_STRING = r"""(?P<quotes>"{3}|'{3})(?:\\.|(?!(?P=quotes)).)*+(?:(?P=quotes)|(?P<unclosed>\Z))"""
_SHORT_STRING = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
_ANY_FENCE = re.compile(_FENCE, re.MULTILINE)
# Strings and comments are matched only so that a fence inside one is passed over.
_IN_PROSE = re.compile(rf"{_FENCE}|^[ \t]++r?{_LONG_STRING}", re.MULTILINE | re.DOTALL)
_IN_CODE = re.compile(rf"{_FENCE}|{_LONG_STRING}|{_SHORT_STRING}|#[^\n]*", re.MULTILINE | re.DOTALL)
_RETURNS = re.compile(r"(?:^|[:;])[ \t]*+(?:return|yield|raise)\b", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:(?:async )?def |class \w+[(:]|import \w|from [\w.]+ import |@|\w+ *= )", re.M)
# Strings and comments are matched only so that a line inside one is not taken for the start of a statement.
_TOP_LEVEL = re.compile(
    r'''""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|(?P<statement>^(?=[^\s#)\]}]))|#[^\n]*|''' + _SHORT_STRING,
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Exercise:
    """A problem in HumanEval's format. Its gold answer is these fields as JSON."""

    prompt: str
    test: str
    entry_point: str
    solution: str | None

    @classmethod
    def from_gold(cls, gold: str) -> "Exercise":
        row = json.loads(gold)
        return cls(row["prompt"], row["test"], row["entry_point"], row.get("solution"))

    def with_body(self, body: str) -> str:
        """The prompt and then the body, indented as the prompt's function is."""
        function = self.signature.split(self.prompt)[-1]
        first_line = re.search(r":[ \t\r]*(?:#.*)?\n(?:[ \t\r]*\n)*([ \t]+)\S", function)
        indent = first_line[1] if first_line else "    "
        return f"{self.prompt.rstrip()}\n{_indent_body(body, indent)}"

    @property
    def signature(self) -> re.Pattern[str]:
        return re.compile(rf"^(?:async )?def {re.escape(self.entry_point)} *\(", re.MULTILINE)

    def is_whole_function(self, code: str) -> bool:
        """False for a body, even one that nests a function of the same name."""
        code = textwrap.dedent(code)
        return bool(self.signature.search(code)) and not re.search(r"^return\b", code, re.MULTILINE)


class FoundCode(NamedTuple):
    span: Span
    tagged: bool
    """Whether it is inside `<answer>` tags."""
    other_blocks: tuple[Span, ...] = ()
    """They may hold its helpers and imports."""


def code_verifier(*, sandboxed: bool = True, live_objects: bool = False) -> Verifier:
    """Raises `UserError` where no sandbox works. `sandboxed=False` keeps only the limits."""
    sandbox = open_sandbox(isolated=sandboxed)

    def check(completion: str, gold: str, cut_off: bool = False) -> Score:
        try:
            task = Exercise.from_gold(gold)
        except (ValueError, KeyError, TypeError):
            return Score.of(None, False, error="the gold answer is not JSON with prompt, test and entry_point")
        if (found := find_code(completion, task, cut_off)) is None:
            return Score.of(None, False)
        sources = _sources(completion, found, task)
        try:
            if live_objects:
                passed, error = _in_one_process(sandbox, sources, task).finished, None
            else:
                passed, error = _verdict(sandbox, sources, task)
        except SandboxError as failure:
            passed, error = False, f"the sandbox failed: {failure}"
        return Score.of(completion[slice(*found.span)], passed, found.tagged, found.span, error)

    return Verifier("code", check, reference=lambda gold: Exercise.from_gold(gold).solution, runs_code=True)


def _verdict(sandbox: Sandbox, sources: list[str], task: Exercise) -> tuple[bool, str | None]:
    """Whether it passes, and an error if the failure may be due to the separate processes, and not to the code."""
    execution = _in_two_processes(sandbox, sources, task)
    if execution.finished:
        return True, None
    if needs_live := _reference_needs_live(sandbox, task):
        return False, "the reference solution passes only in the tests' own process; pass --live-objects"
    _, marker, rest = execution.output.rpartition(calls.OBSTACLE)
    if marker and needs_live is None:
        obstacle = rest.partition("\n")[0][:200]
        return False, f"{obstacle}; if the tests need more than plain values, pass --live-objects"
    return False, None


@functools.cache
def _reference_needs_live(sandbox: Sandbox, task: Exercise) -> bool | None:
    """None if there is no reference solution, or if it fails either way."""
    if not task.solution or not (found := find_code(task.solution, task, False)):
        return None
    reference = _sources(task.solution, found, task)
    if _in_two_processes(sandbox, reference, task).finished:
        return False
    return True if _in_one_process(sandbox, reference, task).finished else None


def _in_two_processes(sandbox: Sandbox, sources: list[str], task: Exercise) -> Execution:
    arguments = f"globals(), {task.with_body('pass')!r}, {task.test!r}, {task.entry_point!r}"
    candidate = [*sources, _call(calls.serve, task.entry_point)]
    return sandbox.run([_call(calls.run_tests, arguments)], peer=candidate, modules=[calls, blocks])


def _in_one_process(sandbox: Sandbox, sources: list[str], task: Exercise) -> Execution:
    return sandbox.run([*sources, _RUN_LIVE, f"_run_tests({task.entry_point}, {task.test!r})"], modules=[blocks])


def find_code(text: str, task: Exercise, cut_off: bool) -> FoundCode | None:
    """Look for a continuation of the prompt, then in `<answer>` tags, then in fences, and last among prose."""
    continuation = None
    if _INDENTED_START.match(text):
        continuation = _trim(text, (0, _end_of_code(text, 0, task, cut_off, begun=True)))
        if _RETURNS.search(text, *continuation):
            return FoundCode(continuation, False)

    ends = "</think>", "</thinking>", "</reasoning>"
    start = max((text.rfind(tag) + len(tag) for tag in ends if tag in text), default=0)
    if text[start:].lstrip().startswith(("<think>", "<thinking>")):
        return None
    reply = start, len(text)

    def found(span: Span, tagged: bool) -> FoundCode:
        others = [block for block in _blocks(text, reply) if block[1] <= span[0] or block[0] >= span[1]]
        return FoundCode(_trim(text, span), tagged, tuple(others))

    if (opening := text.rfind("<answer>", start)) >= 0:
        closing = text.find("</answer>", opening)  # absent where it was the stop string
        inside = opening + len("<answer>"), closing if closing >= 0 else len(text)
        if span := _fenced(text, inside, task) or _unfenced(text, inside, task, cut_off):
            return found(span, True)
    span = _fenced(text, reply, task) or continuation or _unfenced(text, reply, task, cut_off)
    return found(span, False) if span else None


def _call(function: Callable[..., None], arguments: str) -> str:
    """Source that calls it inside the sandbox, under a name that the candidate is unlikely to have."""
    return f"from {function.__module__} import {function.__name__} as _rlvr_call\n_rlvr_call({arguments})"


def _fenced(text: str, within: Span, task: Exercise) -> Span | None:
    """The last block that defines the function, else the last that reads as its body."""
    spans = list(_blocks(text, within))
    functions = [span for span in spans if task.is_whole_function(text[slice(*span)])]
    usable = functions or [span for span in spans if _RETURNS.search(text[slice(*span)])]
    return usable[-1] if usable else None


def _blocks(text: str, within: Span) -> Iterator[Span]:
    """The fenced blocks. A fence in a string or a comment does not count, unless a string never ends."""
    in_code, in_prose = _IN_CODE, _IN_PROSE
    opening: re.Match[str] | None = None
    position = after_fence = within[0]
    while match := (in_code if opening else in_prose).search(text, position, within[1]):
        position = match.end()
        if match.groupdict().get("unclosed") is not None:
            in_code = in_prose = _ANY_FENCE
            position = after_fence
        elif match["fence"]:
            if opening:
                yield opening.end(), match.start()
            # A fence with a language, or of the other kind, ends the open block but also begins a new one.
            closes = opening is not None and not match["language"] and match["fence"][-1] == opening["fence"][-1]
            opening, after_fence = None if closes else match, position
    if opening:
        yield opening.end(), within[1]


def _unfenced(text: str, within: Span, task: Exercise, cut_off: bool) -> Span | None:
    """Code without a fence: a function among prose, or a body that fills `within`."""
    part = text[slice(*within)]
    start = within[0]
    if task.is_whole_function(part) and not task.signature.search(part):
        return within  # indented as a whole
    if task.signature.search(part) and (first := _DEFINITION.search(part)):
        return start + first.start(), start + _end_of_code(part, first.start(), task, cut_off)
    if _INDENTED_START.match(part) and _RETURNS.search(part):
        return start, start + _end_of_code(part, 0, task, cut_off, begun=True)
    return within if _RETURNS.search(part) else None


def _end_of_code(text: str, position: int, task: Exercise, cut_off: bool, begun: bool = False) -> int:
    """Where the function and the definitions after it end, and prose, examples or a second try begin."""
    signature = task.signature
    last_extra = None
    for match in _TOP_LEVEL.finditer(text, position):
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
    return last_extra if cut_off and last_extra is not None else len(text)


def _trim(text: str, span: Span) -> Span:
    """Drop blank lines at both ends, keeping the first line's indentation."""
    code = text[slice(*span)].rstrip()
    blank = code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1
    return span[0] + blank, span[0] + len(code)


def _sources(text: str, found: FoundCode, task: Exercise) -> list[str]:
    """The sources that define the function. Each is compiled alone, since `from __future__` must come first.

    The prompt always runs, so its imports and helpers are there whatever the reply repeats.
    """
    code, *others = [text[slice(*span)].replace("\r\n", "\n") for span in (found.span, *found.other_blocks)]
    whole = task.is_whole_function(code)
    code = textwrap.dedent(code) if whole else task.with_body(code)
    if others:
        arguments = f"globals(), {code!r}, {tuple(map(textwrap.dedent, others))!r}, {task.entry_point!r}"
        return [task.with_body("pass"), _call(blocks.run_needed, arguments), code]
    return [task.with_body("pass"), code] if whole else [code]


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
