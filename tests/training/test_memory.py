"""The arithmetic behind the memory estimate, against real modules."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from rlvr.training.memory import PRESET_SHAPES, shape_of


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3_text", "mistral"])
def test_the_counted_weights_are_those_of_the_real_modules(kind):
    config = AutoConfig.for_model(kind, num_hidden_layers=2)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config)
        matrices = sum(weight.numel() for weight in network.parameters() if weight.ndim == 2)
        adapted = get_peft_model(network, LoraConfig(r=8, target_modules="all-linear"))
    shape = shape_of(config.to_dict())
    assert shape.linear_weights + shape.embedding_weights == matrices
    assert shape.adapter_weights(8) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize(("name", "billions"), [("Qwen/Qwen2.5-1.5B", 1.54), ("Qwen/Qwen2.5-3B", 3.09)])
def test_the_presets_shapes_give_their_published_sizes(name, billions):
    shape = PRESET_SHAPES[name]
    assert round((shape.linear_weights + shape.embedding_weights) / 1e9, 2) == billions


@pytest.mark.parametrize("kind", ["mixtral", "gpt2"])
def test_a_model_of_another_build_gets_no_estimate(kind):
    assert shape_of(AutoConfig.for_model(kind).to_dict()) is None
