r"""LaTeX that was typed into a string with single backslashes, where \frac is a form feed and "rac"."""

import re

_COMMANDS = (
    r"[bf][a-z]+|text(?= ?\{)|text(?:bf|it|rm|tt|sf|sc|style|color|normal|degree|width|dollar|superscript)"
    r"|t(?:imes|heta|au|anh|frac|binom|ilde|riangle\w*|herefore|hinspace|frown|iny)|tag(?=\{)"
    r"|r(?:ight(?:arrows?|leftharpoons|harpoonup)?|ho|angle|floor|ceil|brace|brack|vert|Vert|times)"
    r"|n(?:abla|otin|leq|geq|gtr|subseteq|ewline|ewcommand|oindent|onumber|earrow)"
)
"""Nobody means these as a control character and the rest of a word."""
_LOOKALIKES = r"n(?:eq?|eg|u|i|ot|sim|mid|less|cong|parallel|exists)|t(?:op?|an|ext)|rm"
"""These may be a line break before "e) 5" or "u = 3", or a tab before "an"."""
_NO_ESCAPE = r"(?![bfnrt]|u[0-9a-fA-F]{4})[a-zA-Z(){}\[\]%$,;:!|_&# ]"

SUSPECT = re.compile(rf"\\(?<!\\\\)(?:\\\\)*+(?:{_COMMANDS}|{_LOOKALIKES})(?![a-zA-Z])")
"""Finds, in valid JSON, every place that `doubled` might change."""
_ESCAPE = re.compile(
    rf"\\(?:(?P<sure>(?:{_COMMANDS})(?![a-zA-Z])|{_NO_ESCAPE})|(?P<lookalike>{_LOOKALIKES})(?![a-zA-Z])|.)", re.DOTALL
)
# Pandoc's rule for inline mathematics, which two prices do not meet.
_MATHS = re.compile(r"(?<!\$)\$(?![\s$])[^$]{1,300}(?<![\s(])(?<!\\n)\$(?![\d$])")
_STARTS_A_LINE = re.compile(r"(?:[.:;?!]|\\[nrt]) *\\\w+\0|\0(?:[.):]|[\w.]* *[-+*/]?=)")
_IN_A_FORMULA = re.compile(r"(?:\\(?:neq|to|tan)|(?:^| )\\(?:ne|neg|nu|nmid))\0(?:[ \d(^_-]|$)")


class Ambiguous(Exception):
    """Holds the stretch of the string that can be read two ways."""


def doubled(literal: str) -> str:
    """The text between a JSON string's quotes, with a second backslash before each LaTeX command that lacks one."""
    escapes = list(_ESCAPE.finditer(literal))
    typed, escaped = any(each["sure"] for each in escapes), any(each[0] == r"\\" for each in escapes)
    if typed and escaped and "begin{" in literal:  # Here \\ may be one backslash, or the end of a matrix's row.
        raise Ambiguous(literal[literal.index("begin{") :][:40])
    if escaped and not typed:
        return literal
    in_maths = {at for maths in _MATHS.finditer(literal) for at in range(*maths.span())}

    def repaired(escape: re.Match[str]) -> str:
        if not escape["lookalike"]:
            return "\\" + escape[0] if escape["sure"] else escape[0]
        before, after = literal[max(0, escape.start() - 20) : escape.end()], literal[escape.end() : escape.end() + 20]
        starts_a_line = _STARTS_A_LINE.search(f"{before}\0{after}")
        if escape.start() in in_maths or (typed and not starts_a_line):
            return "\\" + escape[0]
        if typed or (_IN_A_FORMULA.search(f"{before}\0{after}") and not starts_a_line):
            raise Ambiguous(before + after)
        return escape[0]

    return _ESCAPE.sub(repaired, literal)


def lost_command(text: str) -> str | None:
    """A command whose backslash Python has already read as an escape."""
    for control in re.finditer(r"[\b\f\t\r\n][a-z][a-zA-Z]*\{?", text):
        written = "\\" + "bftrn"["\b\f\t\r\n".index(control[0][0])] + control[0][1:]
        if (escape := _ESCAPE.match(written)) and escape["sure"]:
            return escape[0]
    return None
