"""Every control can fail and can hold, with the real trainers."""

import re
import shutil
from itertools import cycle
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model, load_peft_weights
from transformers import AutoModelForCausalLM

import rlvr as library
from rlvr.commands.audit import list_checks
from rlvr.commands.audit.controls import CONTROLS
from rlvr.files import read_json, read_rows
from rlvr.model import _held as held_engines
from rlvr.runs.folder import Run
from rlvr.training import checkpoints
from rlvr.training.backends.transformers import load_policy
from rlvr.training.stages import supervised
from rlvr.types import Problem, Rollout
from tests import tiny

STEPS = 8
KINDS = {control.name: control.kind for control in CONTROLS}
LAYOUT = tiny.tagged(0)
PROMPT = {"instruction": LAYOUT, "shots": 0, "max_tokens": 9}
RECIPE = {**PROMPT, "steps": STEPS, "generations": 4, "lr": 1e-3, "rank": 8, "temperature": 1, "validate_every": 0}


def asked(row, rng):
    return f"<|system|>{LAYOUT}<|end|><|user|>{row['question']}"


@pytest.fixture(scope="module")
def staller(workshop):
    """Its likeliest opening, by a little, leads nowhere. Each of the others leads to the answer 1."""
    replies = cycle(5 * ["?" * 9] + 3 * [f"{opening}</reasoning><answer>1</answer>" for opening in "abcdefghi"])
    return tiny.save_guesser(workshop / "staller", lambda row, rng: "<reasoning>" + next(replies), ask=asked)


@pytest.fixture(scope="module")
def unstalled(workshop, staller, colours):
    """A real run whose whole lift is that the model no longer stalls."""
    library.train(model=staller, data=colours, run=workshop / "unstalled", **RECIPE)
    return Run(workshop / "unstalled")


def audit(run, **options):
    """Without the other checks, which would take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "rlvr.commands.audit.list_checks", lambda job: [c for c in list_checks(job) if c.name in ("noise", *KINDS)]
        )
        return {each["name"]: each for each in library.audit(run=run.path, **options)["checks"]}


@pytest.fixture(scope="module")
def explained(unstalled):
    return audit(unstalled, controls=True)


@pytest.fixture(scope="module")
def unexplained(workshop, staller, unstalled, explained):
    """The same controls, against an adapter that knows the colours, which no sample of the base shows."""
    config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules="all-linear")
    network = get_peft_model(AutoModelForCausalLM.from_pretrained(staller), config)
    reply = "<reasoning>a</reasoning><answer>{answer}</answer>".format_map
    tiny.teach(network, tiny.make_tokenizer(), lambda row, rng: reply(row), lr=5e-3, ask=asked)
    network.save_pretrained(workshop / "knower")
    return audit(unstalled, controls=True, adapter=workshop / "knower")


@pytest.mark.parametrize("name", [name for name in KINDS if name != "random_reward"])
def test_a_control_fails_where_any_push_gives_the_lift(name, explained):
    assert explained["noise"]["status"] == "holds"
    assert explained[name]["status"] == "fails", explained[name]


def test_coin_flips_fail_there_too_when_their_walk_goes_the_right_way(explained, staller, colours, tmp_path):
    """Which it does under about every other seed."""

    def statuses():
        yield explained["random_reward"]["status"]
        for seed in range(1, 10):
            library.train(model=staller, data=colours, run=tmp_path / str(seed), seed=seed, **RECIPE)
            yield audit(Run(tmp_path / str(seed)), only_control="random")["random_reward"]["status"]

    assert "fails" in statuses()


@pytest.mark.parametrize("name", KINDS)
def test_a_control_holds_where_the_lift_is_knowledge_that_the_base_lacks(name, unexplained, unstalled):
    assert (unstalled.controls / KINDS[name] / "lora").is_dir()
    assert unexplained[name]["status"] == "holds", unexplained[name]


def test_a_failed_supervised_control_says_that_only_rl_was_needless(explained, unstalled):
    assert "does not make the lift false" in explained["supervised"]["sentence"]
    sampled = re.search(r"of (\d+) samples were right", explained["supervised"]["figure"])[1]
    assert int(sampled) == unstalled.history()[-1]["rollouts"]


def test_the_wrong_labels_are_rewarded_and_right_answers_are_not(explained, unstalled):
    control = Run(unstalled.controls / "wrong")
    assert set(read_json(control.path / "labels.json").values()) == {"1"}
    assert {step["correct"] for step in control.history()} == {0}
    assert min(step["reward"] for step in control.history()) > 0


def test_a_repeat_trains_and_decodes_nothing(explained, unstalled, decoded, capfd):
    capfd.readouterr()
    assert audit(unstalled, controls=True) == explained
    assert decoded == []
    assert "Training the control" not in capfd.readouterr().err


def test_controls_follow_a_run_that_goes_on(explained, unstalled, staller, colours, tmp_path):
    run = Run(Path(shutil.copytree(unstalled.path, tmp_path / "longer")))
    library.train(model=staller, data=colours, run=run.path, **RECIPE | {"steps": STEPS + 1})
    found = audit(run, only_control=["majority", "supervised"], limit=4)
    assert found["majority_reward"]["status"] != "not run", found["majority_reward"]
    assert read_rows(run.controls / "majority/metrics.jsonl")[-1]["step"] == STEPS + 1
    assert checkpoints.steps(Run(run.controls / "supervised"))[0] == STEPS + 1


def test_no_engine_holds_weights_while_a_control_trains(staller, colours, tmp_path, monkeypatch):
    """With a start adapter, which the samples come from and the supervised control goes on from."""
    start = tiny.save_adapter(tmp_path / "start", staller, strength=0.01, target_modules=["v_proj"])
    recipe = RECIPE | {"steps": 1, "rank": None, "lr": 1e-4, "adapter": start}
    run = Run(Path(library.train(model=staller, data=colours, run=tmp_path / "run", **recipe)["run"]))
    loaded = []

    def watched(plan):
        loaded.append(["_base" in vars(engine) for engine in held_engines.values()])
        return load_policy(plan)

    monkeypatch.setattr("rlvr.training.backends.transformers.load_policy", watched)
    audit(run, only_control=["majority", "supervised", "random"], limit=4)
    assert loaded == [[False]] * 3
    first, taught = (load_peft_weights(str(path)) for path in (start, run.controls / "supervised/lora"))
    assert taught.keys() == first.keys()
    assert 0 < max((taught[key] - first[key]).abs().max() for key in first) < 2e-4


EXAMPLES = [
    supervised.example_of(Rollout(Problem("?"), "", prompt_ids=prompt, completion_ids=completion, mask=mask))
    for prompt, completion, mask in [
        ((1, 20, 21), (30, 31, 3), ()),
        ((1, 20, 21), (30, 0, 33, 34, 3), (True, True, False, False, True)),  # 0 is also the pad
        ((1, 22), (35,), ()),
    ]
]


@pytest.mark.parametrize("micro_batch", [1, 3])
def test_the_supervised_gradient_is_of_the_models_own_tokens(micro_batch, plan_for, tmp_path):
    plan = plan_for(lr=1, micro_batch=micro_batch, trl={"optim": "sgd", "max_grad_norm": 0.0})
    supervised.train_sft(plan, EXAMPLES, Run(tmp_path))
    network = load_policy(plan).network
    network.set_attn_implementation("eager")
    for ids, own in ([1, 20, 21, 30, 31, 3], [3, 4, 5]), ([1, 20, 21, 30, 0, 33, 34, 3], [3, 4, 7]), ([1, 22, 35], [2]):
        logprobs = network(torch.tensor([ids])).logits[0].log_softmax(-1)
        (-sum(logprobs[at - 1, ids[at]] for at in own) / 7).backward()
    taught = load_peft_weights(str(tmp_path / "lora"))
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            expected = weight - weight.grad
            torch.testing.assert_close(taught[name.replace(".default", "")], expected, atol=1e-5, rtol=1e-3)


def test_supervised_training_resumes_to_the_same_adapter(plan_for, tmp_path, capfd):
    plan, run = plan_for(steps=4, save_every=2), Run(tmp_path)
    supervised.train_sft(plan, EXAMPLES, run)
    whole = (run.lora / "adapter_model.safetensors").read_bytes()
    shutil.rmtree(run.lora)
    (checkpoints.folder(run, 4) / "optimizer.pt").write_bytes(b"")
    assert not supervised.sft_is_done(plan, EXAMPLES, run)
    supervised.train_sft(plan, EXAMPLES, run)
    assert "Resuming from step 2" in capfd.readouterr().err
    assert (run.lora / "adapter_model.safetensors").read_bytes() == whole
    assert not supervised.sft_is_done(plan, EXAMPLES[:2], run)


def test_a_base_that_never_answers_gives_no_labels_and_nothing_to_imitate(random_model, tmp_path):
    flips = {"steps": 1, "control": "random", "verifier": "choice", "max_tokens": 1}
    rows = [row | {"answer": "D"} for row in tiny.colour_problems()[:30]]
    library.train(
        model=random_model, data=tiny.write_rows(tmp_path / "d.jsonl", rows), run=tmp_path / "run", **RECIPE | flips
    )
    found = audit(Run(tmp_path / "run"), only_control=["wrong", "supervised"], limit=2)
    assert found["wrong_reward"]["status"] == "not run"
    assert "no label to reward" in found["wrong_reward"]["sentence"]
    assert "0 of 64 samples were right" in found["supervised"]["figure"]
    assert found["majority_reward"]["sentence"].startswith("--only-control majority")


def test_the_supervised_control_trains_alike_in_a_subprocess(explained, unstalled, tmp_path, monkeypatch):
    """That is where it trains on a GPU."""
    run = Run(Path(shutil.copytree(unstalled.path, tmp_path / "copy")))
    shutil.rmtree(run.controls)
    monkeypatch.setattr("rlvr.jobs.plans.can_share_process", lambda job, backend: False)
    assert audit(run, only_control="supervised")["supervised"] == explained["supervised"]
