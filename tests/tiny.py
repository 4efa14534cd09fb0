"""Builders of tiny real models, adapters and data. Nothing is downloaded."""

import json
import random
from itertools import product

CHAT = (
    "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
COLOURS = {"red": "1", "green": "2", "blue": "3"}
NAMES = ["Ava", "Ben", "Cai", "Dee", "Eli", "Fay", "Gus", "Hal", "Ida", "Jo"]
THINGS = ["hat", "cup", "pen", "bag", "car", "box"]
WORDS = [
    *COLOURS,
    *NAMES,
    *THINGS,
    "<reasoning>",
    "</reasoning>",
    "<answer>",
    "</answer>",
    " has a ",
    " A",
    " B",
    " C",
    " D",
]


def make_tokenizer(template=CHAT, eos="<|end|>", adds_bos=True):
    """One token a byte, plus a few words."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    special = ["<pad>", "<s>", "</s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
    vocabulary = {token: index for index, token in enumerate([*special, *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(special)
    core.add_tokens(WORDS)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token=eos, pad_token="<pad>", chat_template=template
    )


def make_network(tokenizer, kind="llama", seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    fields = {
        "vocab_size": len(tokenizer),
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 2048,
        "initializer_range": 0.1,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **fields | changes))


def save_model(folder, tokenizer=None, **changes):
    tokenizer = tokenizer or make_tokenizer()
    make_network(tokenizer, **changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_adapter(folder, model, strength=0.05, seed=0, vocabulary=None, **changes):
    """A LoRA adapter with random weights, saved by plain PEFT."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    config = LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "target_modules": "all-linear"} | changes)
    base = AutoModelForCausalLM.from_pretrained(model)
    if vocabulary:
        base.resize_token_embeddings(vocabulary)
    network = get_peft_model(base, config)
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data.normal_().mul_(strength)
    network.save_pretrained(folder)
    return folder


def colour_problems():
    """The answer is the number of the colour."""
    rows = [
        {"question": f"{name} has a {colour} {thing}", "answer": COLOURS[colour]}
        for name, colour, thing in product(NAMES, COLOURS, THINGS)
    ]
    random.Random(0).shuffle(rows)
    return rows


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def save_colours(folder):
    rows = colour_problems()
    write_rows(folder / "test.jsonl", rows[:60])
    write_rows(folder / "train.jsonl", rows[60:])
    return folder


def teach(network, tokenizer, reply, steps=60, lr=3e-3, ask=lambda row, rng: f"<|user|>{row['question']}"):
    """Fit the network to `reply(row, rng)` as the answer to each colour problem."""
    import torch

    rng, rows = random.Random(0), colour_problems()
    optimiser = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad], lr=lr)
    for _ in range(steps):
        texts = [f"{ask(row, rng)}<|end|><|assistant|>{reply(row, rng)}<|end|>" for row in rng.sample(rows, 32)]
        batch = tokenizer(texts, return_tensors="pt", padding=True)
        network(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def tagged(answer):
    return f"<reasoning>ok</reasoning><answer>{answer}</answer>"


def save_guesser(folder, reply=lambda row, rng: tagged(rng.choice("11223")), **lesson):
    tokenizer = make_tokenizer()
    network = make_network(tokenizer, initializer_range=0.05)
    teach(network, tokenizer, reply, **lesson)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
