"""Training from an adapter: it is the policy at step 0, the KL reference, and the base arm of every measure."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from rlvr import scripting
from rlvr.cli import main
from rlvr.evaluation.arms import Probed
from rlvr.files import read_json, read_rows, write_json
from rlvr.jobs.options import TrainOptions
from rlvr.jobs.plans import prepare
from rlvr.jobs.resolve import resolve
from rlvr.model import open_adapter
from rlvr.model.adapters import CONFIG, WEIGHTS, adapter_digest
from rlvr.model.transformers.engine import TransformersEngine
from rlvr.notices import UserError
from rlvr.runs.folder import Run
from rlvr.training.backends import transformers
from rlvr.training.sampler_check import StaleWeightCheck
from tests import tiny

RUN = Run(Path("grpo-reasoner"))
PROMPT = ["--instruction", "", "--shots", 0, "--max-tokens", 12]
FEW = ["--limit", 6, "--json"]


@pytest.fixture(scope="module")
def sft(workshop, guesser):
    options = {"lora_alpha": 12, "lora_dropout": 0.3, "target_modules": ["q_proj", "v_proj", "down_proj"]}
    return tiny.save_adapter(workshop / "sft", guesser, strength=1, **options)


@pytest.fixture(scope="module")
def command(colours):
    """With no model. Coin flips always give a gradient."""
    small = ["--prompts-per-step", 2, "--generations", 4, "--validate-every", 0, "--validation-size", 4]
    return ["train", "--data", colours, *PROMPT, *small, "--control", "random", "--lr", 5e-3, "--beta", 0.5]


@pytest.fixture(scope="module")
def continued(workshop, command, sft):
    """A run of two steps, whose original start has gone."""
    original = shutil.copytree(sft, workshop / "gone")
    main([str(word) for word in (*command, "--adapter", original, "--steps", 2, "--run", workshop / "continued")])
    shutil.rmtree(original)
    return Run(workshop / "continued")


@pytest.fixture
def run(continued, tmp_path):
    return Run(shutil.copytree(continued.path, tmp_path / RUN.path))


@pytest.fixture
def plan_from(colours):
    def build(adapter, backend="transformers"):
        job = resolve(TrainOptions(adapter=adapter, data=str(colours), instruction="", shots=0))
        return prepare(job.settings, job.options, backend)

    return build


def arm(result, name):
    return [row[name] for row in read_rows(Path(result["samples"]))]


def weights(run):
    return (run.lora / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"lora_dropout": 0.3, "use_rslora": True, "layers_to_transform": [1], "target_modules": ["v_proj"]},
        {"use_dora": True, "modules_to_save": ["lm_head"], "rank_pattern": {"q_proj": 2}, "task_type": None},
        {"strength": 0},
    ],
)
def test_the_policy_at_step_0_is_the_start(options, plan_from, guesser, tmp_path):
    folder, ids = tiny.save_adapter(tmp_path, guesser, **options), torch.arange(10, 30)[None]
    expected = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(guesser), folder)(input_ids=ids).logits
    policy = transformers.with_adapter(AutoModelForCausalLM.from_pretrained(guesser), plan_from(folder)).train()
    assert torch.equal(policy(input_ids=ids).logits, expected)


def test_the_run_records_the_adapters_model_rank_alpha_and_digest(continued, guesser, sft):
    record = continued.read()
    assert [record["settings"][name] for name in ("model", "rank", "alpha")] == [str(guesser), 4, 12]
    assert record["start_adapter"] == adapter_digest(sft) == adapter_digest(continued.start)


def test_the_kl_reference_is_the_start(rlvr, command, continued, sft):
    """The penalty has no gradient where policy and reference agree."""
    assert rlvr(*command[:-2], "--adapter", sft, "--steps", 2).code == 0
    free, held = ([row["grad_norm"] for row in each.history()] for each in (RUN, continued))
    assert held[0] == pytest.approx(free[0], rel=1e-4)
    assert held[1] != pytest.approx(free[1], rel=1e-3)


def test_resuming_without_the_original_gives_the_same_bytes(rlvr, command, continued, sft):
    shutil.copytree(sft, "sft")
    assert rlvr(*command, "--adapter", "sft", "--steps", 1).code == 0
    shutil.rmtree("sft")
    assert "Resuming from step 1" in rlvr(*command, "--adapter", "sft", "--steps", 2).err
    assert weights(RUN) == weights(continued)


def test_resuming_with_another_start_is_refused(rlvr, command, run, guesser):
    other = tiny.save_adapter(Path("other"), guesser, lora_alpha=12)
    rlvr(*command, "--adapter", other, "--steps", 3).fails_with("--start-adapter was", "other")
    record = run.read()
    run.write(record | {"start_adapter": None, "settings": record["settings"] | {"start_adapter": None}})
    rlvr(*command, "--adapter", other, "--steps", 3).fails_with("--start-adapter was None")


def test_overwriting_a_run_from_its_own_adapter_survives_a_failure(rlvr, command, run, monkeypatch):
    def fail(plan):
        raise UserError("The weights did not load.")

    held, again = adapter_digest(run.lora), [*command, "--adapter", RUN.lora, "--overwrite", "--steps", 1]
    with monkeypatch.context() as patch:
        patch.setattr(transformers, "load_policy", fail)
        rlvr(*again).fails_with("did not load")
    assert rlvr(*again).code == 0
    assert run.read()["start_adapter"] == adapter_digest(run.start) == held


def test_the_base_arm_is_the_start(rlvr, run, sft, guesser, colours):
    ours = rlvr("eval", *FEW).json
    alone = rlvr("eval", "--model", guesser, "--adapter", sft, "--data", colours, *PROMPT, *FEW).json
    assert arm(ours, "base") == arm(alone, "tuned") != arm(alone, "base")
    assert ours["base_adapter"] == alone["adapter"]
    assert "base_adapter" not in alone
    checkpoint = rlvr("eval", "--adapter", run.checkpoints / "checkpoint-2", *FEW).json
    assert arm(checkpoint, "base") == arm(ours, "base")


def test_scores_have_the_start_as_their_base(rlvr, run, sft, guesser):
    Path("text.txt").write_text("Ava has a red hat")
    ours = rlvr("perplexity", "--data", "text.txt", "--json").json
    alone = rlvr("perplexity", "--data", "text.txt", "--model", guesser, "--adapter", sft, "--json").json
    assert ours["base"] == alone["tuned"]


def test_neither_the_audit_nor_a_script_decodes_the_bare_model(rlvr, run, sft, monkeypatch):
    served, generate = set(), TransformersEngine.generate

    def watched(self, requests, decoding):
        served.update(request.adapter and request.adapter.path.name for request in requests)
        return generate(self, requests, decoding)

    monkeypatch.setattr(TransformersEngine, "generate", watched)
    scripting.pass_at_1(False, 2, {})
    assert served == {"start"}
    checks = rlvr("audit", "--only-control", "random", "--samples", 2, "--limit", 2, "--json").json["checks"]
    assert {"baseline", "random_reward"} <= {check["name"] for check in checks if check["status"] != "not run"}
    assert served == {"start", "lora"}
    assert Run(run.controls / "random").read()["start_adapter"] == adapter_digest(sft)


def test_one_config_file_serves_training_and_evaluation(rlvr, run, sft):
    Path("both.toml").write_text(f"adapter = '{sft}'")
    assert rlvr("eval", "--config", "both.toml", *FEW).json["adapter"] == adapter_digest(run.lora)


def test_an_adapter_that_equals_the_start_is_dead(rlvr, run):
    rlvr("eval", "--adapter", run.start).fails_with("dead", "starting adapter")
    shutil.copy(run.start / WEIGHTS, run.lora)
    rlvr("eval").fails_with("dead", "starting adapter")
    rlvr("export").fails_with("dead", "starting adapter")


def test_a_start_that_has_changed_is_no_base_arm(rlvr, run):
    shutil.copy(run.lora / WEIGHTS, run.start)
    rlvr("eval").fails_with("no longer holds")


def test_a_start_must_be_active_unless_it_is_blank(plan_from, guesser, sft, tmp_path):
    model = plan_from(sft).model
    blank, faint = (
        open_adapter(tiny.save_adapter(tmp_path / str(size), guesser, size), model, may_be_blank=True)
        for size in (0, 1e-12)
    )
    Probed(TransformersEngine(model), model, blank).prove_active(blank)
    with pytest.raises(UserError, match="with the starting adapter"):
        Probed(TransformersEngine(model), model, faint).prove_active(faint)


def test_the_export_is_the_final_adapter_and_names_the_start(rlvr, run, guesser):
    folder, ids = Path(rlvr("export", "--json").json["output"]), torch.arange(10, 30)[None]
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(guesser), run.lora)
    assert torch.allclose(AutoModelForCausalLM.from_pretrained(folder)(ids).logits, tuned(ids).logits, atol=1e-4)
    assert "started from the adapter gone " in (folder / "README.md").read_text()


@pytest.mark.parametrize(("scale", "cause"), [(0, "base"), (1, "earlier adapter")])
def test_a_sampler_that_drops_the_start_or_keeps_it_is_told_apart(scale, cause, plan_from, guesser, sft):
    network = transformers.with_adapter(AutoModelForCausalLM.from_pretrained(guesser), plan_from(sft))
    weight = next(weight for name, weight in network.named_parameters() if "lora_B" in name)
    impostors, sampled = StaleWeightCheck(network), scale * weight.detach()
    weight.data += 0.01  # as after resuming, when no earlier step is at hand
    assert impostors.identify(1.0, lambda: (weight - sampled).abs().mean().item()) == cause


def test_another_rank_or_a_missing_folder_is_refused(rlvr, command, sft):
    rlvr(*command, "--adapter", sft, "--rank", 8).fails_with("has rank 4", "Leave out --rank")
    rlvr(*command, "--adapter", sft, "--top-layers", 0.5).fails_with("Leave out --top-layers")
    rlvr(*command, "--adapter", "absent").fails_with("no adapter in")
    assert not RUN.path.exists()


@pytest.mark.parametrize(
    ("change", "backend", "said"),
    [
        ({"use_dora": True}, "vllm", "use_dora.*--backend transformers"),
        ({"alpha_pattern": {"q_proj": 2}}, "vllm", "alpha_pattern.*--backend transformers"),
        ({"init_lora_weights": "pissa"}, "transformers", "pissa.*merge_and_unload"),
        ({"trainable_token_indices": [1]}, "transformers", "trainable_token_indices"),
        ({"base_model_name_or_path": "/elsewhere/model"}, "transformers", "as --model"),
        ({"r": 8}, "transformers", "has rank 4"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(change, backend, said, plan_from, sft, tmp_path):
    folder = shutil.copytree(sft, tmp_path / "odd")
    write_json(folder / CONFIG, read_json(folder / CONFIG) | change)
    with pytest.raises(UserError, match=said):
        plan_from(folder, backend)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"bias": "all"}, "bias=all"),
        ({"target_modules": ["v_proj", "lm_head"]}, "LoRA on lm_head"),
        ({"target_modules": ["v_proj", "embed_tokens"]}, "LoRA on the embeddings"),
        ({"target_modules": ["v_proj", "embed_tokens"], "modules_to_save": ["lm_head"]}, "own copy of .*embed_tokens"),
    ],
)
def test_an_adapter_with_more_than_lora_on_linear_layers_must_be_merged(options, said, plan_from, guesser, tmp_path):
    with pytest.raises(UserError, match=f"{said}.*merge_and_unload"):
        plan_from(tiny.save_adapter(tmp_path, guesser, **options))
