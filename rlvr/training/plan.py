"""A training run worked out in full, and checked, before any weights load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlvr import hardware
from rlvr.data.selection import clusters_of
from rlvr.model import Model
from rlvr.model.lora_targets import lora_targets, modules_of
from rlvr.notices import UserError, note
from rlvr.rewards import Shaping
from rlvr.rewards.verifier import short_names
from rlvr.settings.fields import Settings
from rlvr.settings.trl import check_table
from rlvr.task import Task
from rlvr.training.controls import COIN, LABELLED, with_labels
from rlvr.training.start import StartAdapter
from rlvr.types import Problem, Reward, Tokens


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    rewards: Sequence[Reward]
    problems: Sequence[Problem]
    prompts: Sequence[Tokens]
    max_tokens: int
    length: int
    """The longest prompt with a full completion."""
    start: StartAdapter | None = None
    deadline: float = math.inf
    """When training must end, by `time.time()`."""

    @property
    def validates(self) -> bool:
        return bool(self.settings.validate_every and self.task.splits.validation)

    @property
    def longest_reply(self) -> int:
        return max(self.task.prompter.budget(problem, self.max_tokens) for problem in self.problems)

    @property
    def model(self) -> Model:
        return self.task.prompter.model

    @property
    def reward_names(self) -> list[str]:
        return short_names(self.rewards)

    @property
    def rows_per_rank(self) -> int:
        return self.settings.prompts_per_step * self.settings.generations // hardware.world_size()

    @property
    def layers(self) -> range:
        """The decoder layers that a new adapter covers. The backward pass need go no deeper."""
        total = self.model.config.get_text_config().num_hidden_layers
        return range(total - math.ceil(total * self.settings.top_layers), total)

    @property
    def targets(self) -> list[str]:
        """The full names of the layers that are adapted."""
        return modules_of(self.start.tensors) if self.start else lora_targets(self.model, self.layers)

    def micro_batch(self, fits: float) -> int:
        """The user's limit on the rows in a backward pass, or else as many as the back end thinks will fit."""
        return self.settings.micro_batch or max(1, int(fits))


def make_plan(settings: Settings, task: Task, start: StartAdapter | None = None) -> Plan:
    if settings.prompts_per_step % (ranks := hardware.world_size()):
        raise UserError(
            f"{settings.prompts_per_step} prompts a step cannot be shared among {ranks} processes. "
            f"Pass a multiple of {ranks} as --prompts-per-step."
        )
    if settings.temperature == 0:
        raise UserError("GRPO needs samples that differ, and greedy ones are all alike. Pass a --temperature above 0.")
    if settings.keep == "best" and not (settings.validate_every and task.splits.validation):
        raise UserError(
            "--keep best chooses on validation, and this run has none. Set --validate-every and "
            "--validation-size above 0, with at least 10 training problems."
        )
    check_table(settings)
    problems = with_labels(_without_examples(task)[: settings.train_limit], task)
    if not problems:
        raise UserError(f"{settings.data} leaves no problems to train on. Pass --data that has a train split.")
    max_tokens = settings.train_max_tokens or settings.max_tokens
    prompts = task.prompter.ids([*problems, *task.splits.validation], max_tokens)
    clusters_of(task.splits.test, settings.cluster_column)  # these two would otherwise fail only in evaluation
    task.prompter.ids(task.splits.test, settings.max_tokens)
    length = max(map(len, prompts)) + max(task.prompter.budget(each, max_tokens) for each in task.splits.problems)
    return Plan(settings, task, _rewards(settings, task), problems, prompts[: len(problems)], max_tokens, length, start)


def check_weights_fit(model: Model, backend: str) -> None:
    """The weights are counted on the skeleton, so none is downloaded. That cannot size a model stored quantised."""
    if not hardware.gpus() or hasattr(model.config, "quantization_config"):
        return
    copies = 2 if backend == "vllm" else 1
    gpu, gib = hardware.gpus()[0], copies * weight_bytes(model) / 2**30
    if gib > gpu.memory_gib:
        raise UserError(
            f"On {backend}, the weights alone take {gib:.1f} GiB, and the {gpu.name} has {gpu.memory_gib:.1f} GiB. "
            "Pass --load-in-4bit, --preset gsm8k-small or a smaller --model."
        )


def weight_bytes(model: Model) -> float:
    skeleton = model.skeleton()
    size = 4 if model.dtype == "float32" else 2
    if not model.load_in_4bit:
        return size * skeleton.num_parameters()
    quantised = skeleton.num_parameters(exclude_embeddings=True)
    return quantised / 2 + size * (skeleton.num_parameters() - quantised)


def _without_examples(task: Task) -> list[Problem]:
    """The training problems, without the prompt's worked examples, whose answers the prompt gives away."""
    problems = list(task.splits.train)
    prompts = task.prompter.prompt.get("sets", {"": task.prompter.prompt})
    for turn in (turn for prompt in prompts.values() for turn in prompt["preamble"]):
        example = next((problem for problem in problems if problem.question == turn["content"]), None)
        if example and turn["role"] == "user":
            problems.remove(example)
    return problems


def _rewards(settings: Settings, task: Task) -> list[Reward]:
    if settings.control == "random":
        return [COIN]
    if settings.control in LABELLED:  # their only reward is 1 when the answer matches the label
        return list(task.shaping)
    if settings.format_reward:  # it is the first of the shaping rewards
        return [replace(task.shaping[0], weight=1.0)] if settings.control else [task.verifier, *task.shaping]
    if not task.prompter.has_format_reward:
        if settings.control == "format":
            raise UserError(
                "The prompt asks for no format, so --control format has nothing to reward. Have it ask for one, "
                "with --format, --instruction or --prompt-style chat."
            )
        if settings.format != "none" and settings.format_weight:
            note("The prompt asks for no format that has a reward, so there is no format reward.")
        return [task.verifier, *task.shaping]
    alone = settings.control == "format"
    weight = 1.0 if alone else settings.format_weight
    layout = Shaping("format", lambda rollouts: map(task.prompter.format_reward, rollouts), weight)
    return [layout] if alone else [task.verifier, layout, *task.shaping]
