"""A base that is always right but too wordy for the budget must not show a lift in ability."""

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlvr.settings import presets
from tests import tiny


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    """The base needs 17 tokens, and with the adapter 4."""
    folder = tmp_path_factory.mktemp("wordy")
    model = tiny.save_guesser(
        folder / "model", lambda row, rng: f"abcdefghijklm<answer>{row['answer']}</answer>", steps=120
    )
    network = get_peft_model(AutoModelForCausalLM.from_pretrained(model), LoraConfig(target_modules="all-linear"))
    tiny.teach(
        network, AutoTokenizer.from_pretrained(model), lambda row, rng: f"<answer>{row['answer']}</answer>", lr=1e-2
    )
    network.save_pretrained(folder / "lora")
    return model, folder / "lora"


@pytest.fixture
def task(colours, monkeypatch):
    """The preset's own budget is 6 tokens."""
    monkeypatch.setattr(
        "rlvr.jobs.resolve.preset_layer", lambda *given: presets.preset_layer(*given) | {"max_tokens": 6}
    )
    return ["--data", colours, "--instruction", "", "--shots", 0, "--limit", 20]


def test_both_arms_get_more_room_before_the_verdict(arms, task, rlvr):
    result = rlvr("eval", "--model", arms[0], "--adapter", arms[1], *task, "--json").json
    assert result["decoding"]["max_tokens"] == 24
    assert result["base"]["pass_at_1"] == 1
    assert result["lift"] == 0
    assert rlvr("compare", *arms, *task, "--fail-under", 10).code == 3


def test_under_the_users_own_budget_the_verdict_opens_with_the_shorter_replies(arms, task, rlvr):
    printed = rlvr("eval", "--model", arms[0], "--adapter", arms[1], *task, "--max-tokens", 6).out
    assert "lift: +100.0" in printed
    assert "\nThe replies became shorter" in printed
    assert "the replies became shorter" in rlvr("compare", *arms, *task, "--max-tokens", 6).out.replace("\n", " ")
