"""Tiny checkpoints of today's model families, each with its own class, chat template and end tokens.

`python -m tests.families [BACKEND [FAMILY ...]]` takes each through training, evaluation and export.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tests import tiny

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
}
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 32, "depth": 2, "num_heads": 2, "out_hidden_size": 64}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
WINDOW = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": MROPE | {"partial_rotary_factor": 0.5, "mrope_section": [4, 2, 2]},
}
MISTRAL = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}[SYSTEM_PROMPT]{{ m.content }}[/SYSTEM_PROMPT]"
    "{% elif m.role == 'user' %}[INST]{{ m.content }}[/INST]{% else %}{{ m.content ~ eos_token }}{% endif %}"
    "{% endfor %}"
)
"""TRL ships no template for Mistral, so this one writes its turns in the same layout."""
_SPECIAL = re.compile(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>|<sop>|\[gMASK\]|\[/?(?:INST|SYSTEM_PROMPT)\]")


@dataclass(frozen=True)
class Family:
    kind: str
    template: str | None
    """A file in TRL's chat_templates."""
    ends: tuple[str, ...]
    """The end tokens that the real checkpoint declares. The first is the tokenizer's."""
    text: dict = field(default_factory=dict)
    vision: dict | None = None


QWEN, GEMMA3 = ("<|im_end|>", "<|endoftext|>"), ("<eos>", "<end_of_turn>")
FAMILIES = {
    "qwen2.5": Family("qwen2", "qwen2_5", QWEN),
    "qwen3": Family("qwen3", "qwen3", QWEN),
    "qwen3-moe": Family("qwen3_moe", "qwen3", QWEN, EXPERTS | {"num_experts": 4}),
    "qwen3.5": Family("qwen3_5", "qwen3_5_think", QWEN, DELTA_NET, QWEN_TOWER),
    "qwen3-vl": Family(
        "qwen3_vl",
        "qwen3_vl",
        QWEN,
        {"rope_parameters": MROPE | {"mrope_section": [8, 4, 4]}},
        QWEN_TOWER | {"deepstack_visual_indexes": [0]},
    ),
    "gemma3": Family("gemma3", "gemma3", GEMMA3, WINDOW, TOWER | {"image_size": 32}),
    "gemma4": Family(
        "gemma4",
        "gemma4",
        ("<eos>", "<turn|>"),
        WINDOW | {"global_head_dim": 64, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 320},
        TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16},
    ),
    "llama3.2": Family("llama", "llama3_2", ("<|eot_id|>", "<|eom_id|>"), {"tie_word_embeddings": True}),
    "mistral3": Family("mistral3", None, ("</s>",), {"model_type": "mistral"}, TOWER | {"head_dim": 16}),
    "lfm2": Family(
        "lfm2", "lfm2", ("<|im_end|>",), {"layer_types": ["conv", "full_attention"], "conv_dim": 64, "block_dim": 64}
    ),
    "glm4.5": Family(
        "glm4_moe",
        "glm4moe",
        ("<|endoftext|>", "<|user|>", "<|observation|>"),
        EXPERTS | {"n_routed_experts": 4, "num_hidden_layers": 3},
    ),
    "gpt-oss": Family(
        "gpt_oss", "gptoss", ("<|return|>", "<|call|>"), WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2}
    ),
}


def template_of(family):
    if family.template is None:
        return MISTRAL
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{family.template}.jinja").read_text()


def special_tokens(family):
    return sorted({*family.ends, *_SPECIAL.findall(template_of(family))})


def save_family(folder, name, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    family = FAMILIES[name]
    tokenizer = tiny.make_tokenizer(template_of(family), eos=family.ends[0])
    tokenizer.add_tokens(special_tokens(family), special_tokens=True)
    ends = tokenizer.convert_tokens_to_ids(list(family.ends))
    tokens = {"vocab_size": 320, "bos_token_id": 1, "pad_token_id": 0, "eos_token_id": ends}
    text = TEXT | tokens | family.text | changes
    if family.vision:
        config = AutoConfig.for_model(family.kind, text_config=text, vision_config=dict(family.vision))
    else:
        config = AutoConfig.for_model(family.kind, **text)
    torch.manual_seed(0)
    network = (AutoModelForImageTextToText if family.vision else AutoModelForCausalLM).from_config(config)
    network.generation_config.eos_token_id = ends
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def logprobs_in_plain_peft(model, adapter, ids):
    """On the class that TRL loads, which is the one that the checkpoint names. A key that has no place is an error."""
    import torch
    import transformers
    from peft import PeftModel, get_peft_model_state_dict, load_peft_weights

    kind = json.loads(Path(model, "config.json").read_text())["architectures"][0]
    network = getattr(transformers, kind).from_pretrained(model, dtype=torch.float32, attn_implementation="eager")
    if adapter:
        network = PeftModel.from_pretrained(network, adapter, torch_device="cpu")
        assert get_peft_model_state_dict(network).keys() == load_peft_weights(str(adapter), "cpu").keys()
    with torch.no_grad():
        return network(input_ids=torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def train(folder, model, backend, **changes):
    """Two steps on coin flips, which give a random model a gradient. Returns the run's folder."""
    import rlvr

    data = tiny.save_colours(folder / "colours")
    short = {"steps": 2, "prompts_per_step": 2, "generations": 4, "max_tokens": 6, "validate_every": 0, "shots": 0}
    short |= {"control": "random", "lr": 2e-2, "warmup_steps": 0, "instruction": "Be brief."}
    short |= {"same_process": True}  # which saves importing the libraries again
    rlvr.train(model=str(model), data=str(data), run=folder / "run", backend=backend, preset="demo", **short | changes)
    return folder / "run"


def check_family(folder, name, backend="transformers", **changes):
    """Train, evaluate and export, and hold the engine and the export to plain PEFT."""
    import torch

    import rlvr
    from rlvr.model import Query, open_adapter, open_engine, open_model
    from rlvr.runs.folder import Run
    from rlvr.settings.fields import ModelSettings

    base = save_family(folder / "model", name)
    run = Run(train(folder, base, backend, **changes))
    settings = ModelSettings(model=str(base), backend=backend, **({"dtype": changes["dtype"]} if changes else {}))
    model = open_model(settings)
    exact = model.dtype == "float32"
    assert run.read()["prompt"]["style"] == "chat"
    assert max(row["sampler_gap"] for row in run.history()) < (1e-3 if exact else 0.1)
    assert rlvr.evaluate(run=run.path, limit=4)["n"] == 4

    ids = list(range(30, 70))
    bare, tuned = logprobs_in_plain_peft(base, None, ids), logprobs_in_plain_peft(base, run.lora, ids)
    effect = (tuned - bare).abs().mean()
    assert effect > 0.02
    adapter = open_adapter(run.lora, model)
    served = dict(open_engine(model, settings, adapter).score([Query(tuple(ids[:1]), tuple(ids[1:]))], adapter))[0]
    assert (torch.tensor(served) - tuned).abs().mean() < effect * (0.01 if exact else 0.3)

    merged = Path(rlvr.export(run=run.path)["output"])
    assert torch.allclose(logprobs_in_plain_peft(merged, None, ids), tuned, atol=1e-3)
    assert _layout(merged) == _layout(base)


def _layout(folder):
    from safetensors import safe_open

    with safe_open(folder / "model.safetensors", "pt") as weights:
        return json.loads((folder / "config.json").read_text())["architectures"], sorted(weights.keys())


def main(backend="transformers", *names):
    import traceback

    outcomes = {}
    for name in names or FAMILIES:
        with TemporaryDirectory() as folder:
            try:
                check_family(Path(folder), name, backend)
                outcomes[name] = "passed"
            except Exception as error:
                traceback.print_exc()
                outcomes[name] = f"FAILED: {error!r}"
    print("\n".join(f"{name}: {outcome}" for name, outcome in outcomes.items()))
    return any(outcome != "passed" for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
