import json
import resource
import shutil
import signal
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlvr.files import read_rows
from rlvr.model import merge
from rlvr.model.adapters import WEIGHTS
from tests import tiny
from tests.training.killer import MOMENTS, at, stopped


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


def test_overwriting_an_export_leaves_the_users_files(rlvr, run):
    assert rlvr("export", "--output", "out").code == 0
    stale, mine = Path("out/model-00001-of-00002.safetensors"), Path("out/model.gguf")
    stale.touch()
    mine.write_text("mine")
    assert rlvr("export", "--output", "out", "--overwrite").code == 0
    assert mine.read_text() == "mine"
    assert not stale.exists()
    assert not list(Path("out").glob(".*"))
    Path("out/README.md").write_text("My own card")
    rlvr("export", "--output", "out", "--overwrite").fails_with("README.md", "Move it away")


def test_another_prompt_file_does_not_make_a_folder_an_export(rlvr, run):
    tiny.write_rows(Path("out/prompt.json"), [{"system": "mine"}])
    rlvr("export", "--output", "out", "--overwrite").fails_with("not empty")


def test_a_full_disk_ends_with_a_message_and_leaves_nothing(rlvr, run):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * (run / "lora" / WEIGHTS).stat().st_size, limits[1]))
    try:
        refused = rlvr("export", "--output", "new/out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    refused.fails_with("The disk is full")
    assert list(Path().iterdir()) == [Path(run.name)]


def test_sigterm_leaves_nothing(rlvr, run, monkeypatch):
    monkeypatch.setitem(MOMENTS, "merged", lambda: at(merge, "_distance", 1, signal.SIGTERM))
    assert stopped("merged", "export", "--output", "new/out") == 128 + signal.SIGTERM
    assert list(Path().iterdir()) == [Path(run.name)]


def test_the_card_leaves_out_scores_of_4_bit_weights(rlvr, run):
    path = Path(rlvr("eval", "--limit", 2, "--json").json["samples"]).with_name("results.json")
    saved = json.loads(path.read_text())
    saved["model"]["quantisation"] = "bitsandbytes-4bit"
    path.write_text(json.dumps(saved))
    assert "--no-load-in-4bit" in rlvr("export").err
    assert "no current evaluation" in (run / "merged" / "README.md").read_text()


def test_the_export_holds_its_prompt_and_eval_uses_it(rlvr, guesser, colours):
    prompt = "--instruction", "Hi", "--shots", 2
    assert rlvr("train", "--model", guesser, "--data", colours, *prompt, "--max-tokens", 12, "--steps", 2).code == 0
    own = read_rows(Path(rlvr("eval", "--limit", 3, "--json").json["samples"]))
    folder = Path(rlvr("export", "--json").json["output"])
    asked = [{"role": "user", "content": own[0]["question"]}]
    rendered = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        asked, add_generation_prompt=True, tokenize=False
    )
    assert rendered == own[0]["prompt"]

    def prompts(*flags):
        result = rlvr("eval", "--model", folder, "--data", colours, "--limit", 3, "--max-tokens", 12, *flags, "--json")
        return [row["prompt"] for row in read_rows(Path(result.json["samples"]))]

    assert prompts() == [row["prompt"] for row in own]
    assert not any("Hi" in prompt for prompt in prompts("--instruction", "Other"))


def test_servers_and_older_transformers_can_read_the_folder(rlvr, run):
    outcome = rlvr("export")
    config, defaults = (
        json.loads((run / "merged" / name).read_text()) for name in ("config.json", "generation_config.json")
    )
    assert (config["rope_theta"], config["torch_dtype"]) == (config["rope_parameters"]["rope_theta"], "float32")
    assert (defaults["do_sample"], defaults["temperature"]) == (False, 0)
    assert len({path.stat().st_mode for path in (run / "merged").iterdir()}) == 1
    assert f"serve: vllm serve {run / 'merged'}" in outcome.out
    assert "    vllm serve .\n" in (run / "merged" / "README.md").read_text()


@pytest.mark.parametrize("to", ["merged", "adapter"])
def test_the_export_keeps_the_tokenizer_files_that_older_readers_need(to, rlvr, guesser, colours):
    base = Path(shutil.copytree(guesser, "base"))
    settings = json.loads((base / "tokenizer_config.json").read_text())
    settings = {name: value for name, value in settings.items() if name != "extra_special_tokens"}
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "additional_special_tokens": [settings["eos_token"]]}
    (base / "tokenizer_config.json").write_text(json.dumps(settings))
    (base / "tokenizer.model").write_bytes(b"SentencePiece")
    rlvr("train", "--model", base, "--data", colours, "--max-tokens", 12, "--steps", 2, "--validate-every", 0)
    folder = Path(rlvr("export", "--to", to, "--json").json["output"])
    template = {"chat_template": (folder / "chat_template.jinja").read_text()}
    assert json.loads((folder / "tokenizer_config.json").read_text()) == settings | template
    assert (folder / "tokenizer.model").read_bytes() == b"SentencePiece"


def test_the_adapter_is_exported_with_its_card_and_prompt(rlvr, run):
    folder = Path(rlvr("export", "--to", "adapter", "--json").json["output"])
    assert (folder / WEIGHTS).read_bytes() == (run / "lora" / WEIGHTS).read_bytes()
    assert {"prompt.json", "chat_template.jinja", "adapter_config.json"} < {path.name for path in folder.iterdir()}
    assert "library_name: peft" in (folder / "README.md").read_text()
    rlvr("export", "--output", folder, "--overwrite").fails_with("not empty")


def test_a_missing_or_failing_converter_leaves_nothing(rlvr, run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    rlvr("export", "--to", "ollama").fails_with("needs ollama", "conda install")
    converter = tmp_path / "convert_hf_to_gguf.py"
    converter.write_text("raise SystemExit('unknown architecture')")
    converter.chmod(0o755)
    before = set(run.iterdir())
    rlvr("export", "--to", "gguf").fails_with("unknown architecture")
    assert set(run.iterdir()) == before


def test_a_gguf_file_of_the_users_is_never_replaced(rlvr, run):
    Path("mine.gguf").write_text("mine")
    rlvr("export", "--to", "gguf", "--output", "mine.gguf", "--overwrite").fails_with("exists")
