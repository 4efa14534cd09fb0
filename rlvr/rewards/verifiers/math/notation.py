"""Find the mathematics in a phrase, and rewrite it from Unicode, Python's notation or loose LaTeX as strict LaTeX."""

import re
import unicodedata
from collections.abc import Callable

from rlvr.rewards.answers import HEDGE
from rlvr.rewards.answers.numerals import DECIMAL_COMMA, SCALE_WORDS, in_english, numerals, repeating_as_fraction
from rlvr.rewards.verifiers.number import extract_answer, stated_value

FUNCTIONS = r"(?:arc)?(?:sin|cos|tan)h?|(?:arc)?(?:sec|csc|cot)|ln|log|exp"
GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|psi|omega|pi"

_SYMBOLS = str.maketrans(
    {unicodedata.lookup(f"greek small letter {name.replace('mbd', 'md')}"): f"\\{name} " for name in GREEK.split("|")}
    | dict.fromkeys("−–‐‑‒", "-")
    | dict.fromkeys("×·⋅∙∗", "*")
    | dict.fromkeys("÷⁄∕", "/")
    | dict.fromkeys("\u200b\u2060\ufeff`", "")
    | {"√": r"\sqrt ", "∛": r"\sqrt[3]", "∜": r"\sqrt[4]", "∞": r"\infty ", "±": r"\pm ", "∓": r"\mp ", "∶": ":"}
    | {"≤": r"\le ", "⩽": r"\le ", "≥": r"\ge ", "⩾": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in "}
    | {"∪": r"\cup ", "∩": r"\cap ", "∖": r"\setminus ", "∅": r"\emptyset ", "⟨": r"\langle ", "⟩": r"\rangle "}
    | {"⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil ", "∠": r"\angle "}
)
_SCALE = "|".join(SCALE_WORDS)
_CALL = rf"\\(?:{FUNCTIONS})(?![a-z]) *(?:[_^]\{{[^{{}}]*\}} *)?"
_ARGUMENT = re.compile(r" ?(-? ?(?:\d+(?:\.\d+)?|\\[a-zA-Z]+|[a-zA-Z]))")
_ONE_TOKEN = re.compile(r" ?(\\[a-zA-Z]+|[a-zA-Z\d])")
_TAKES_ARGUMENTS = re.compile(r"\\frac|\\binom|\\sqrt(?: ?\[[^\[\]]*\])?|\\abs|\\factorial|[\^_]")

_UNIT = r"(?!and\b|abc)(?=[a-zA-Z]*[aeiou])[a-zA-Z]{3,}|[ck]m|mm|kg|ft|yd|mi|in|lbs?|oz|m[lL]|hrs?|mph|kph|sq|cu|Hz"
POWER = r"(?:\^\{[23]\})?"
_UNIT_AT_END = (
    rf"(?:(?<=[\d}})]) |(?<=\\pi) |(?<=\d)(?=(?:[ck]m|mm|kg|ft|mph)\b))"
    rf"(?P<unit>(?:{_UNIT}|m(?=/s))\b\.?{POWER}(?:(?: (?:{_UNIT}|of)|/[a-z]{{1,7}})\b\.?{POWER}){{0,3}})"
    r"(?= ?(?:[,;]|or\b|and\b|\Z))"
)
"""A unit typed with no `\\text`. Letters that could be a product, as in `2 xy`, are not one."""


def _folded(match: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])


def _mixed(match: re.Match[str]) -> str:
    whole, top, bottom = map(int, match.groups())
    return rf"\frac{{{whole * bottom + top}}}{{{bottom}}}" if top < bottom else match[0]


_Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

# NFKC would make 2² into 22, 1½ into 11/2 and º into o.
_BEFORE_NFKC: _Rules = [
    ("[⁺⁻⁽⁾⁰¹²³⁴-⁹ⁿⁱˣ]+", lambda match: f"^{{{_folded(match)}}}"),
    ("[₀-₉ₙ]+", lambda match: f"_{{{_folded(match)}}}"),
    (r"\^\{(\d+)\}⁄_\{(\d+)\}", r" \1/\2"),
    ("[¼-¾⅐-⅞]", lambda match: r"\frac{{{}}}{{{}}}".format(*_folded(match).split("⁄"))),
    ("[º˚]", "°"),
    ("ℝ", r"\\mathbb{R}"),
]
_SPELLING: _Rules = [
    (DECIMAL_COMMA, "."),
    (r"\{,\}|,\\! ?|(?<=\d),?\\,(?=\d{3}(?!\d))", ""),
    (r"(\\\\)|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])\.?|\\!", r"\1"),
    (r"(\\\\)|\\[,;: ]|\\q?quad|(?<!^)~", lambda match: match[1] or " "),
    (r"(?<![\\\d])\$(?!-? ?[\d.])|(?<!\\)\\[()\[\]]", " "),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
    (r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}", r"{\\frac{\1}{\2}}"),
    (r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf|it)) ?\{", r"\\text{"),
    (rf"\\(?:text|operatorname)\{{ ?(and|or|[eixy]|pi|{FUNCTIONS}|[-\d.]+) ?\}}", r" \1 "),
    (r"\\text\{([^{}]+) (and|or) \}", r"\\text{\1} \2 "),
    (r"\\text\{ ?\}", " "),
    (r"\A\\text\{([^{}]*\d[^{}]*)\}\Z", r"\1"),
    (rf"\\text\{{ ?({_SCALE}|base)\b([^{{}}]*)\}}", r" \1\2"),
    (r"\\(le|ge|ne)q(?:slant)?(?![a-z])", r"\\\1"),
    (r"<=|=<", r"\\le "),
    (r">=", r"\\ge "),
    (r"(?<![\d)])!=|=/=", r"\\ne "),
    (r"\\lt(?![a-z])", "<"),
    (r"\\gt(?![a-z])", ">"),
    (r"==|&=", "="),
    (r"\\[lr]?vert|\\mid", "|"),
    (r"\\varnothing|\A\\?\{ ?\\?\}\Z|\A(?i:(?:the )?empty set)\Z", r"\\emptyset "),
    (r"\A(?i:all real(?:s| numbers))\Z", r"\\mathbb{R}"),
    (r"\\backslash", r"\\setminus"),
    (r"(?<=[)\]]) ?[Uu] ?(?=[(\[][^()]*,)", r" \\cup "),
    (r"\A<([^<>]+,[^<>]+)>\Z", r"\\langle \1\\rangle"),
    (r"\+/-|\bplus or minus\b", r"\\pm "),
    (r"(?i)\A(?:negative|minus) ", "-"),
    (r"(?<=\d) (?:out of|over|divided by) (?=\d)", "/"),
    (r"\*\*", "^"),
    (r"\\(?:times|cdot|ast)(?![a-z])|(?<=\d) [xX] (?=\d)|(?<=\d) ?[xX] ?(?=10\^)", "*"),
    (r"\\div(?![a-z])", "/"),
    (r"\\[lc]?dots", "..."),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree|\\textdegree", "°"),
    (r"\\%", "%"),
    (r"\b(?:math|np|numpy|sympy)\.(?=[a-z])", ""),
    (r"(?i)\b(?:the )?square root of ", r"\\sqrt "),
    (r"(?i)\b(?:the )?cube root of |(?<![a-z])cbrt", r"\\sqrt[3]"),
    (r"(?<![a-zA-Z\\])(?i:infinity|infty|inf|oo)(?![a-zA-Z])", r"\\infty "),
    (r"(?<![a-zA-Z\\])a(?=(?:sin|cos|tan)\()", "arc"),
    (r"(?<![a-zA-Z\\])(?:Sqrt|SQRT|Pi|PI|Abs)(?![a-zA-Z])", lambda match: match[0].lower()),
    (r"(?<!\\)sqrt", r"\\sqrt"),
    (r"(?<![a-zA-Z\\])pi(?=r\b)", "pi "),
    (rf"(?<![a-zA-Z\\])({GREEK}|(?:abs|factorial|floor|ceil)(?=\())(?![a-zA-Z])", r"\\\1"),
    (rf"(?<![a-zA-Z\\])({FUNCTIONS})(?=[xy]\b| ?[\d(\\^_|]| (?!or|and)[a-z])", r"\\\1 "),
    (r"\\log ?(\d+)(?=\()", r"\\log_{\1}"),
    (r"\\(sin|cos|tan|sec|csc|cot) ?\^ ?(?:\{-1\}|\(-1\)|-1)", r"\\arc\1 "),
    (r"(?<=[\d)])( squared| cubed)\b", lambda match: "^2" if match[0] == " squared" else "^3"),
    (r" ?\(?\bbase[ -](\d+)\)?\Z", r"_{\1}"),
    (r" +", " "),
]
_NUMBERS: _Rules = [
    # Within brackets, a comma separates items: (1,234) is a pair.
    (
        r"([(\[][^()\[\]]*[)\]]|\\\{.*?\\\})|"
        r"(?<![\d.^_])(?<!\d,)[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+(?!/))(?!,?\d)",
        lambda match: match[1] or re.sub("[, ]", "", match[0]),
    ),
    (r"(?<![\d.])(?P<whole>\d*)\.(?P<fixed>\d*)\\(?:overline|bar|dot) ?\{?(?P<period>\d+)\}?", repeating_as_fraction),
    (r"(?<![\d.])(?P<whole>\d*)\.(?P<fixed>\d{0,9}?)(?P<period>\d{1,9}?)(?P=period){2,}\.\.\.", repeating_as_fraction),
    (r"(?<![\d.])\.(?=\d)", "0."),
]
_AFTER_BRACES: _Rules = [
    (r"(?<![\d./])(\d+)(?: | and )(\d+)/(\d+)(?![\d.^])", _mixed),
    (r"(?<![\d./])(\d+) ?\\frac\{(\d+)\}\{(\d+)\}(?!\^)", _mixed),
    (r"(?<![\d./])(\d+)/(\d+) (?=[a-zA-Z\\(])", r"\\frac{\1}{\2} "),
    (rf"(?i)(?<=[\d}}]) ?({_SCALE})\b", lambda match: f"*{SCALE_WORDS[match[1].lower()]}"),
    # The parser would run the argument on to the end of `cos x/sin x`.
    (rf"({_CALL})(\w+|\\[a-z]+) ?(?=\*|/ ?{_CALL})", r"\1(\2)"),
    (_UNIT_AT_END, r" \\text{\g<unit>}"),
]

# These find the mathematics in a sentence.
_BOLD = re.compile(r"(?<![^ ])\*\*(?=[^ *])(.+?)\*\*(?![^ .,])|\A\*\*|\*\*(?=\.?\Z)")
_FULL_STOP = re.compile(r"(?<!\.)\. ?\Z")
_FORMULA = re.compile(r"(?<!\\)\$+((?:\\.|[^$\\])+)\$+|(?<!\\)\\[(\[](.+?)\\[)\]]", re.S)
_JOINER = re.compile(r"[\s,]*(?:(?:and|or(?: maybe| perhaps| possibly)?)\s*)?")
_QUALIFIED_BEFORE = re.compile(
    r"(?:\b(?:not|least|most|than|over|under|up to|half of|twice|minus|negative) |-)\Z", re.I
)
_QUALIFIED_AFTER = re.compile(
    r" ?(?:\\?%|°|[ap]\.?m\b|(?:hundred|thousand|[mb]illion|trillion|squared|cubed|factorial|or [a-z]+)\b)", re.I
)
_LEAD_IN = re.compile(
    r"(?:[a-z][a-z\d ,']{1,80} (?:is|are|equals|be|get|gives|have):? |(?:so|thus|hence|therefore|it's),? "
    r"|[a-z ]*[a-z]{4} ?[=:] ?|\\text\{ ?\([A-E]\) ?\} ?)?"
    r"(?:(?:about|approximately|exactly|either) |~)?(?=.*[\d\\^+/])",
    re.I,
)
_HEDGED = re.compile(rf"\b(?:or|{HEDGE}|otherwise|could|might|not)\b", re.I)
_REMARK = re.compile(r"(?<=\S) \((?:≈|about|approx|roughly|exactly|since|because|i\.e\.)[^()]*\)\Z")
_COMMAND = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"(?<![a-z])(?!and\b|abc)(?=[a-z]*[aeiou])[a-z]{3}|\bis \d", re.I)
_PROSE = re.compile(r"\b[a-z]{3,} [a-z]|\d (?:or [a-z]|[a-z]{4})|\bis \d", re.I)
_SYMBOLIC = re.compile(r"\d[a-z]\b|\d!|\d_|\d [ap]\.?m\b|\\(?!text|frac)[a-z]")
_NUMBER_WORDS = re.compile(r"[a-z -]+", re.I)


def mathematics(phrase: str, is_marked: bool = True, is_gold: bool = False) -> str:
    """The answer in a phrase, as LaTeX. Alternatives stay together, so a hedge is compared as a list.

    `is_marked` is false for a phrase that is merely the completion's last line.
    """
    phrase = " ".join(phrase.replace("\\boxed", "").split())
    phrase = _BOLD.sub(r"\1", phrase)
    phrase = _FULL_STOP.sub("", _last_formulas(phrase) or phrase).strip()
    remark = _REMARK.search(phrase)
    latex = _as_latex(phrase[: remark.start()] if remark and not _HEDGED.search(remark[0]) else phrase)
    if (lead_in := _LEAD_IN.match(latex)) and not _HEDGED.search(lead_in[0]):
        latex = latex[lead_in.end() :]
    if _NUMBER_WORDS.fullmatch(phrase) and [(n.start, n.end) for n in numerals(phrase)] == [(0, len(phrase))]:
        return stated_value(phrase) or latex
    in_prose = re.search(r"\d", latex) and _WORD.search(_COMMAND.sub("_", latex)) and _PROSE.search(phrase)
    # `number` finds the figure in a sentence, but would take 2x for 2, and a gold of 3 hours 20 minutes for 3.
    if not in_prose or _SYMBOLIC.search(latex) or (is_gold and len(numerals(phrase)) > 1):
        return latex
    return (stated_value(phrase) if is_marked else extract_answer(phrase)) or latex


def closing_bracket(text: str, start: int) -> int | None:
    """Where the bracket at `start` closes. Any kind closes any other, as in (0, 1]."""
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] in "([{") - (text[at] in ")]}")
        if depth <= 0:
            return at if at > start else None
    return None


def _last_formulas(phrase: str) -> str | None:
    """The formulas that a sentence ends on, with any word beside them that changes their meaning."""
    formulas = list(_FORMULA.finditer(phrase))
    if not formulas or re.search(r"\d", phrase[formulas[-1].end() :]):
        return None
    first = last = formulas.pop()
    found = first[1] or first[2]
    while formulas and (joiner := _JOINER.fullmatch(phrase, formulas[-1].end(), first.start())):
        first = formulas.pop()
        found = (first[1] or first[2]) + (" or " if "or" in joiner[0] else ", ") + found
    before = _QUALIFIED_BEFORE.search(phrase, 0, first.start())
    after = _QUALIFIED_AFTER.match(phrase, last.end())
    return (before[0] if before else "") + found + (after[0] if after else "")


def _as_latex(text: str) -> str:
    """In the result, every argument is in braces, every unit in words is in `\\text`, and products use `*`."""
    text = unicodedata.normalize("NFKC", _rewritten(text, _BEFORE_NFKC)).translate(_SYMBOLS)
    text = _rewritten(" ".join(in_english(text).split()), _SPELLING + _NUMBERS)
    return " ".join(_rewritten(_with_braces(text), _AFTER_BRACES).split())


def _rewritten(text: str, rules: _Rules) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def _with_braces(text: str) -> str:
    """Brace the arguments in `\\frac12`, `sqrt(x)` and `2^-10`. Going from the right makes 2^3^2 into 2^{3^{2}}."""
    for command in reversed(list(_TAKES_ARGUMENTS.finditer(text))):
        name, rest = command[0], text[command.end() :]
        takes_two = name in (r"\frac", r"\binom")
        first, rest = _argument(rest, _ONE_TOKEN if takes_two else _ARGUMENT)
        if not first:
            continue
        if takes_two:
            second, rest = _argument(rest, _ONE_TOKEN)
            first += "}{" + second
        elif name == "^" and rest.startswith("^"):
            power, rest = _argument(rest[1:], _ARGUMENT)
            first = f"{first}^{{{power}}}" if first.lstrip("-").isalnum() else f"({first})^{{{power}}}"
        written = {r"\abs": f"|{first}|", r"\factorial": f"({first})!"}.get(name, f"{name}{{{first}}}")
        text = text[: command.start()] + written + rest
    return text


def _argument(text: str, bare: re.Pattern[str]) -> tuple[str, str]:
    """The argument that a text opens with, and the rest."""
    text = text.lstrip()
    if text.startswith(("(", "{")) and (end := closing_bracket(text, 0)):
        return text[1:end].strip(), text[end + 1 :]
    if not (token := bare.match(text)):
        return "", text
    stop = token.end()
    while "\\" in token[1] and text.startswith("{", stop) and (end := closing_bracket(text, stop)):
        stop = end + 1
    return text[:stop], text[stop:]
