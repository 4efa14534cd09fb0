import json
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from rlvr.files import read_rows
from tests import tiny


def test_plain_transformers_repeats_the_tuned_completions(rlvr, run):
    result = rlvr("eval", "--json").json
    folder = Path(rlvr("export", "--json").json["output"])
    network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    preamble = json.loads((folder / "prompt.json").read_text())["preamble"]
    for row in read_rows(Path(result["samples"]))[:8]:
        messages = [*preamble, {"role": "user", "content": row["question"]}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        new = network.generate(**inputs, max_new_tokens=12)[0, inputs.input_ids.shape[1] :]
        assert tokenizer.decode(new, skip_special_tokens=True) == row["tuned"]["completion"]
    card = (folder / "README.md").read_text()
    assert f"to {result['tuned']['pass_at_1']:.1%}" in card
    assert str(run.parent.parent) not in card


def test_a_merge_that_rounds_the_update_away_writes_nothing(rlvr, run, guesser):
    tiny.save_adapter(run / "lora", guesser, strength=1e-4)
    rlvr("export", "--dtype", "bfloat16", "--output", "out").fails_with("--dtype float32")
    assert not Path("out").exists()


def test_a_folder_of_the_users_is_never_replaced(rlvr, run):
    mine = tiny.write_rows(Path("out/mine.jsonl"), [{}])
    rlvr("export", "--output", "out", "--overwrite").fails_with("not empty")
    assert mine.exists()
