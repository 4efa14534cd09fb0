"""The names that Unsloth's GRPO tutorial scripts use, served by whichever engine this machine has."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlvr.commands import evaluate
from rlvr.commands.subject import Subject
from rlvr.commands.train import choose, resolve
from rlvr.config import TaskSettings, build, only
from rlvr.console import track
from rlvr.errors import UserError
from rlvr.files import Json, digest
from rlvr.model import Adapter, Request, open_adapter, open_engine
from rlvr.rewards import canonical
from rlvr.runs.folder import DEFAULT, Run
from rlvr.task import splits_of

_UNSUPPORTED = {
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "min_tokens": 0,
}
_SUPPORTED = (
    "n",
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "seed",
    "stop",
    "stop_token_ids",
    "include_stop_str_in_output",
)


@dataclass(frozen=True)
class Output:
    text: str
    token_ids: list[int]
    finish_reason: str


@dataclass(frozen=True)
class Result:
    prompt: str
    prompt_token_ids: list[int]
    outputs: list[Output]


class ScriptModel:
    """The default run's model; before there is a run, the one that `python train.py` would train."""

    def __init__(self, experiment: Json) -> None:
        if Run(DEFAULT).exists:
            self._subject = Subject(evaluate.Options())
        else:
            settings = resolve(*choose(evaluate.Options(), experiment))
            self._subject = Subject(build(evaluate.Options, only(TaskSettings, settings.given)))
            self._subject.splits = splits_of(settings)
        record = self._subject.record
        self._prompter = self._subject.prompter_for(record["data"]["kind"] if record else self._subject.splits.kind)
        self._adapters: dict[tuple, Adapter] = {}
        self.tokenizer = self._prompter.tokenizer

    def load_lora(self, path: str | Path) -> Adapter:
        """Takes an adapter folder, or a run folder. It is read again only when its files change."""
        folder = Run(Path(path)).lora if Run(Path(path)).exists else Path(path)
        stamp = (folder.resolve(), *(file.stat().st_mtime_ns for file in sorted(folder.glob("adapter_*"))))
        if stamp not in self._adapters:
            adapter = open_adapter(folder, self._subject.model)
            self._subject.arms_with(adapter).prove_active()
            self._adapters[stamp] = adapter
        return self._adapters[stamp]

    def fast_generate(
        self,
        prompts: str | Sequence[str],
        sampling_params: Any = None,
        lora_request: Adapter | None = None,
        use_tqdm: bool = True,
    ) -> list[Result]:
        """Unset fields are vLLM's defaults, except that `max_tokens` is the run's. No parameters at all is greedy."""
        prompter, subject, fields = self._prompter, self._subject, _fields(sampling_params)
        stops = [fields["stop"]] if isinstance(fields.get("stop"), str) else fields.get("stop", [])
        decoding = prompter.decoding(
            fields.get("max_tokens", subject.settings.max_tokens), fields.get("temperature", 1.0)
        )
        decoding = replace(
            decoding,
            stops=(*decoding.stops, *stops),
            end_ids=(*decoding.end_ids, *fields.get("stop_token_ids", ())),
            top_p=fields.get("top_p", 1.0),
            top_k=max(0, fields.get("top_k", 0)),
        )
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        encoded, n = [prompter.encode(text) for text in texts], fields.get("n", 1)
        for text, ids in zip(texts, encoded, strict=True):
            if not ids:
                raise UserError("A prompt is empty. Pass text from tokenizer.apply_chat_template.")
            subject.model.check_fits(len(ids), decoding.max_tokens, f"The prompt {text[:50]!r}")
        rng = random.Random(fields.get("seed"))
        requests = [Request(ids, lora_request, rng.getrandbits(31)) for ids in encoded for _ in range(n)]
        finished = open_engine(subject.model, subject.settings, lora_request).generate(requests, decoding)
        outputs = []
        for _, (ids, _) in sorted(track(finished, "Decoding", len(requests)) if use_tqdm else finished):
            completion = prompter.read(ids, decoding.stops)
            outputs.append(
                Output(completion.text, list(ids), "stop" if ids[-1] in decoding.end_ids else completion.finish)
            )
        return [Result(text, list(encoded[at]), outputs[at * n : (at + 1) * n]) for at, text in enumerate(texts)]

    def dataset(self, split: str) -> Any:
        from datasets import Dataset

        if split not in ("train", "validation", "test"):
            raise UserError(f"There is no split {split!r}. Ask for train, validation or test.")
        problems = getattr(self._subject.splits, split)
        numeric = self._subject.settings.verifier not in ("text", "math")
        return Dataset.from_dict(
            {
                "prompt": [self._prompter.prompt.messages(problem.question) for problem in problems],
                "answer": [(numeric and canonical(problem.answer)) or problem.answer for problem in problems],
                "question": [problem.question for problem in problems],
            }
        )


_loaded: dict[str, ScriptModel] = {}


def script_model(experiment: Json) -> ScriptModel:
    if (key := digest(experiment)) not in _loaded:
        _loaded[key] = ScriptModel(experiment)
    return _loaded[key]


def pass_at_1(use_lora: bool, n: int | None, experiment: Json) -> float:
    subject = Subject(build(evaluate.Options, {"limit": n}), experiment)
    arms = subject.arms if use_lora else subject.arms_with(None)
    attempts = arms.attempt(subject.task, subject.problems, subject.prompter.decoding(subject.settings.max_tokens))
    return sum(attempt.verdict.correct for attempt in attempts["tuned" if use_lora else "base"]) / len(subject.problems)


def _fields(params: Any) -> Json:
    if params is None:
        return {"temperature": 0.0}
    if not isinstance(params, dict):
        params = {name: getattr(params, name, None) for name in (*_SUPPORTED, *_UNSUPPORTED)}
    fields = {name: value for name, value in params.items() if value is not None}
    if odd := [name for name, value in fields.items() if name not in _SUPPORTED and _UNSUPPORTED.get(name) != value]:
        raise UserError(f"fast_generate does not support {', '.join(odd)}. It takes {', '.join(_SUPPORTED)}.")
    return fields
