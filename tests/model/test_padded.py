"""On the plain path, a reply, a score and a gradient are those of the row alone."""

import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM

from rlvr.model import Decoding, Query, Request, open_model
from rlvr.model.transformers import padded
from rlvr.model.transformers.engine import TransformersEngine, load_network, log_probabilities
from rlvr.notices import UserError
from rlvr.settings.fields import ModelSettings
from tests import families, tiny

SWITCH = 24
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 16, "long_factor": [8.0] * 16}
MAMBA = {"chunk_size": 16, "n_groups": 1}
ARCHITECTURES = {
    "longrope": {"kind": "phi3", "rope_parameters": LONGROPE, "original_max_position_embeddings": SWITCH},
    "dynamic": {
        "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0},
        "max_position_embeddings": SWITCH + 16,
    },
    "rwkv": {"kind": "rwkv", "rescale_every": 1},
    "mamba": {"kind": "mamba"},
    "mamba2": {"kind": "mamba2", "num_heads": 8, "state_size": 8, **MAMBA},
    "falcon_h1": {
        "kind": "falcon_h1",
        "mamba_d_ssm": 64,
        "mamba_n_heads": 8,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "nemotron_h": {
        "kind": "nemotron_h",
        "layers_block_type": ["linear_attention", "full_attention"],
        **{"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 8, **MAMBA},
    },
    "qwen3_5_text": {"kind": "qwen3_5_text", **families.DELTA_NET},
    "qwen3_5_moe_text": {"kind": "qwen3_5_moe_text", "num_experts": 4, **families.DELTA_NET, **families.EXPERTS},
    "lfm2": {"kind": "lfm2", "layer_types": ["conv", "full_attention"]},
    "gemma2": {"kind": "gemma2", "attn_logit_softcapping": 0.5},
    "mpt": {"kind": "mpt"},
}


def opened(folder):
    return open_model(ModelSettings(model=str(folder)))


def rows(*lengths):
    rng = random.Random(0)
    return [tuple(rng.randrange(20, 250) for _ in range(length)) for length in lengths]


def alone(network, ids):
    return network(input_ids=torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)


def test_every_recurrent_architecture_that_is_padded_is_tested():
    assert set(padded.MASKS_ITS_STATE) <= set(ARCHITECTURES)


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_each_token_is_drawn_and_scored_as_in_a_forward_pass_of_its_row_alone(name, tmp_path):
    """The prompts lie below the switch, across it and above it. The longest has little budget left."""
    engine = TransformersEngine(opened(tiny.save_model(tmp_path, **ARCHITECTURES[name])))
    reference = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    prompts = rows(3, 9, 9, SWITCH - 2, SWITCH - 2, SWITCH + 15)
    requests = [Request(prompt, seed=seed, spent=4 * (len(prompt) > SWITCH)) for seed, prompt in enumerate(prompts)]
    samples = dict(engine.generate(requests, Decoding(5, (), temperature=1.0)))
    queries = [Query(prompt, samples[index].ids) for index, prompt in enumerate(prompts)]
    for index, scores in engine.score(queries):
        prompt, ids = prompts[index], samples[index].ids
        drawn = [alone(reference, prompt + ids[:at])[-1, token].item() for at, token in enumerate(ids)]
        assert samples[index].logprobs == pytest.approx(drawn, abs=5e-4)
        whole = alone(reference, prompt + ids[:-1])[len(prompt) - 1 :]
        assert scores == pytest.approx(whole[range(len(ids)), ids].tolist(), abs=5e-4)


def test_a_long_row_leaves_the_gradient_of_a_short_one_alone_under_longrope(tmp_path):
    network = load_network(opened(tiny.save_model(tmp_path, **ARCHITECTURES["longrope"])))
    weight = network.model.layers[0].self_attn.qkv_proj.weight.requires_grad_()
    short, long = (Query(ids[:-4], ids[-4:]) for ids in rows(12, 2 * SWITCH))
    single, beside = (
        torch.autograd.grad(log_probabilities(network, batch, network.config, "cpu")[0][:4].sum(), weight)[0]
        for batch in ([short], [short, long])
    )
    assert (single - beside).norm() < 1e-4 * single.norm()


def test_scoring_computes_logits_only_where_a_continuation_is_predicted(tmp_path):
    network, computed = load_network(opened(tiny.save_model(tmp_path, kind="gemma2"))), []
    network.lm_head.register_forward_hook(lambda _, __, logits: computed.append(logits[..., 0].numel()))
    options = [Query(context, (token,)) for context in rows(30, 50, 70) for token in range(20, 24)]
    log_probabilities(network, options, network.config, "cpu")
    assert sum(computed) == 3


@pytest.mark.parametrize(
    "changes", [{"kind": "gpt2"}, {"attention_dropout": 0.5}, {"kind": "opt", "layerdrop": 0.5, "ffn_dim": 64}]
)
def test_a_network_in_training_mode_has_no_dropout(changes, tmp_path):
    network = load_network(opened(tiny.save_model(tmp_path, **changes)), fast=False)
    (ids,) = rows(20)
    assert torch.allclose(alone(network.train(), ids), alone(network.eval(), ids), atol=1e-5)


def test_mpts_context_is_its_max_seq_len(tmp_path):
    config = json.loads((tiny.save_model(tmp_path, kind="mpt", max_seq_len=64) / "config.json").read_text())
    del config["max_position_embeddings"]  # which the real checkpoints lack
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="context of 64"):
        opened(tmp_path).check_fits(60, 10, "The prompt")
