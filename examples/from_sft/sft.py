"""A short supervised warm-up with plain PEFT, which teaches the reply's layout. RL then goes on from its adapter."""

import random
import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
config = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
model = get_peft_model(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), config)
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)

for step in range(1, 41):
    a, b = random.randint(2, 20), random.randint(2, 20)
    chat = [
        {"role": "user", "content": f"What is {a} plus {b}?"},
        {"role": "assistant", "content": f"<reasoning>{a} + {b} = {a + b}</reasoning>\n<answer>{a + b}</answer>"},
    ]
    ids = tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"]
    loss = model(ids, labels=ids).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    print(f"step {step}/40  loss {loss.item():.2f}")

model.save_pretrained("runs/sft")
