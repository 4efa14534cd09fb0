"""From a job to the plan of its training, in this process or in another."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import TypeVar

from rlvr import hardware
from rlvr.environments import Environment
from rlvr.environments.custom import CustomEnvironment
from rlvr.evaluation.arms import Weights
from rlvr.jobs.inputs import open_weights
from rlvr.jobs.options import CodeConsent, TrainOptions
from rlvr.jobs.problems import read_source
from rlvr.jobs.resolve import Job
from rlvr.model import open_model
from rlvr.model.vllm import check_lora_precision
from rlvr.notices import UserError
from rlvr.processes import run_in_subprocess
from rlvr.prompt import Prompter
from rlvr.rewards import Shaping, load_reward
from rlvr.rewards.checks import trial_reply
from rlvr.runs.folder import Run
from rlvr.runs.records import Prompt
from rlvr.settings.fields import Settings
from rlvr.task import Task, call_options_of, open_environment, open_verifier, prompt_for, try_out
from rlvr.training.backends import open_backend
from rlvr.training.controls import LABELLED, label_reward
from rlvr.training.plan import Plan, check_weights_fit, make_plan
from rlvr.training.start import find_start, open_start
from rlvr.types import Rollout, Splits

T = TypeVar("T")


def prepare(
    settings: Settings,
    consent: CodeConsent,
    backend: str,
    prompt: Prompt | None = None,
    run: Run | None = None,
    splits: Splits | None = None,
) -> Plan:
    """Plan a run. The quick checks come first, and no weights load."""
    if settings.report_to != "none" and find_spec(settings.report_to) is None:
        raise UserError(f"--report-to {settings.report_to} needs its package: pip install {settings.report_to}")
    splits = splits or read_source(settings).splits
    environment = open_environment(settings, consent.consent)
    verifier = open_verifier(settings, splits, consent.consent)
    shaping = _shaping(settings, splits, environment)
    if settings.control in LABELLED:
        shaping = (label_reward(str(settings.control), run, verifier),)
    try_out(verifier, environment, splits.problems)
    open_backend(backend)  # before the tokenizer, which imports Transformers
    model = open_model(settings)
    check_weights_fit(model, backend)
    if backend != "transformers":
        check_lora_precision(model)
    start = open_start(find_start(str(settings.start_adapter), run), model, backend) if settings.start_adapter else None
    tools = environment.schemas if environment else ()
    prompt = prompt or prompt_for(model, settings, splits, splits.train, verifier, tools)
    return make_plan(settings, Task(splits, Prompter(model, prompt), verifier, shaping, environment), start)


def _shaping(settings: Settings, splits: Splits, environment: Environment | None) -> tuple[Shaping, ...]:
    weights = settings.reward_weight or [1.0] * len(settings.reward)
    if len(weights) != len(settings.reward):
        raise UserError(f"There are {len(settings.reward)} --reward and {len(weights)} --reward-weight. Give one each.")
    call_options = call_options_of(settings, splits.problems)
    rewards = tuple(load_reward(given, call_options, weights[at]) for at, given in enumerate(settings.reward))
    if settings.format_reward:
        rewards = (load_reward(settings.format_reward, call_options, settings.format_weight), *rewards)
    play, first = environment.play if isinstance(environment, CustomEnvironment) else Rollout, splits.problems[0]
    for reward in rewards:  # now, and not after the weights have loaded
        reward([play(first, trial_reply(first))] * settings.generations)
    return rewards


def can_share_process(job: Job[TrainOptions], backend: str) -> bool:
    """Whether work can be done in this process, because it patches no library and may keep any GPU memory."""
    return backend == "transformers" and (job.options.same_process or not hardware.gpus())


def run_isolated(work: Callable[[Plan], T], job: Job[TrainOptions], plan: Plan, backend: str) -> T:
    """Call `work` before the `backend` trains. If either would disturb the other, it gets a subprocess."""
    if can_share_process(job, backend):
        return work(plan)
    settings, prompt, splits, deadline = plan.settings, plan.task.prompter.prompt, plan.task.splits, plan.deadline

    def with_own_plan() -> T:  # a plan holds loaded code, which cannot be sent
        return work(replace(prepare(settings, job.options, "transformers", prompt, job.run, splits), deadline=deadline))

    return run_in_subprocess(with_own_plan)


def untrained_weights(job: Job[TrainOptions], plan: Plan) -> Weights:
    """The weights that training would begin with, on evaluation's engine."""
    return replace(open_weights(job, plan.model, None), start=plan.start.adapter if plan.start else None)
