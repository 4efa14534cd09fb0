"""The names that Unsloth's GRPO tutorial scripts use, served by whichever engine this machine has."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

from rlvr.commands.evaluate import Evaluator, open_evaluator
from rlvr.evaluation.arms import Probed
from rlvr.experiment import settings_of
from rlvr.files import digest
from rlvr.jobs import inputs
from rlvr.jobs.options import EvalOptions, TrainOptions
from rlvr.jobs.problems import read_source
from rlvr.jobs.resolve import Job, resolve
from rlvr.model import Adapter, Tracked, open_adapter, open_engine
from rlvr.model.adapters import adapter_digest
from rlvr.notices import UserError, warn
from rlvr.rewards import canonical
from rlvr.rollout import Arm, rollout
from rlvr.runs.folder import DEFAULT, Run
from rlvr.settings.fields import build, plain
from rlvr.task import Consent, open_environment, open_verifier
from rlvr.types import Json, Problem, Splits

__all__ = ["open_evaluator", "pass_at_1", "script_model"]

_UNSUPPORTED = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "min_tokens": 0}
_SAMPLING = "n", "temperature", "top_p", "top_k", "max_tokens", "seed"
_SUPPORTED = *_SAMPLING, "stop", "stop_token_ids", "include_stop_str_in_output"


@dataclass(frozen=True)
class CompletionOutput:
    text: str
    token_ids: list[int]
    finish_reason: str


@dataclass(frozen=True)
class RequestOutput:
    prompt: str
    prompt_token_ids: list[int]
    outputs: list[CompletionOutput]


class ScriptModel:
    """The default run's model; before there is a run, the one that `python train.py` would train."""

    def __init__(self, experiment: Json) -> None:
        self._job: Job[Any] = resolve((EvalOptions if Run(DEFAULT).exists else TrainOptions)(defaults=experiment))
        inputs.warn_of_ignored_defaults(self._job)
        model = inputs.open_base(self._job)
        if self._job.record:
            self._prompter = inputs.open_prompter(self._job, model)
        else:
            settings, splits = self._job.settings, self._splits
            verifier = None if splits.kind == "code" else open_verifier(settings, splits, Consent())
            environment = open_environment(settings, Consent())
            tools = environment.schemas if environment else None
            self._prompter = inputs.open_prompter(self._job, model, splits, verifier, tools)
        if self._job.record and self._job.record.get("start_adapter"):
            warn(
                "This run started from an adapter, and fast_generate with no lora_request is the bare model. "
                f'For the base arm, pass load_lora("{Run(DEFAULT).start}").'
            )
        self._adapters: dict[tuple[Path, str | None], Adapter] = {}
        self.tokenizer = self._prompter.tokenizer

    @cached_property
    def _splits(self) -> Splits:
        job = self._job
        return inputs.open_splits(job, graded=False) if job.record else read_source(job.settings).splits

    def load_lora(self, path: str | Path) -> Adapter:
        """Takes an adapter folder, or a run folder. It is checked again only when its files change."""
        folder, model = Run(Path(path)).adapter if Run(Path(path)).exists else Path(path), self._prompter.model
        key = folder.resolve(), adapter_digest(folder)
        if key not in self._adapters:
            adapter = open_adapter(folder, model)
            Probed(open_engine(model, self._job.settings, adapter), model).prove_active(adapter)
            self._adapters[key] = adapter
        return self._adapters[key]

    def fast_generate(
        self,
        prompts: str | Sequence[str],
        sampling_params: Any = None,
        lora_request: Adapter | None = None,
        use_tqdm: bool = True,
    ) -> list[RequestOutput]:
        """Unset fields are vLLM's defaults, except that `max_tokens` is the run's. No parameters at all is greedy."""
        prompter = replace(self._prompter, verbatim=True)
        settings, fields = self._job.settings, _fields(sampling_params)
        stops = [fields["stop"]] if isinstance(fields.get("stop"), str) else fields.get("stop", [])
        decoding = prompter.decoding(fields.get("max_tokens", settings.max_tokens), fields.get("temperature", 1.0))
        decoding = replace(
            decoding,
            stops=(*decoding.stops, *stops),
            end_ids=(*decoding.end_ids, *fields.get("stop_token_ids", ())),
            top_p=fields.get("top_p", 1.0),
            top_k=max(0, fields.get("top_k", 0)),
        )
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        if not all(texts):
            raise UserError("A prompt is empty. Pass text from tokenizer.apply_chat_template.")
        n, rng = fields.get("n", 1), random.Random(fields.get("seed"))
        problems = [Problem(text) for text in texts for _ in range(n)]
        engine, seeds = open_engine(prompter.model, settings, lora_request), [rng.getrandbits(31) for _ in problems]
        done = rollout(Tracked(engine) if use_tqdm else engine, Arm(prompter, lora_request), problems, decoding, seeds)
        outputs = [CompletionOutput(each.text, list(each.completion_ids), each.finish) for each in done]
        return [
            RequestOutput(text, list(done[at * n].prompt_ids), outputs[at * n : (at + 1) * n])
            for at, text in enumerate(texts)
        ]

    def dataset(self, split: str) -> Any:
        from datasets import Dataset

        if split not in ("train", "validation", "test"):
            raise UserError(f"There is no split {split!r}. Ask for train, validation or test.")
        problems = getattr(self._splits, split)
        answers = [problem.answer for problem in problems]
        if self._job.settings.verifier not in ("text", "choice", "math"):
            answers = [canonical(answer) or answer for answer in answers]
        questions = [problem.question for problem in problems]
        prompts = list(map(self._prompter.messages, problems))
        return Dataset.from_dict({"prompt": prompts, "answer": answers, "question": questions})


_loaded: dict[str, ScriptModel] = {}


def script_model(experiment: Json | None = None) -> ScriptModel:
    """By default, for the model.py, data.py and rewards.py that the script imports."""
    if experiment is None:
        experiment = settings_of(*map(import_module, ("model", "data", "rewards")))
    if (key := digest(plain(experiment))) not in _loaded:
        _loaded[key] = ScriptModel(experiment)
    return _loaded[key]


def pass_at_1(use_lora: bool, n: int | None, experiment: Json) -> float:
    job = resolve(build(EvalOptions, {"limit": n, "defaults": experiment}))
    inputs.warn_of_ignored_defaults(job)
    task = inputs.open_task(job)
    adapter = inputs.open_tuned(job, task.prompter.model) if use_lora else None  # an unfinished run has a base arm
    evaluator = Evaluator(job, task, inputs.open_weights(job, task.prompter.model, adapter))
    return fmean(each["correct"] for each in evaluator.check(evaluator.decode(use_lora)))


def _fields(params: Any) -> Json:
    if params is None:
        return {"temperature": 0.0}
    if not isinstance(params, dict):
        params = {name: getattr(params, name, None) for name in (*_SUPPORTED, *_UNSUPPORTED)}
    fields = {name: value for name, value in params.items() if value is not None}
    if odd := [name for name, value in fields.items() if name not in _SUPPORTED and _UNSUPPORTED.get(name) != value]:
        raise UserError(f"fast_generate does not support {', '.join(odd)}. It takes {', '.join(_SUPPORTED)}.")
    return fields
