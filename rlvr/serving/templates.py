"""Chat templates that hold the training prompt, so that a client sends only its question.

Both follow `Prompter.messages`, and add nothing that the conversation already has.
"""

import json
import re

from rlvr.prompt import END_OF_PREAMBLE, Prompter
from rlvr.runs.records import Prompt
from rlvr.types import Problem

MODELFILE_MARK = "# Written by rlvr export"
_ADD_PREAMBLE = """\
{%- if (messages | map(attribute='content') | list)[:preamble | length] != preamble | map(attribute='content') | list %}
  {%- if messages[0].role == 'system' and messages[0].content == instruction %}
    {%- set messages = messages[1:] %}
  {%- endif %}
  {%- if messages | length == 1 %}
    {%- set messages = preamble + messages %}
  {%- elif instruction and messages[0].role != 'system' %}
    {%- set messages = preamble[:1] + messages %}
  {%- elif instruction and not messages[0].content.endswith(instruction) %}
    {%- set messages = [{'role': 'system', 'content': messages[0].content ~ '\\n\\n' ~ instruction}] + messages[1:] %}
  {%- endif %}
{%- endif %}"""
_SLOT = "<rlvr turn>"


def jinja_template(prompt: Prompt) -> str:
    """For Transformers, vLLM and llama.cpp."""
    if not prompt["preamble"]:
        return prompt["template"]
    values = {"preamble": prompt["preamble"], "instruction": _instruction(prompt)}
    constants = [f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} %}}\n" for name, value in values.items()]
    return "".join(constants) + _ADD_PREAMBLE + END_OF_PREAMBLE + prompt["template"]


def modelfile(prompter: Prompter, weights: str, max_tokens: int) -> str:
    """For Ollama, whose templates are Go's. It is put together from the text that ours writes around each turn."""

    def around(*roles: str) -> list[str]:
        history = tuple({"role": role, "content": _SLOT} for role in roles)
        parts = prompter.text(Problem(_SLOT, history=history)).split(_SLOT)
        return [f"{{{{ {_go_string(part)} }}}}" for part in (*parts, "", "", "")]

    bare, closing, *_ = around()
    opening, before_reply, after_reply, *_ = around("user", "assistant")
    before_system, after_system, *_ = around("system", "user", "assistant")
    template = (
        "{{ if eq (len .Messages) 1 }}" + bare,
        f"{{{{ else if or (not .System) (eq .System {_go_string(_instruction(prompter.prompt))}) }}}}" + opening,
        "{{ else }}" + before_system + "{{ .System }}" + after_system + "{{ end }}",
        '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}',
        '{{ else if eq .Role "assistant" }}' + before_reply + "{{ .Content }}" + after_reply + "{{ end }}{{ end }}",
        closing,
    )
    stops = [*prompter.prompt["stops"], *prompter.tokenizer.convert_ids_to_tokens(list(prompter.model.end_ids))]
    # Ollama's OpenAI route ignores the model's temperature, so top_k keeps it greedy.
    parameters = ["temperature 0", "top_k 1", "repeat_penalty 1", f"num_predict {max_tokens}"]
    parameters += (f'stop """{stop}"""' for stop in stops)
    lines = MODELFILE_MARK, f"FROM ./{weights}", f'TEMPLATE """{"".join(template)}"""'
    return "\n".join([*lines, *(f"PARAMETER {each}" for each in parameters), ""])


def _instruction(prompt: Prompt) -> str:
    return next((turn["content"] for turn in prompt["preamble"] if turn["role"] == "system"), "")


def _go_string(text: str) -> str:
    """In printable ASCII with no quote inside, since a Modelfile drops other characters and ends at three quotes."""
    escaped = re.sub(rb'["\\]|[^ -~]', lambda byte: rb"\x%02x" % byte[0][0], text.encode()).decode()
    return f'"{escaped}"'
