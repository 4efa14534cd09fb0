"""`rlvr judge` with a local judge, on tiny real models."""

from pathlib import Path

import pytest

from rlvr.evaluation import judge as judges
from rlvr.files import read_rows
from rlvr.runs.folder import Run
from rlvr.settings.fields import ModelSettings
from tests import tiny

PAIRS = [
    {"input": "Name a colour.", "output_1": "red", "output_2": "a hat", "label": 1},
    {"input": "Name a thing.", "output_1": "green", "output_2": "cup", "label": 2},
]


@pytest.fixture
def pairs(tmp_path):
    return tiny.write_rows(tmp_path / "pairs.jsonl", PAIRS)


@pytest.fixture(scope="module")
def partisan(tmp_path_factory):
    """A judge that says A whatever it reads."""
    folder, tokenizer = tmp_path_factory.mktemp("partisan"), tiny.make_tokenizer()
    network = tiny.make_network(tokenizer, num_hidden_layers=1)
    network.model.embed_tokens.weight.data[:, 0] = 100
    network.lm_head.weight.data[tokenizer.convert_tokens_to_ids(" A"), 0] = 1
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_a_judge_that_goes_by_position_gives_only_ties(rlvr, pairs, partisan):
    result = rlvr("judge", "--data", pairs, "--judge", partisan, "--json").json
    assert (result["win_rate"], result["ties"], result["position"]["rate"]) == (0.5, 2, 1.0)
    assert (result["human"]["agreement"], result["same_family"]) == (0, None)
    assert Path(result["samples"]).parent.parent == Path("evals").resolve()
    shown = rlvr("judge", "--data", pairs, "--judge", partisan, "--limit", 1, "--model", partisan).out
    for words in ("the first 1 of 2 pairs", "goes by position", "family", "not ground truth"):
        assert words in shown


def test_a_judge_that_means_neither_option_gives_no_score(rlvr, pairs, random_model, monkeypatch):
    monkeypatch.setattr(judges, "LEAST_MASS", 0.2)  # chance is generous with so few tokens
    outcome = rlvr("judge", "--data", pairs, "--judge", random_model)
    assert outcome.code == 2
    assert "win rate: none" in outcome.out
    assert "unreadable verdicts: 4 of 4" in outcome.out


@pytest.mark.parametrize("lead", ["Verdict:", "Verdict: has a"])
def test_probabilities_equal_a_forward_pass_over_the_joined_text(random_model, monkeypatch, lead):
    """After the second lead, the option's space joins the token before it."""
    from transformers import AutoModelForCausalLM

    monkeypatch.setattr(judges, "LEAD", lead)
    judge = judges.LocalJudge(ModelSettings(model=str(random_model), dtype="float32"))
    [verdict] = judge.decide([("here", "Which?")])
    network = AutoModelForCausalLM.from_pretrained(random_model)
    for letter in "AB":
        text = f"<|user|>Which?{judges.ASK_LOCAL}<|end|><|assistant|>{lead} {letter}"
        ids = judge.model.tokenizer(text, return_tensors="pt").input_ids
        expected = network(ids).logits[0, -2].softmax(-1)[ids[0, -1]].item()
        assert verdict["probabilities"][letter] == pytest.approx(expected, rel=1e-3)


def test_base_and_tuned_answer_the_bare_prompts(decoded, rlvr, tmp_path, random_model, random_adapter, partisan):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    data = tiny.write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Say hello."}, {"prompt": "Why?"}])
    words = ["judge", "--data", data, "--judge", partisan, "--model", random_model, "--max-tokens", 8]
    rlvr(*words).fails_with("--adapter")
    words += ["--adapter", random_adapter, "--dtype", "float32"]
    result = rlvr(*words, "--json").json
    assert (result["n"], result["sides"], result["same_family"]) == (2, ["base", "tuned"], True)
    row = read_rows(Path(result["samples"]))[1]
    tokenizer, network = (kind.from_pretrained(random_model) for kind in (AutoTokenizer, AutoModelForCausalLM))
    prompt = tokenizer("<|user|>Why?<|end|><|assistant|>", return_tensors="pt")

    def greedy(model):
        ids = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, prompt.input_ids.shape[1] :]
        return tokenizer.decode(ids, skip_special_tokens=True).strip()

    assert row["first"] == greedy(network)
    assert row["second"] == greedy(PeftModel.from_pretrained(network, random_adapter)) != row["first"]
    assert "cut off at 8 tokens" in rlvr(*words).out
    assert decoded == [2, 2]


def test_results_go_into_the_default_run(rlvr, run, tmp_path, pairs, partisan):
    record = Run(run).read()
    record["settings"] |= {"shots": 2, "instruction": "Use tags. " * 300}
    Run(run).write(record)
    prompts = tiny.write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Why?"}])
    for data in (pairs, prompts):  # the run's instruction would overflow the context if it were used
        result = rlvr("judge", "--data", data, "--judge", partisan, "--max-tokens", 4, "--json").json
        assert Path(result["samples"]).parent.parent == Run(run).evals.resolve()


def test_mistakes_get_one_message(rlvr, tmp_path, pairs, partisan):
    long = tiny.write_rows(tmp_path / "long.jsonl", [PAIRS[0], PAIRS[1] | {"output_2": "x" * 3000}])
    prompts = tiny.write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Why?"}])
    rlvr("judge", "--data", long, "--judge", partisan).fails_with("long.jsonl", "2: the prompt", "2048")
    rlvr("judge", "--data", prompts, "--judge", partisan).fails_with("no run")
    rlvr("judge", "--data", pairs).fails_with("--judge")
    rlvr("judge", "--judge", partisan).fails_with("--data")
    rlvr("judge", "--data", pairs, "--judge", "./absent").fails_with("Give --judge a folder", "--judge-url")
    rlvr("judge", "--data", pairs, "--judge", partisan, "--adapter", "x").fails_with("already holds")
    rlvr("judge", "--data", pairs, "--judge", partisan, "--first-column", "x").fails_with("go together")
    assert not Path("evals").exists()
