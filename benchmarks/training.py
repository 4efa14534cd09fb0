"""The first training steps of a preset, on the same problems and settings. The amount is steps."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks.work import Timing, Work
from rlvr import hardware
from rlvr.jobs.options import CodeConsent
from rlvr.jobs.plans import prepare
from rlvr.notices import note
from rlvr.rewards import format_reward
from rlvr.training.backends import choose_backend, open_backend
from rlvr.training.plan import Plan

UNTIMED = 1 if hardware.gpus() else 0
"""On a GPU the first step mostly compiles kernels."""


def ours(work: Work) -> Timing:
    backend = choose_backend(work.settings())
    plan = _plan(work, backend)
    from rlvr.training.stages.grpo import open_trainer

    policy = open_backend(backend).load_policy(plan)
    with TemporaryDirectory() as scratch, open_trainer(plan, policy, Path(scratch)) as trainer:
        return _time(trainer)


def trl(work: Work, with_vllm: bool) -> Timing:
    """TRL with its colocated vLLM, or with `generate`. It gets bfloat16 on a CPU wherever we use it."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from benchmarks.plain_trainer import PlainTrainer, accumulating
    from rlvr.model.transformers.engine import load_network
    from rlvr.training.backends import transformers
    from rlvr.training.rollouts import Schedule
    from rlvr.training.stages.grpo import trl_arguments

    plan, gpu = _plan(work, "transformers"), bool(hardware.gpus())
    settings, prompter = plan.settings, plan.task.prompter
    policy = transformers.load_policy(plan)  # for its settings alone
    schedule = Schedule(len(plan.problems), settings.prompts_per_step, settings.seed, dynamic=False)
    problems = [plan.problems[index] for _ in range(settings.steps) for index in schedule.draw()]
    rows = [{"prompt": prompter.messages(problem), "gold": problem.answer} for problem in problems]
    colocated = {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": 0.4,
        "vllm_max_model_length": plan.length,
        "generation_kwargs": {"stop": prompter.prompt["stops"]},
    }
    with TemporaryDirectory() as scratch:
        arguments = trl_arguments(plan, policy, Path(scratch)) | (colocated if with_vllm else {})
        arguments = accumulating(arguments, work.peer_micro_batch or policy.micro_batch) | {"reward_weights": [1.0]}
        precision = policy.precision(plan.model)
        config = GRPOConfig(**arguments | {"bf16": precision == "bfloat16"}, shuffle_dataset=False)
        del policy
        hardware.release_memory()
        if with_vllm and not gpu:
            _fit_trl_to_vllm_on_a_cpu(precision)
        network = transformers.with_adapter(load_network(replace(plan.model, dtype=precision), fast=False), plan)
        kind = GRPOTrainer if gpu else PlainTrainer
        reward = _reward(plan)
        return _time(kind(network, reward, config, Dataset.from_list(rows), processing_class=prompter.tokenizer))


def _reward(plan: Plan) -> Callable[..., list[float]]:
    """What the plan pays, as TRL's one reward function."""
    prompter, rng = plan.task.prompter, random.Random(0)

    def reward(completion_ids: list[list[int]], gold: list[str], **_: Any) -> list[float]:
        if plan.settings.control == "random":
            return [float(rng.random() < 0.5) for _ in gold]
        texts = [prompter.read(tuple(ids), prompter.decoding(plan.max_tokens))[0] for ids in completion_ids]
        return [
            plan.task.verifier.check(text, answer, False).correct + plan.settings.format_weight * format_reward(text)
            for text, answer in zip(texts, gold, strict=True)
        ]

    return reward


def _fit_trl_to_vllm_on_a_cpu(dtype: str) -> None:
    """That build packs its weights at start-up and cannot take new ones. Leaving the copy out saves TRL time."""
    from trl.generation import vllm_generation

    vllm_generation.LLM = partial(vllm_generation.LLM, dtype=dtype, enforce_eager=True)
    vllm_generation.VLLMGeneration.sync_weights = lambda self: None


def _plan(work: Work, backend: str) -> Plan:
    data = {"data": work.gsm8k} if work.settings().data == "gsm8k" else {}
    return prepare(work.settings(steps=work.steps + UNTIMED, **data), CodeConsent(), backend)


def _time(trainer: Any) -> Timing:
    from transformers import TrainerCallback

    times = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            times.append(perf_counter())

        on_step_end = on_train_begin

    trainer.add_callback(Clock())
    trainer.train()
    lengths = [row["completions/mean_length"] for row in trainer.state.log_history[:-1]]
    note(f"Seconds a step: {[round(b - a, 1) for a, b in pairwise(times)]}. Mean tokens a reply: {lengths}.")
    return Timing(len(times) - 1 - UNTIMED, times[-1] - times[UNTIMED])
