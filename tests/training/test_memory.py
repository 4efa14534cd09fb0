"""The size of the weights, counted on the skeleton, against that of the loaded model."""

from dataclasses import replace

import pytest

from rlvr.model import open_model
from rlvr.model.transformers.engine import load_network
from rlvr.settings.fields import ModelSettings
from rlvr.training.plan import weight_bytes
from tests import tiny


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_counted_bytes_are_those_of_the_loaded_weights(dtype, tied, tmp_path):
    model = open_model(ModelSettings(model=str(tiny.save_model(tmp_path, tie_word_embeddings=tied)), dtype=dtype))
    assert weight_bytes(model) == sum(weight.nbytes for weight in load_network(model).parameters())


def test_4_bits_shrink_all_but_the_embeddings(random_model):
    model = open_model(ModelSettings(model=str(random_model), dtype="bfloat16"))
    assert weight_bytes(model) / 4 < weight_bytes(replace(model, load_in_4bit=True)) < weight_bytes(model)
