"""An engine serves the bytes that were hashed, and unusual adapters as plain PEFT does."""

import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from rlvr.files import read_json, write_json
from rlvr.model import Decoding, Query, Request, adapters, open_adapter, open_model
from rlvr.model.adapters import CONFIG, WEIGHTS, adapter_digest
from rlvr.model.merge import merge
from rlvr.model.transformers.engine import TransformersEngine
from rlvr.model.vllm import VllmEngine
from rlvr.notices import UserError
from rlvr.settings.fields import ModelSettings
from rlvr.training.start import open_start
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:`lora_bias")

IDS = tuple(range(20, 40))
TOKENS = len(tiny.make_tokenizer())


def opened(folder):
    return open_model(ModelSettings(model=str(folder)))


def scores(engine, adapter=None):
    return dict(engine.score([Query(IDS[:1], IDS[1:])], adapter))[0]


@torch.no_grad()
def by_hand(model, adapter=None, vocabulary=None):
    network = AutoModelForCausalLM.from_pretrained(model)
    if vocabulary:
        network.resize_token_embeddings(vocabulary)
    network = PeftModel.from_pretrained(network, adapter) if adapter else network
    steps = network(input_ids=torch.tensor([IDS])).logits[0].log_softmax(-1)
    return pytest.approx(steps[range(len(IDS) - 1), IDS[1:]].tolist(), abs=2e-4)


def edit(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


def test_the_engine_and_the_merge_load_the_adapter_that_was_hashed(random_model, random_adapter, tmp_path):
    model, folder = opened(random_model), shutil.copytree(random_adapter, tmp_path / "lora")
    adapter, expected = open_adapter(folder, model), by_hand(random_model, random_adapter)
    tiny.save_adapter(folder, random_model, seed=1, lora_alpha=64)
    assert scores(TransformersEngine(model), adapter) == expected
    shutil.rmtree(folder)
    merge(model, adapter, IDS, tmp_path / "merged", "float32")
    assert by_hand(tmp_path / "merged").expected == expected


def test_a_config_is_never_paired_with_the_next_adapters_weights(random_model, random_adapter, tmp_path, monkeypatch):
    folder, read = shutil.copytree(random_adapter, tmp_path / "lora"), adapters.read_config
    waiting = [tiny.save_adapter(tmp_path / "next", random_model, seed=1, lora_alpha=64)]
    newer = adapter_digest(waiting[0])

    def read_then_publish(path):
        config = read(path)
        if waiting:
            folder.rename(tmp_path / "old")
            waiting.pop().rename(folder)
        return config

    monkeypatch.setattr(adapters, "read_config", read_then_publish)
    assert open_adapter(folder, opened(random_model)).digest == newer


def test_a_model_folder_that_changes_is_refused_or_no_longer_read(random_model, random_adapter, tmp_path, monkeypatch):
    folder, other = shutil.copytree(random_model, tmp_path / "model"), tiny.save_model(tmp_path / "other", seed=1)
    weights, model = folder / "model.safetensors", opened(folder)
    adapter, expected, original = open_adapter(random_adapter, model), by_hand(folder), weights.read_bytes()
    weights.touch()
    loaded = TransformersEngine(model)
    assert scores(loaded) == expected

    shutil.copyfile(other / weights.name, weights)
    assert scores(loaded) == expected
    with pytest.raises(UserError, match="changed while the model was in use"):
        scores(TransformersEngine(model))
    with pytest.raises(UserError, match="changed while the model was in use"):
        merge(model, adapter, IDS, tmp_path / "merged", "float32")

    weights.write_bytes(original)
    load = AutoModelForCausalLM.from_pretrained

    def overwritten_meanwhile(*arguments, **options):
        weights.write_bytes(original[:99])
        return load(*arguments, **options)

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", overwritten_meanwhile)
    with pytest.raises(UserError, match="changed while the model was in use"):
        scores(TransformersEngine(model))


def test_an_adapter_whose_whole_effect_is_its_bias_is_not_dead_and_cannot_be_merged(random_model, tmp_path):
    model = opened(random_model)
    tiny.save_adapter(tmp_path, random_model, lora_bias=True)
    edit(tmp_path, lambda tensors: {key: value * key.endswith("bias") for key, value in tensors.items()})
    adapter = open_adapter(tmp_path, model)
    assert scores(TransformersEngine(model), adapter) == by_hand(random_model, tmp_path)
    with pytest.raises(UserError, match="the base layer has no bias"):
        merge(model, adapter, IDS, tmp_path / "merged", "float32")
    write_json(tmp_path / CONFIG, read_json(tmp_path / CONFIG) | {"lora_bias": False})
    with pytest.raises(UserError, match="has no lora_bias"):
        open_adapter(tmp_path, model)


def test_a_resized_adapter_merges_but_may_not_write_added_tokens_or_be_trained(random_model, tmp_path):
    model, head = opened(random_model), "base_model.model.lm_head.weight"
    folder = tiny.save_adapter(tmp_path / "lora", random_model, vocabulary=TOKENS + 2)
    assert scores(TransformersEngine(model), open_adapter(folder, model)) == by_hand(random_model, folder, TOKENS + 2)
    edit(folder, lambda old: old | {head: torch.cat([old[head][:-2], 99 * old[head][:1], -99 * old[head][:1]])})
    adapter = open_adapter(folder, model)
    with pytest.raises(UserError, match=r"resized embeddings\. Pass --backend transformers"):
        scores(VllmEngine(model), adapter)
    assert merge(model, adapter, IDS, tmp_path / "merged", "float32")[0] < 1e-4
    with pytest.raises(UserError, match=r"writes the added token.*resized model"):
        list(TransformersEngine(model).generate([Request(IDS, adapter)], Decoding(8, ())))
    with pytest.raises(UserError, match="which has resized embeddings"):
        open_start(folder, model, "transformers")
