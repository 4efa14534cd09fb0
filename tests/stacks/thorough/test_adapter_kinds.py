"""Adapters that do more than add to linear layers."""

import pytest

from rlvr.model import open_adapter
from rlvr.model.merge import merge
from rlvr.model.transformers.engine import TransformersEngine
from rlvr.model.vllm import VllmEngine
from rlvr.notices import UserError
from tests import tiny
from tests.model.test_adapters import IDS, TOKENS, by_hand, edit, opened, scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:`lora_bias")

BOTH_ENDS = ["embed_tokens", "lm_head"]


@pytest.fixture(scope="module")
def models(workshop, random_model):
    roomy = tiny.save_model(workshop / "roomy", vocab_size=TOKENS + 9, tie_word_embeddings=True)
    return {"plain": random_model, "tied": roomy}


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        ("plain", {"lora_bias": True}, "lora_bias"),
        ("plain", {"vocabulary": TOKENS + 3}, "resized embeddings"),
        ("plain", {"vocabulary": TOKENS + 3, "modules_to_save": BOTH_ENDS}, "resized embeddings"),
        ("plain", {"vocabulary": TOKENS + 3, "target_modules": ["v_proj", *BOTH_ENDS]}, "resized embeddings"),
        ("tied", {"vocabulary": TOKENS}, "resized embeddings"),
        ("plain", {"target_modules": ["v_proj", "lm_head"]}, "own copy of lm_head"),
        ("plain", {"init_lora_weights": "pissa", "target_modules": ["v_proj"]}, "pissa"),
    ],
)
def test_transformers_serves_it_as_peft_does_and_vllm_names_the_cause(base, options, cause, models, tmp_path):
    model = opened(models[base])
    adapter, engine = (
        open_adapter(tiny.save_adapter(tmp_path, model.folder, **options), model),
        TransformersEngine(model),
    )
    assert scores(engine, adapter) == by_hand(model.folder, tmp_path, options.get("vocabulary"))
    assert scores(engine) == by_hand(model.folder)
    with pytest.raises(UserError, match=f"{cause}.*--backend transformers"):
        scores(VllmEngine(model), adapter)


@pytest.mark.parametrize(
    ("options", "dropped", "said"),
    [
        ({"vocabulary": TOKENS - 5}, "nothing", f"too few for the {TOKENS} tokens"),
        ({"vocabulary": TOKENS + 3}, "lm_head", "does not hold the resized lm_head"),
        ({"vocabulary": TOKENS + 3, "target_modules": BOTH_ENDS}, "base_layer", "fits no layer"),
        ({}, "1.mlp.up_proj.lora_A", "lacks .*up_proj.lora_A"),
    ],
)
def test_an_adapter_that_lacks_a_part_is_refused_by_its_cause(options, dropped, said, random_model, tmp_path):
    tiny.save_adapter(tmp_path, random_model, **options)
    edit(tmp_path, lambda tensors: {key: value for key, value in tensors.items() if dropped not in key})
    with pytest.raises(UserError, match=said):
        open_adapter(tmp_path, opened(random_model))


@pytest.mark.parametrize("options", [{"target_modules": ["lm_head"]}, {"modules_to_save": ["lm_head"]}])
def test_a_change_to_a_tied_output_layer_is_not_merged_into_the_embeddings(options, models, tmp_path):
    model = opened(models["tied"])
    folder = tiny.save_adapter(tmp_path / "lora", model.folder, **options)
    edit(folder, lambda tensors: {key: value * 1.5 for key, value in tensors.items()})
    merge(model, open_adapter(folder, model), IDS, tmp_path / "merged", "float32")
    assert by_hand(tmp_path / "merged").expected == by_hand(model.folder, folder)
