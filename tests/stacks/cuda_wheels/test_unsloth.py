"""The Unsloth back end through Unsloth's real loader, trainer and loss, on a CPU that answers as a T4.

Unsloth is slow to import and patches everything, so one process imports it and each scene runs in a fork of that.
"""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import forkserver
from pathlib import Path
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

from rlvr.runs.folder import Run
from rlvr.training.backends import UNSLOTH_TYPES
from tests import tiny
from tests.families import save_family
from tests.training.chatty import TURNS

SCENES = "tests.stacks.cuda_wheels.unsloth_scenes"
FALLBACK = "scripts/run --backend transformers"
MAX_TOKENS = 512
"""Below this length, Unsloth leaves out its own gradient checkpointing."""
CASES = {
    "packed": {"settings": {}},
    "padded": {"settings": {}, "packs": False},
    "packed with KL": {"settings": {"beta": 0.5, "loss": "grpo"}},
    "padded with KL": {"settings": {"beta": 0.5}, "packs": False},
    **{loss: {"settings": {"loss": loss}} for loss in ("dr_grpo", "bnpo", "cispo", "sapo", "vespo", "luspo")},
    "turns": {"settings": TURNS | {"loss": "bnpo"}},
    "padded turns with KL": {"settings": TURNS | {"beta": 0.5, "loss": "grpo"}, "packs": False},
    "turns with a stray pad": {"settings": TURNS, "stray pad": True},
    "top-p": {"settings": {"top_p": 0.7}},
    "table": {"settings": {"trl": {"optim": "sgd", "weight_decay": 0.1, "lr_scheduler_type": "cosine"}}},
    "backward fails": {"settings": {"loss": "grpo"}, "fails": "backward"},
    "forward fails": {"settings": {"beta": 0.5}, "fails": "forward", "packs": False},
    "packed forward fails": {"settings": {}, "fails": "forward"},  # last, since Unsloth then packs fewer tokens
}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SAVERS = {
    "llama": partial(save_family, name="llama3.2", rope_parameters=LLAMA_3_ROPE),
    "qwen3": partial(save_family, name="qwen3", head_dim=64),
    "mistral": partial(tiny.save_model, kind="mistral", seed=1),
}


def perform(scene, folder, logs, *arguments):
    os.chdir(folder)
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT), stream.fileno())
    return getattr(import_module(SCENES), scene)(*arguments)


@pytest.fixture(scope="module")
def import_folder(tmp_path_factory, pytestconfig):
    """The working folder of the process that imports Unsloth."""
    folder = tmp_path_factory.mktemp("import")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        forkserver.set_forkserver_preload([SCENES])
        forkserver.ensure_running()
    return folder


@pytest.fixture(scope="module")
def play(import_folder, tmp_path_factory):
    def call(scene, *arguments, folder=None):
        folder, logs = folder or tmp_path_factory.mktemp(scene), tmp_path_factory.mktemp("logs")
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            seen = process.submit(perform, scene, folder, logs, *arguments).result(timeout=900)
        out, err = ((logs / name).read_text() for name in ("out", "err"))
        return SimpleNamespace(seen=seen, out=out, err=err, folder=folder, run=Run(folder / "grpo-reasoner"))

    return call


@pytest.fixture(scope="module")
def train(play, recipe):
    def call(changes, *faults, folder=None):
        flags = dict(zip(recipe[::2], recipe[1::2], strict=True)) | {"--max-tokens": MAX_TOKENS} | changes
        return play("train", [word for pair in flags.items() for word in pair], *faults, folder=folder)

    return call


GENTLE = {"--lr": 3e-4, "--prompts-per-step": 8, "--micro-batch": 16}
"""With a higher rate, rounding soon flips a sampled token."""


@pytest.fixture(scope="module")
def plain(train):
    done = train(GENTLE | {"--steps": 4})
    assert done.seen.code == 0, done.err
    return done


@pytest.fixture(scope="module")
def bumpy(train):
    """The same run in two parts, of which the first runs out of memory as it starts and in a backward pass."""
    first = train(GENTLE | {"--steps": 2}, "no memory", "backward")
    assert first.seen.code == 0, first.err
    second = train(GENTLE | {"--steps": 4}, folder=first.folder)
    assert second.seen.code == 0, second.err
    return first, second


@pytest.fixture(scope="module")
def dropped(train):
    return train({"--steps": 8, "--prompts-per-step": 32}, "no adapter")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Settings for a Qwen 2 that pads with its second stop token, and whose prompts and replies differ in length."""
    folder, tokenizer = tmp_path_factory.mktemp("qwen"), tiny.make_tokenizer()
    tokenizer.pad_token = "</s>"
    ends = tokenizer.convert_tokens_to_ids(["<|end|>", "</s>"])
    network = tiny.make_network(tokenizer, "qwen2", initializer_range=0.05, eos_token_id=ends)
    tiny.teach(
        network,
        tokenizer,
        lambda row, rng: rng.choice(["", "A"]) + tiny.tagged(rng.choice("123")) + rng.choice(["", "</s>"]),
        ask=lambda row, rng: f"<|user|>{'!' * rng.randrange(5)}{row['question']}",
    )
    network.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    rows = [row | {"question": "!" * (at % 5) + row["question"]} for at, row in enumerate(tiny.colour_problems())]
    tiny.write_rows(folder / "data" / "test.jsonl", rows[:10])
    tiny.write_rows(folder / "data" / "train.jsonl", rows[10:])
    paths = {name: str(folder / name) for name in ("model", "data")}
    return paths | {"instruction": "", "shots": 0, "max_tokens": MAX_TOKENS, "rank": 8, "format_weight": 0}


@pytest.fixture(scope="module")
def gradients(play, qwen):
    step = {"prompts_per_step": 6, "generations": 4, "temperature": 0.8, "micro_batch": 7}
    return play("gradients", qwen | step, CASES).seen


@pytest.fixture(scope="module")
def starting(play, qwen):
    return play("starting", qwen).seen


def steps(done):
    return done.run.history()[1:]


def test_the_run_goes_through_unsloths_patches_of_the_trainer(plain):
    assert plain.seen.patches == ["_fast_inner_training_loop", "_unsloth_training_step"]


def test_unsloths_chatter_stays_out_of_the_result(plain):
    assert json.loads(plain.out)["steps"] == 4


def test_only_the_run_is_written_to_the_working_folder(plain, import_folder):
    assert [path.name for path in [*import_folder.iterdir(), *plain.folder.iterdir()]] == ["grpo-reasoner"]


def test_the_engine_sleeps_through_each_backward_pass(plain, bumpy):
    assert set(plain.seen.asleep + bumpy[1].seen.asleep) == {True}


def test_an_honest_sampler_has_a_small_gap(plain):
    assert max(row["sampler_gap"] for row in steps(plain)) < 0.002


def test_an_honest_sampler_is_not_taken_for_another(plain):
    assert not any("sampler_matches" in row for row in steps(plain))


def test_the_adapter_can_be_evaluated(plain, rlvr):
    assert (
        "tuned"
        in rlvr("eval", "--run", plain.run.path, "--backend", "transformers", "--dtype", "float32", "--json").json
    )


def test_the_top_layer_is_trained_alone_and_the_sampler_follows_it(train):
    done = train({"--top-layers": 0.5, "--prompts-per-step": 6, "--steps": 3, "--validate-every": 0})
    assert done.seen.code == 0, done.err
    tensors = load_file(done.run.lora / "adapter_model.safetensors")
    assert {name.split(".")[4] for name in tensors} == {"1"}
    assert all(tensor.any() for tensor in tensors.values())
    assert all(row["sampler_gap"] < 0.01 and "sampler_matches" not in row for row in done.run.history())


def test_unsloth_goes_on_from_a_warm_start_that_a_subprocess_trained(train):
    done = train(GENTLE | {"--warm-start": "gold", "--warm-steps": 120, "--warm-lr": 5e-3, "--steps": 1})
    assert done.seen.code == 0, done.err
    assert done.run.history()[0]["validation"] == done.run.warm_start.history()[-1]["validation"] > 0.7
    assert steps(done)[0]["sampler_gap"] < 0.03


def test_a_t4_decodes_all_the_rows_of_a_step_at_once(dropped):
    assert dropped.seen.starts[0]["max_num_seqs"] == 128


def test_a_dropped_adapter_stops_the_run_with_the_cause(dropped):
    assert dropped.seen.code == 2
    assert "the sampler dropped the adapter" in dropped.err


def test_a_start_without_enough_memory_is_repeated_with_less(bumpy):
    first, second = bumpy[0].seen.starts
    assert second["gpu_memory_utilization"] < first["gpu_memory_utilization"]
    assert [first["max_num_seqs"], second["max_num_seqs"]] == [32, 16]
    assert [first["enforce_eager"], second["enforce_eager"]] == [False, True]
    assert [first["enable_sleep_mode"], second["enable_sleep_mode"]] == [True, False]
    assert "Unsloth ran out of memory as it started" in bumpy[0].err


def test_a_cache_that_was_too_small_keeps_its_share(starting):
    first, second = starting.cramped
    assert second["gpu_memory_utilization"] == pytest.approx(first["gpu_memory_utilization"], abs=0.02)


def test_the_users_share_of_the_gpu_holds_under_standby(starting):
    assert starting.asked["enable_sleep_mode"]
    assert starting.asked["gpu_memory_utilization"] == pytest.approx(0.3)


def test_resuming_and_running_out_of_memory_leave_the_result_alone(plain, bumpy):
    first, second = bumpy
    assert first.seen.failures
    assert "Resuming from step 2" in second.err
    assert [row["reward"] for row in steps(second)] == [row["reward"] for row in steps(plain)]
    ours, theirs = (load_file(done.run.lora / "adapter_model.safetensors") for done in (second, plain))
    updates = [name for name in theirs if "lora_B" in name]
    assert sum((ours[name] - theirs[name]).norm() for name in updates) < 0.02 * sum(
        theirs[name].norm() for name in updates
    )


@pytest.mark.parametrize("case", CASES)
def test_each_token_is_weighted_by_its_truncated_importance_ratio(case, gradients):
    assert len(gradients[case].prompt_lengths) > 2
    assert gradients[case].error < 0.01


@pytest.mark.parametrize("case", [case for case in CASES if "turns" in case])
def test_the_cases_with_turns_have_tool_tokens(case, gradients):
    assert gradients[case].tool_tokens > 100


@pytest.mark.parametrize("case", ["padded", "padded with KL", "padded turns with KL"])
def test_the_loss_of_a_micro_batch_takes_one_forward_pass(case, gradients):
    """On packed rows, Unsloth adds passes of its own to verify each new length."""
    assert set(gradients[case].passes) == {1}


def test_all_turns_of_a_step_share_one_adapter_id_and_one_sleep(gradients):
    """Another id or a sleep between turns would lose the cached prefixes."""
    first, second = gradients["turns"].calls
    assert first.adapter == second.adapter
    assert first.adapter != gradients["packed"].calls[0].adapter
    assert gradients["turns"].sleeps == 1


def test_each_turn_may_read_the_prefix_cache(plain, gradients):
    assert plain.seen.starts[0]["enable_prefix_caching"]
    assert [call.reads_cache for call in gradients["turns"].calls] == [True, True]


def test_a_later_turn_gets_what_its_own_episode_has_left_of_the_budget(gradients):
    budgets = gradients["turns"].calls[1].budgets
    assert len(set(budgets.values())) > 1
    for ids, budget in budgets.items():
        [prompt] = [prompt for prompt in gradients["turns"].prompts if ids[: len(prompt)] == prompt]
        assert budget == TURNS["train_max_tokens"] - (len(ids) - len(prompt))


@pytest.mark.parametrize("kind", [kind for kind in UNSLOTH_TYPES if kind != "qwen2"])
def test_each_other_model_type_gets_the_common_layers_and_the_right_gradient(kind, play, qwen, tmp_path):
    model = SAVERS[kind](tmp_path / "model", attention_dropout=0.5)
    step = {"model": str(model), "control": "random", "prompts_per_step": 3, "generations": 4, "train_max_tokens": 4}
    done = play("gradients", qwen | step | {"top_layers": 0.5, "temperature": 0.8}, {kind: {"settings": {}}})
    assert done.seen[kind].adapted == done.seen[kind].targets
    assert done.seen[kind].sampled_pads == 0, "Unsloth drops the pad and the reference does not. Take another seed."
    assert done.seen[kind].error < 0.01
    assert "custom modules" not in done.out + done.err


def test_the_cut_of_top_p_is_no_gap(gradients):
    assert gradients["top-p"].gap < 0.002


def test_the_trl_table_reaches_the_optimiser(gradients):
    assert gradients["table"].optimiser == ("SGD", 0.1)


@pytest.mark.parametrize("case", [case for case in CASES if case != "top-p"])
def test_the_gap_is_measured_on_the_right_tokens(case, gradients):
    assert gradients[case].gap == pytest.approx(gradients[case].true_gap, rel=0.002)


@pytest.mark.parametrize("case", ["packed", "packed with KL", "backward fails"])
def test_unsloth_packs_the_rows_of_both_passes(case, gradients):
    """It meets any error there by falling back to padded rows."""
    assert gradients[case].packed == [True, True]


@pytest.mark.parametrize("case", ["backward fails", "forward fails"])
def test_running_out_of_memory_halves_the_micro_batch(case, gradients):
    assert gradients[case].micro_batch == gradients[case].failures[0] // 2


def test_unsloth_itself_repeats_a_packed_pass_that_runs_out_of_memory(gradients):
    assert gradients["packed forward fails"].failures
    assert gradients["packed forward fails"].micro_batch == 7


@pytest.mark.parametrize("case", ["packed", "packed with KL", "turns"])
def test_the_logged_loss_is_that_of_the_whole_step(case, gradients):
    assert gradients[case].loss == pytest.approx(gradients[case].true_loss, abs=0.002)


def test_a_stop_token_that_was_the_pad_is_trained_on(gradients):
    assert "</s>" in gradients["packed"].last_tokens
    assert gradients["packed"].pad == "<pad>"


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("float32", "only 16 bits. Pass --backend transformers"),
        ("scaled dr_grpo", "`scale_rewards`"),
        ("no checkpointing", "`gradient_checkpointing`"),
        ("unpatched", "did not patch"),
        ("no pad", "Every special token"),
        ("short", "room for 256 tokens"),
        ("no engine", "turned vLLM off"),
        ("broken", "The kernel image is invalid"),
    ],
)
def test_a_start_that_cannot_train_well_is_refused_with_the_cause(cause, words, starting):
    assert words in starting.refusals[cause]


@pytest.mark.parametrize("cause", ["unpatched", "no engine", "broken"])
def test_a_failed_start_names_the_way_on(cause, starting):
    assert FALLBACK in starting.refusals[cause]


def test_training_and_evaluation_ask_for_the_same_attention(starting):
    """Left to itself, vLLM takes FLASH_ATTN on an A100."""
    assert starting.attention == {
        "Tesla T4": [None, None],
        "NVIDIA A100": ["FLASH_ATTN", None],
        "NVIDIA B200": ["FLASH_ATTN", "FLASH_ATTN"],
    }


@pytest.mark.parametrize(
    ("package", "name"),
    [("unsloth_zoo", "UNSLOTH_VLLM_MERGED_ROLLOUT"), ("vllm", "VLLM_USE_FLASHINFER_SAMPLER")],
)
def test_the_libraries_still_read_the_switches_that_we_set(package, name):
    folder = Path(find_spec(package).origin).parent
    assert any(f'"{name}"' in path.read_text() for path in folder.glob("*.py"))
