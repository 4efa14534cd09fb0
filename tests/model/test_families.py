"""What differs between families: the class, the adapted layers, the end of a turn and the precision."""

import json

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from rlvr import hardware
from rlvr.model import Query, evaluation_backend, open_adapter, open_model
from rlvr.model.lora_targets import describe_targets, lora_targets
from rlvr.model.merge import merge
from rlvr.model.transformers.engine import TransformersEngine
from rlvr.model.vllm import VllmEngine
from rlvr.notices import UserError
from rlvr.prompt import is_chat_model
from rlvr.runs.folder import Run
from rlvr.settings.fields import ModelSettings
from rlvr.training import round_trip
from tests import families, tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = tuple(range(30, 60))


def opened(folder, **settings):
    return open_model(ModelSettings(model=str(folder), **settings))


@pytest.mark.parametrize(("name", "fast"), [("gemma3", True), ("glm4.5", False)])
def test_a_vision_language_model_and_one_with_experts_train_evaluate_and_export(name, fast, tmp_path, capfd):
    """tests/stacks/thorough has every family."""
    families.check_family(tmp_path, name)
    said = capfd.readouterr().err
    assert said.count("LoRA adapts q_proj") == 1
    assert ("plain path" not in said) == fast


@pytest.mark.parametrize(("name", "frozen"), [("qwen3-moe", "experts"), ("gpt-oss", "experts"), ("gemma4", "vision")])
def test_only_the_chosen_layers_of_the_text_decoder_are_adapted_and_the_rest_is_named(name, frozen, tmp_path):
    model = opened(families.save_family(tmp_path, name))
    targets = lora_targets(model, range(1, 2))
    assert [target for target in targets if ".layers.1." not in target or frozen in target] == []
    adapted, _, rest = describe_targets(model, targets).partition("Frozen")
    assert "in 1 of 2 layers" in adapted
    assert frozen in rest


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("qwen3.5", "Qwen3_5ForCausalLM"),
        ("qwen3.5", "Qwen3_5ForConditionalGeneration"),
        ("gemma3", "Gemma3ForConditionalGeneration"),
        ("qwen3-moe", "Qwen3MoeForCausalLM"),
    ],
)
def test_an_all_linear_adapter_from_trl_or_an_earlier_release_is_served_and_merged(name, kind, tmp_path):
    """It may have the text model's key names, zero LoRA on the vision tower, or LoRA on the stacked experts."""
    base = families.save_family(tmp_path / "model", name)
    config = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules="all-linear")
    network = get_peft_model(getattr(transformers, kind).from_pretrained(base), config).eval()
    for key, weight in network.named_parameters():
        if "lora_B" in key and "vis" not in key:
            weight.data.normal_(std=0.05)
    network.save_pretrained(tmp_path / "lora")
    with torch.no_grad():
        expected = network(input_ids=torch.tensor([IDS])).logits[0].log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]
    model = opened(base)
    adapter = open_adapter(tmp_path / "lora", model)
    served = dict(TransformersEngine(model).score([Query(IDS[:1], IDS[1:])], adapter))[0]
    assert served == pytest.approx(expected.tolist(), abs=5e-4)
    assert ("target_parameters" in adapter.not_in_vllm) == (name == "qwen3-moe")
    merge(model, adapter, IDS, tmp_path / "merged", "float32")
    assert torch.allclose(families.logprobs_in_plain_peft(tmp_path / "merged", None, IDS), expected, atol=1e-3)


def test_an_adapter_that_would_load_differently_is_refused_before_step_1(tmp_path, monkeypatch):
    """With the experts' names among the saved targets, PEFT adds LoRA to the experts as it loads."""
    from rlvr.training.backends import transformers as on_transformers

    def shortened(network, plan):
        network = with_adapter(network, plan)
        network.peft_config["default"].target_modules = {name.rpartition(".")[2] for name in plan.targets}
        return network

    with_adapter = on_transformers.with_adapter
    monkeypatch.setattr(on_transformers, "with_adapter", shortened)
    with pytest.raises(UserError, match=r"training does not start.*differently at .*experts"):
        families.train(tmp_path, families.save_family(tmp_path / "model", "glm4.5"), "transformers")
    assert not Run(tmp_path / "run").exists


def test_the_round_trip_leaves_the_weights_and_the_random_state_as_they_were(plan_for):
    from rlvr.training.backends.transformers import load_policy

    plan = plan_for()
    policy = load_policy(plan)
    weights, state = [weight.clone() for weight in policy.network.parameters()], torch.get_rng_state()
    with round_trip.check_policy(policy, plan, "vllm").sampler():
        assert all(map(torch.equal, weights, policy.network.parameters()))
        assert torch.equal(state, torch.get_rng_state())


def test_a_checkpoint_with_other_layers_is_not_resumed(plan_for, guesser, tmp_path):
    with pytest.raises(UserError, match=r"cannot be resumed.*--adapter"):
        round_trip.check_resumable(plan_for(), tiny.save_adapter(tmp_path, guesser, target_modules=["q_proj"]))


def test_glm_is_a_chat_model_only_if_it_stops_at_the_users_turn(tmp_path):
    folder = families.save_family(tmp_path, "glm4.5")
    assert is_chat_model(opened(folder))
    (folder / "generation_config.json").write_text("{}")
    assert is_chat_model(opened(folder))  # config.json has the same list
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": opened(folder).tokenizer.eos_token_id}))
    assert not is_chat_model(opened(folder))


def test_a_model_that_writes_no_text_is_refused(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="is a t5 model"):
        opened(tmp_path).skeleton()


@pytest.mark.parametrize(
    ("kind", "capability", "dtype", "backend"),
    [
        ("gemma2", 7.5, "float32", "transformers"),
        ("gemma2", 8.0, "bfloat16", "vllm"),
        ("llama", 7.5, "float16", "vllm"),
    ],
)
def test_a_model_that_overflows_float16_takes_float32_and_a_back_end_that_runs_it(
    kind, capability, dtype, backend, tmp_path, monkeypatch
):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    monkeypatch.setattr(hardware, "gpus", lambda: (hardware.Gpu("A card", 15, capability, "580"),))
    monkeypatch.setattr(hardware, "find_spec", lambda name: name)
    assert opened(tmp_path).dtype == dtype
    assert evaluation_backend(ModelSettings(model=str(tmp_path))) == backend


def test_vllm_on_a_gpu_refuses_lora_in_float32(random_model, random_adapter, monkeypatch):
    model = opened(random_model)
    adapter = open_adapter(random_adapter, model)
    monkeypatch.setattr(hardware, "gpus", lambda: (hardware.Gpu("A card", 15, 7.5, "580"),))
    with pytest.raises(UserError, match=r"only 16 bits\. Pass --backend transformers"):
        VllmEngine(model).started(8, adapter)
