"""`rlvr train` on Unsloth's real patched trainer, with stand-ins only for the two parts that need a GPU.

The model is plain PEFT in place of `FastLanguageModel`'s. The engine answers like vLLM's `LLM`, and
refuses a call that comes while it sleeps or without the live adapter.
"""

import inspect
import os
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

os.environ |= {"UNSLOTH_ALLOW_CPU": "1", "TORCHDYNAMO_DISABLE": "1", "UNSLOTH_COMPILE_LOCATION": "unsloth_cache"}
on_unsloth = import_module("rlvr.train.on_unsloth")
patches = import_module("unsloth.models.rl")  # without a GPU, the import leaves these two out
patches._patch_trl_rl_trainers_impl("grpo_trainer")
patches.patch_trl_vllm_generation()

from rlvr import cli, hardware  # noqa: E402
from rlvr.model import Decoding, Request  # noqa: E402
from rlvr.model.transformers_engine import LiveEngine, load_network  # noqa: E402
from rlvr.train import on_transformers, rollouts  # noqa: E402


class Engine:
    shared_weights = True

    def __init__(self, network, plan):
        self.llm_engine = SimpleNamespace(model_config=SimpleNamespace(max_model_len=plan.length))
        twin = on_transformers.with_adapter(load_network(plan.model), plan)
        self.sync = lambda: twin.load_state_dict(network.state_dict())
        self.live, self.asleep, self.seeds = LiveEngine(twin, plan.model.tokenizer), False, []

    def sleep(self, level):
        self.asleep = True

    def wake_up(self, tags=None):
        self.asleep = False

    def generate(self, prompts, sampling_params, use_tqdm, lora_request=None):
        assert not self.asleep
        assert lora_request == "the live adapter"
        self.sync()
        given = sampling_params
        decoding = Decoding(given.max_tokens, tuple(given.stop_token_ids), tuple(given.stop), given.temperature)
        seeds = self.seeds if given.temperature else [0] * len(prompts)
        requests = [Request(tuple(p["prompt_token_ids"]), seed=seed) for p, seed in zip(prompts, seeds, strict=True)]
        return [
            SimpleNamespace(
                prompt_token_ids=requests[at].prompt, outputs=[SimpleNamespace(token_ids=ids, logprobs=None)]
            )
            for at, ids in sorted(self.live.generate(requests, decoding))
        ]


def stand_in(plan):
    real = on_unsloth.unsloth.FastLanguageModel
    network = on_transformers.with_adapter(load_network(plan.model, fast=False), plan)
    network.vllm_engine = engine = Engine(network, plan)
    network.for_training = lambda **_: None
    network.load_lora = lambda folder, load_tensors: load_tensors and "the live adapter"
    sample = rollouts.Rollouts.__call__

    def with_our_seeds(self, *arguments):
        """So that these rollouts equal those of the Transformers back end."""
        engine.seeds = [seed for _, seed in self._rows]
        return sample(self, *arguments)

    def checked(function, result):
        def call(*arguments, **keywords):
            assert set(keywords) <= set(inspect.signature(function).parameters), keywords
            return result

        return call

    rollouts.Rollouts.__call__ = with_our_seeds
    return SimpleNamespace(
        from_pretrained=checked(real.from_pretrained, (network, plan.model.tokenizer)),
        get_peft_model=checked(real.get_peft_model, network),
    )


def load_policy(plan, real=on_unsloth.load_policy):
    on_unsloth.unsloth = SimpleNamespace(FastLanguageModel=stand_in(plan))
    on_unsloth.hardware = SimpleNamespace(gpus=lambda: [hardware.Gpu("none", 24, 8, "580")])
    model = replace(plan.model, dtype="bfloat16")  # only the stand-in is asked for it
    return real(replace(plan, task=replace(plan.task, prompter=replace(plan.task.prompter, model=model))))


generation = import_module("trl.generation.vllm_generation")
# Without a driver, Unsloth blocks vLLM's imports.
generation.SamplingParams, generation.is_vllm_available = SimpleNamespace, lambda: True
on_unsloth.load_policy = load_policy
on_unsloth.ARGUMENTS |= {"use_cpu": True, "gradient_checkpointing": False}
hardware.training_backend = lambda _: "unsloth"
cli.main(sys.argv[1:])
