"""What the tests do with Unsloth. Each function runs in a process of its own, and returns what it saw."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

from tests.stacks.cuda_wheels.unsloth_on_cpu import on_unsloth, starts

# isort: split
import torch
from transformers import Trainer, TrainerCallback

from rlvr import cli
from rlvr.jobs.options import TrainOptions
from rlvr.jobs.plans import prepare
from rlvr.jobs.resolve import resolve
from rlvr.model.lora_targets import lora_targets
from rlvr.model.vllm import VllmEngine
from rlvr.notices import UserError
from rlvr.training.backends.unsloth import ScoresLeftPacked
from rlvr.training.rollouts import Rollouts
from rlvr.training.stages.grpo import open_trainer
from rlvr.training.step import Step
from tests import faults
from tests.stacks.cuda_wheels import pretend_gpu, pretend_vllm
from tests.training import by_hand

NO_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB."
NO_CACHE = "No available memory for the cache blocks."


def train(words, *planted):
    """The command, with these faults."""
    seen = SimpleNamespace(code=0, asleep=[], failures=[])
    if "backward" in planted:
        seen.failures = faults.run_out_of_memory(setattr, after=1, above_rows=8)
    if "no memory" in planted:
        _fail_to_start(torch.OutOfMemoryError(NO_MEMORY))
    if "no adapter" in planted:
        complete = pretend_vllm.Engine.complete

        def without_adapter(self, **given):
            """From the first loss on, so that the check before step 1 passes."""
            return complete(self, **given | {"lora_request": None} if seen.asleep else given)

        pretend_vllm.Engine.complete = without_adapter
    compute_loss = Step.compute_loss

    def watched(self, model, *rest, **options):
        seen.asleep.append(model.vllm_engine.llm_engine.asleep)
        return compute_loss(self, model, *rest, **options)

    Step.compute_loss = watched
    try:
        cli.main(["train", *map(str, words), "--backend", "unsloth", "--json"])
    except SystemExit as stop:
        seen.code = stop.code
    seen.starts = [_plain(arguments) for arguments in starts]
    seen.patches = [Trainer._inner_training_loop.__name__, Trainer.training_step.__name__]
    return seen


def gradients(chosen, cases):
    """For each case, a step's gradient on a blurred sampler beside a reference's."""
    first = _plan(chosen)
    policy = on_unsloth.load_policy(first)
    sample, compute_loss, kept, found = Rollouts.__call__, Step.compute_loss, [], {}

    def blurred(*given):
        kept.append(faults.blurred(sample(*given)))
        return _with_stray_pad(kept[-1], policy.tokenizer.pad_token_id) if case.get("stray pad") else dict(kept[-1])

    Rollouts.__call__ = blurred
    engine, passes = policy.network.vllm_engine.llm_engine, _count_passes(policy.network)
    for name, case in cases.items():
        plan, network = _plan(chosen | case["settings"]), policy.network
        Step.compute_loss = compute_loss
        failures = FAILURES[case["fails"]]() if "fails" in case else []
        network._unsloth_seq_packing_grad_ok = network._unsloth_seq_packing_nograd_ok = case.get("packs")
        adapter = _stirred(network)
        passes.clear()
        with open_trainer(plan, policy, plan.model.folder.parent / name) as trainer:
            engine.calls, engine.sleeps = [], 0  # TRL puts the engine to sleep as it builds the trainer
            ours = _gradient(trainer)
        theirs, loss, gap = _reference(plan, engine.network, adapter, kept[-1])
        found[name] = SimpleNamespace(
            error=((ours - theirs).norm() / theirs.norm()).item(),
            gap=trainer.last_step.figures["sampler_gap"],
            true_gap=gap,
            packed=[network._unsloth_seq_packing_grad_ok, network._unsloth_seq_packing_nograd_ok],
            failures=failures,
            adapted={name.removeprefix("base_model.model.").partition(".lora_")[0] for name in adapter.lora_tensors},
            targets=set(lora_targets(first.model, first.layers)),
            passes=list(passes),
            calls=engine.calls,
            sleeps=engine.sleeps,
            prompts={tuple(ids) for ids in kept[-1]["prompt_ids"]},
            micro_batch=trainer.micro_batch,
            loss=trainer.state.log_history[0]["loss"],
            true_loss=loss,
            pad=trainer.processing_class.pad_token,
            sampled_pads=sum(ids.count(policy.tokenizer.pad_token_id) for ids in kept[-1]["completion_ids"]),
            prompt_lengths={len(ids) for ids in kept[-1]["prompt_ids"]},
            tool_tokens=sum(mask.count(0) for mask in kept[-1].get("env_mask", ())),
            optimiser=_optimiser(trainer),
            last_tokens={plan.model.tokenizer.decode(ids[-1:]) for ids in kept[-1]["completion_ids"]},
        )
    return found


def _count_passes(network):
    """Returns a list that fills with the number of forward passes in each micro-batch's loss."""
    compute_loss, forwards, passes = ScoresLeftPacked.compute_loss, [], []
    network.get_input_embeddings().register_forward_hook(lambda *_: forwards.append(None))

    def counted(*arguments, **options):
        forwards.clear()
        loss = compute_loss(*arguments, **options)
        passes.append(len(forwards))
        return loss

    ScoresLeftPacked.compute_loss = counted
    return passes


def _optimiser(trainer):
    inner = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    return type(inner).__name__, inner.param_groups[0]["weight_decay"]


def _fail_in_the_forward_pass():
    """Once, in the second layer of the second micro-batch's loss. Unsloth runs no hook on a norm layer."""
    llama, compute_loss, parts, layers = sys.modules["unsloth.models.llama"], Step.compute_loss, [], []
    rope, failures = llama.fast_rope_embedding, []

    def counted(self, model, inputs, **options):
        parts.append(len(inputs["advantages"]))
        return compute_loss(self, model, inputs, **options)

    def with_little_memory(*arguments):
        if len(parts) == 2 and not torch.is_inference_mode_enabled():
            layers.append(None)
        if len(layers) == 2:
            llama.fast_rope_embedding = rope
            failures.append(parts[-1])
            raise torch.OutOfMemoryError(NO_MEMORY)
        return rope(*arguments)

    Step.compute_loss, llama.fast_rope_embedding = counted, with_little_memory
    return failures


FAILURES = {
    "backward": lambda: faults.run_out_of_memory(setattr, after=1, above_rows=4),
    "forward": _fail_in_the_forward_pass,
}


def _stirred(network):
    """A fresh adapter has B = 0, which would hide the gradient of A. Returns a copy, as a request holds it."""
    torch.manual_seed(0)
    tensors = {}
    for name, weight in network.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.02)
        if weight.requires_grad:
            tensors[name.replace(".default", "")] = weight.detach().clone().requires_grad_()
    return SimpleNamespace(lora_tensors=tensors, lora_config=network.peft_config["default"].to_dict())


def _gradient(trainer):
    found = []

    class Reader(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            found.extend(weight.grad.flatten().clone() for weight in model.parameters() if weight.requires_grad)

    trainer.args.max_grad_norm = 1e9  # clipping would hide a wrong scale
    trainer.add_callback(Reader())
    trainer.train()
    return torch.cat(found)


def _reference(plan, network, adapter, rollouts):
    """The gradient, a row at a time in float32, the loss, and the sampler's gap."""
    found = by_hand.backward(plan, rollouts, lambda ids, tuned: network(ids, adapter if tuned else None))
    gradient = torch.cat([weight.grad.flatten() for weight in adapter.lora_tensors.values()])
    return gradient, found.loss, found.differences.abs().mean().item()


def _with_stray_pad(rollouts, pad):
    """After each row's first token. Unsloth takes it out again, which leaves the reference as it was."""
    strays = {"completion_ids": pad, "logprobs": 0.0, "env_mask": 0}
    return rollouts | {name: [[row[0], stray, *row[1:]] for row in rollouts[name]] for name, stray in strays.items()}


def starting(chosen):
    """The refusals, and what the engine is asked for on each card and after a cache that was too small."""
    import trl

    plan, refusals, attention = _plan(chosen), {}, {}

    def attempt(name, plan=plan):
        try:
            on_unsloth.load_policy(plan)
        except UserError as error:
            refusals[name] = str(error)

    try:
        _plan(chosen | {"dtype": "float32"})
    except UserError as error:
        refusals["float32"] = str(error)
    attempt("scaled dr_grpo", _plan(chosen | {"loss": "dr_grpo", "trl": {"scale_rewards": True}}))
    attempt("no checkpointing", _plan(chosen | {"trl": {"gradient_checkpointing": False}}))
    patched, trl.GRPOTrainer = trl.GRPOTrainer, type("GRPOTrainer", (), {})
    attempt("unpatched")
    trl.GRPOTrainer = patched
    for card in (pretend_gpu.B200, pretend_gpu.A100, pretend_gpu.T4):
        pretend_gpu.insert(card, available=True)
        _fail_to_start(RuntimeError("The kernel image is invalid."))
        attempt("broken")
        attention[card.name] = [
            starts[-1].get("attention_backend"),
            VllmEngine(plan.model).arguments()["attention_backend"],
        ]
    pretend_gpu.insert(pretend_gpu.T4)
    _fail_to_start(ValueError(NO_CACHE))
    attempt("no pad", replace(plan, prompts=[tuple(range(len(plan.model.tokenizer)))]))
    cramped = [_plain(arguments) for arguments in starts[-2:]]
    os.environ["UNSLOTH_VLLM_STANDBY"] = "1"
    start = pretend_vllm.Engine.__init__
    pretend_vllm.Engine.__init__ = lambda self, arguments: start(self, arguments | {"max_model_len": 256})
    attempt("short", _plan(chosen | {"gpu_memory": 0.3}))
    asked = _plain(starts[-1])
    pretend_gpu.insert(replace(pretend_gpu.T4, name="NVIDIA GB10"))
    attempt("no engine")
    return SimpleNamespace(refusals=refusals, attention=attention, cramped=cramped, asked=asked)


def _fail_to_start(error):
    """Once."""
    start = pretend_vllm.Engine.__init__

    def fail(*_):
        pretend_vllm.Engine.__init__ = start
        raise error

    pretend_vllm.Engine.__init__ = fail


def _plan(chosen):
    job = resolve(TrainOptions(preset="demo", **chosen | {"steps": 1}))
    return prepare(job.settings, job.options, "unsloth")


def _plain(arguments):
    return {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}
