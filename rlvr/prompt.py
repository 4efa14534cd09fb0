"""The one way from a question to token ids, and from sampled ids back to text.

Training, both evaluation arms and a user's own script all render the one template that the run records.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from rlvr.data.chat import transcripts_in
from rlvr.data.selection import spread
from rlvr.environments import syntax
from rlvr.environments.syntax import END_OF_CALL, SLOT, CallSyntax
from rlvr.model import Decoding, Model
from rlvr.notices import UserError, note
from rlvr.rewards import Verifier
from rlvr.rewards.answers.thinking import OWN_MARK, in_think_tags, is_marker, left_open
from rlvr.rewards.format import CLOSING_TAG, END_OF_FUNCTION, FORMATS, Format
from rlvr.runs.records import Prompt
from rlvr.settings.fields import TaskSettings
from rlvr.types import Finish, Json, Message, Problem, Rollout, Tokens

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
END_OF_PREAMBLE = "{#- The prompt that rlvr added ends here. #}"
"""In an exported chat template, what follows is the template of training."""
TRIED_EXAMPLES = 50
"""Training problems, beyond the number of shots, that may be tried as worked examples."""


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

    @property
    def has_tool_role(self) -> bool:
        return self.prompt.get("tool_role", False)

    def of_set(self, name: str) -> "Prompter":
        return self._sets.get(name, self)

    def budget(self, problem: Problem, max_tokens: int) -> int:
        """`max_tokens`, unless the problem's set has a budget of its own."""
        return self.of_set(problem.origin.source).prompt.get("max_tokens", max_tokens)

    @cached_property
    def _sets(self) -> dict[str, "Prompter"]:
        return {name: Prompter(self.model, prompt) for name, prompt in self.prompt.get("sets", {}).items()}

    def messages(self, problem: Problem) -> list[Message]:
        """A row's own system turn comes before the instruction, and its earlier turns replace the worked examples."""
        preamble, turns = self.of_set(problem.origin.source).prompt["preamble"], problem.messages
        if not problem.history:
            return [*preamble, *turns]
        own = list(takewhile(lambda turn: turn["role"] == "system", turns))
        system = "\n\n".join(turn["content"] for turn in (*own, *preamble) if turn["role"] == "system")
        opening = [{"role": "system", "content": system}] if system else []
        return opening + turns[len(own) :]

    def text(self, problem: Problem) -> str:
        from jinja2 import TemplateError

        template = self.of_set(problem.origin.source).prompt["template"]
        try:
            return render(self.model.tokenizer, template, self.messages(problem))
        except TemplateError as error:
            raise UserError(
                f"{problem.origin.where}: the chat template of {self.model.name} refuses its turns: {error}. "
                "Correct them, or pass --prompt-style plain."
            ) from None

    def turn_of(self, ids: Tokens, text: str) -> Message:
        """A finished reply, given as its tokens and as `read` returned it, with any tool calls that it makes."""
        tokenizer, called = self.model.tokenizer, None
        if self._syntax and self.has_tool_role:
            # Llama's calls have no marker, and may end with another token than the template's.
            reply = tokenizer.decode(ids) if self._syntax.marker else tokenizer.decode(ids[:-1]) + self._syntax.ending
            called = self._syntax.read(tokenizer, reply, self._open_thought + "\n", self.prompt["tools"])
        elif self._syntax:
            called = self._syntax.read(tokenizer, text, "", self.prompt["tools"])
        if called:
            return called | {"content": self._special.sub("", called["content"]).strip()}
        return {"role": "assistant", "content": text}

    def response_ids(self, spoken: Tokens, response: Sequence[Message]) -> Tokens:
        """The tokens between the model's `spoken` ones and its next turn: the `response`, as the template wraps it."""
        tokenizer = self.model.tokenizer
        text = self._after_reply([turn | {"content": self._special.sub("", turn["content"])} for turn in response])
        ending = tokenizer.decode(list(spoken[-16:]))
        written = [stop for stop in self.prompt["stops"] if ending.endswith(stop)]
        if spoken[-1] in self._end_ids:  # Llama may end a call with another token than its template does.
            written = [tokenizer.decode([token]) for token in (spoken[-1], self._end_of_turn)]
        if mark := next((mark.strip() for mark in written if text.lstrip().startswith(mark.strip())), ""):
            text = text.lstrip().removeprefix(mark)
        return tuple(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def reply_ids(self, turn: Message) -> Tokens:
        """The tokens with which the model would give this turn, up to the one that ends it."""
        tokenizer, (turn,) = self.model.tokenizer, self.as_shown([turn])
        text = turn["content"]
        if self.prompt["style"] == "chat":
            text = syntax.reply_text(tokenizer, self.prompt["template"], turn)
        if "tool_calls" in turn:  # GLM's calls end with the token that opens their results
            text += self._after_reply([{"role": "tool", "name": "probe", "content": "?"}])
        ids = (*tokenizer.encode(text, add_special_tokens=False, verbose=False), self._end_ids[0])
        return ids[: next(at for at, token in enumerate(ids) if token in self._end_ids) + 1]

    def as_shown(self, turns: Sequence[Message]) -> list[Message]:
        return list(turns) if self.has_tool_role else syntax.as_plain_turns(turns)

    def _after_reply(self, response: Sequence[Message]) -> str:
        """What the template writes between the model's last word and its next turn."""
        tokenizer, template, response = self.model.tokenizer, self.prompt["template"], self.as_shown(response)
        reply, rest_of_call = {"role": "assistant", "content": SLOT}, ""
        if self._syntax and response[0]["role"] == "tool":
            reply = syntax.slot_turn(response[0]["name"])
            rest_of_call = syntax.reply_text(tokenizer, template, reply).partition(SLOT)[2]
            rest_of_call = rest_of_call.rstrip().removesuffix(self._syntax.ending)
        whole = render(tokenizer, template, [{"role": "user", "content": "?"}, reply, *response])
        return whole.partition(SLOT + rest_of_call)[2]

    @cached_property
    def _syntax(self) -> CallSyntax | None:
        if not self.has_tool_role:
            return syntax.our_syntax() if "tools" in self.prompt else None
        if found := syntax.native_syntax(self.model.tokenizer, self.prompt["template"]):
            return found
        raise UserError("Transformers cannot read the tool calls of this prompt's template. Pass --prompt-style chat.")

    @cached_property
    def _end_ids(self) -> Tokens:
        """The model's end tokens, and the one that closes a turn of tool calls."""
        ending = self.model.tokenizer.encode(self._syntax.ending, add_special_tokens=False) if self._syntax else ()
        return tuple(dict.fromkeys([*self.model.end_ids, *ending]))

    @cached_property
    def _end_of_turn(self) -> int:
        return self.reply_ids({"role": "assistant", "content": "?"})[-1]

    @cached_property
    def _special(self) -> re.Pattern[str]:
        """Matches the special tokens. They are removed from a tool's output, which could otherwise end its turn."""
        tokens = self.model.tokenizer.added_tokens_decoder.values()
        return re.compile("|".join(re.escape(token.content) for token in tokens if token.special))

    def encode(self, text: str) -> Tokens:
        """Token ids of templated text. The template writes the BOS, so the tokenizer must not."""
        ids = self.model.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        while ids[:2] == [self.model.tokenizer.bos_token_id] * 2:
            del ids[0]
        return tuple(ids)

    def ids(self, problems: Sequence[Problem], max_tokens: int) -> list[Tokens]:
        """Token ids for each problem, all known to leave room for `max_tokens` more."""
        keys = [(problem, problem.origin.source) for problem in problems]
        found: dict[tuple[Problem, str], Tokens] = {}
        for problem, source in dict.fromkeys(keys):
            found[problem, source] = ids = self.encode(problem.question if self.verbatim else self.text(problem))
            budget = self.budget(problem, max_tokens)
            self.model.check_fits(len(ids), budget, f"The prompt for {problem.question[:50]!r}")
        return [found[key] for key in keys]

    def decoding(self, max_tokens: int, temperature: float = 0.0) -> Decoding:
        stops = tuple(self.prompt["stops"])
        # Engines look for stop strings in text that has lost its special tokens.
        special = [token for token, marker in self._markers.items() if marker in stops]
        return Decoding(max_tokens, (*self._end_ids, *special), stops, temperature)

    def read(self, ids: Tokens, decoding: Decoding) -> tuple[str, Finish]:
        """The text that the verifier sees."""
        ended = bool(ids) and ids[-1] in decoding.end_ids
        silent = ended and ids[-1] in self.model.end_ids and ids[-1] not in self._markers
        text, stopped = until_stop(self._open_thought + self._decode(ids[:-1] if silent else ids), decoding.stops)
        return text if self._asks_for_marks else in_think_tags(text), "stop" if ended or stopped else "length"

    def format_reward(self, reply: Rollout) -> float:
        """Zero for a set whose prompt asks for no format."""
        follows = FORMATS[self.of_set(reply.problem.origin.source).prompt["format"]].reward
        return follows(reply.text) if follows else 0.0

    @property
    def has_format_reward(self) -> bool:
        return any(FORMATS[each.prompt["format"]].reward for each in self._sets.values() or [self])

    def _decode(self, ids: Tokens) -> str:
        """The text without special tokens, except for the markers."""
        decode = self.model.tokenizer.decode
        runs = groupby(ids, self._markers.__contains__)
        return "".join(decode(list(run), skip_special_tokens=not kept) for kept, run in runs)

    @cached_property
    def _markers(self) -> dict[int, str]:
        """The special tokens that mark reasoning or an answer, and any other that the prompt asks for."""
        return {
            index: token.content
            for index, token in self.model.tokenizer.added_tokens_decoder.items()
            if token.special
            and (is_marker(token.content) or (token.content in self._asked and index not in self.model.end_ids))
        }

    @cached_property
    def _asks_for_marks(self) -> bool:
        """Whether the prompt asks for thinking marks that are ordinary text to this model. Those stay as written."""
        return bool(OWN_MARK.search(self._special.sub("", self._asked)))

    @cached_property
    def _asked(self) -> str:
        return "\n".join(turn["content"] for turn in self.prompt["preamble"] if turn["role"] != "user")

    @cached_property
    def _open_thought(self) -> str:
        """The think tag that the template leaves open, if any. The verifier needs it before the reply."""
        return left_open(self.text(Problem("?")))


def until_stop(text: str, stops: Sequence[str]) -> tuple[str, bool]:
    """The text up to the first stop string, of which only a closing tag is kept, and whether it had one."""
    found = [stop for stop in stops if stop in text]
    for stop in found:
        before, mark, _ = text.partition(stop)
        text = before + (mark if stop in (CLOSING_TAG, END_OF_CALL) else "")
    return text, bool(found)


def design_prompt(
    model: Model,
    settings: TaskSettings,
    train: Sequence[Problem] = (),
    *,
    code: bool = False,
    verifier: Verifier | None = None,
    tools: Sequence[Json] = (),
) -> Prompt:
    """The prompt that a run records. `tools` holds the tools' schemas, and worked examples come from `train`."""
    name = _format_name(settings, code)
    format = FORMATS[name]
    chat = is_chat_model(model) if settings.prompt_style == "auto" else settings.prompt_style == "chat"
    template = chat_template(model, settings.thinking) if chat else plain_template(model, code)
    if code and not chat:
        return Prompt(style="plain", template=template, preamble=[], stops=[*END_OF_FUNCTION], format="none")
    stops = [] if chat else [*format.stops]
    instruction = format.instruction if settings.instruction is None else settings.instruction
    native = with_tools(model, template, tools) if tools and chat else None
    if tools and not native:
        instruction, stops = f"{syntax.tool_instructions(tools)}\n\n{instruction}".strip(), [*stops, END_OF_CALL]
    preamble = [{"role": "system", "content": instruction}] if instruction else []
    for example in () if code else _examples(settings, train, format, verifier):
        preamble += example.problem.messages
        preamble += example.transcript if native else syntax.as_plain_turns(example.transcript)
    shown = "\n".join(turn["content"] for turn in preamble if turn["role"] != "user")
    asked = name if format.request and re.search(format.request, shown) else "none"
    template = native or template
    prompt = Prompt(style="chat" if chat else "plain", template=template, preamble=preamble, stops=stops, format=asked)
    return {**prompt, "tools": list(tools), "tool_role": bool(native)} if tools else prompt


def _examples(
    settings: TaskSettings, train: Sequence[Problem], format: Format, verifier: Verifier | None
) -> list[Rollout]:
    """Worked examples that the verifier accepts. With tools or an environment, each is a transcript from the data."""
    shots, has_turns = settings.shots, bool(settings.tools or settings.env)
    if has_turns:
        train = [problem for problem in train if any(transcripts_in(problem))]
        verifier = None if settings.env else verifier  # an environment scores only what was played on it
    elif shots > len(train):
        raise UserError(
            f"--shots {shots} needs that many training problems, and {settings.data} has {len(train)}. "
            "Lower --shots, or pass a folder with a train split as --data."
        )
    examples: list[Rollout] = []
    rejected: list[str] = []
    candidates = spread(train, shots) if settings.shots_from == "across" else train
    for problem in candidates[: shots + TRIED_EXAMPLES]:
        if len(examples) < shots and not problem.history:
            replies = [Rollout(problem, text) for text in format.examples(problem)]
            if has_turns:
                replies = [Rollout(problem, turns[-1]["content"], turns=turns) for turns in transcripts_in(problem)]
            if accepted := next((each for each in replies if not verifier or verifier([each])[0].correct), None):
                examples.append(accepted)
            else:
                rejected += (each.text for each in replies)
    if len(examples) < shots:
        needed = "a transcript, in a column of messages" if has_turns else "a gold answer or a solution"
        why = f"A row needs {needed}, and no system turn or history."
        if rejected:
            why = f"The verifier rejects {rejected[0][:200]!r}. --format none shows the bare gold or solution."
        note(f"The prompt has {len(examples)} of {shots} worked example(s). {why}")
    return examples


def _format_name(settings: TaskSettings, code: bool) -> str:
    if settings.format != "auto":
        return settings.format
    if code:
        return "code"
    instruction = settings.instruction or ""
    if "\\boxed" in instruction and "<answer>" not in instruction:
        return "boxed"
    return "none" if settings.env and "<answer>" not in instruction else "tags"


def plain_template(model: Model, code: bool) -> str:
    bos = "{{ bos_token }}" if model.tokenizer.encode("a")[:1] == [model.tokenizer.bos_token_id] else ""
    return bos + (_PLAIN_CODE if code else _PLAIN)


def is_chat_model(model: Model) -> bool:
    """Pretrained models often ship a chat template too, but do not stop at the token that ends its turns."""
    if not model.tokenizer.chat_template:
        return False
    turns = [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]
    # GLM has no token for the end of a turn, and stops at the one that opens the user's next.
    ending = "".join(
        model.tokenizer.apply_chat_template(each, tokenize=False).rpartition("pong")[2].partition("ping")[0]
        for each in (turns, [*turns, turns[0]])
    )
    return not set(model.end_ids).isdisjoint(model.tokenizer.encode(ending, add_special_tokens=False))


def chat_template(model: Model, thinking: bool) -> str:
    from jinja2 import TemplateError

    if not model.tokenizer.chat_template:
        raise UserError(f"{model.name} has no chat template. Pass --prompt-style plain.")
    template = model.tokenizer.get_chat_template().rpartition(END_OF_PREAMBLE)[2]
    if "enable_thinking" in template:
        template = f"{{% set enable_thinking = {thinking} %}}" + template
    elif thinking:
        raise UserError(f"The chat template of {model.name} has no thinking switch. Leave out --thinking.")
    if "strftime_now" in template:
        template = _FIXED_DATE + template
    probe = [{"role": "system", "content": "<probe>"}, {"role": "user", "content": "ping"}]
    try:
        takes_system = "<probe>" in render(model.tokenizer, template, probe)
    except TemplateError:
        takes_system = False
    return template if takes_system else _FOLD_SYSTEM_INTO_USER + template


def render(tokenizer: Any, template: str, messages: list[Message]) -> str:
    return tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, add_generation_prompt=True)


def with_tools(model: Model, template: str, schemas: Sequence[Json]) -> str | None:
    """The template with the tools in it, if it lists them, shows their results and writes calls that we can read."""
    baked, name = f"{{% set tools = {list(schemas)!r} %}}{template}", schemas[0]["function"]["name"]
    asked: list[Message] = [{"role": "user", "content": "ping"}]
    answered = [*asked, syntax.slot_turn(name), {"role": "tool", "name": name, "content": "<probe>"}]
    try:
        works = name in render(model.tokenizer, baked, asked) and "<probe>" in render(model.tokenizer, baked, answered)
    except Exception:  # a template may raise anything for what it does not know
        return None
    return baked if works and syntax.native_syntax(model.tokenizer, baked) else None
