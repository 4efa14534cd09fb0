"""What training and evaluation must agree on: the problems, the prompt and the verifier."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rlvr.config import DataSettings, Settings, Strict, Switch, TaskSettings
from rlvr.console import track
from rlvr.data import Document, Layout, Overlap, find_overlap, load_splits
from rlvr.data.sources import HUB_NAMES
from rlvr.errors import UserError
from rlvr.files import Json, digest
from rlvr.model import Completion, Model, Prompter, design_prompt
from rlvr.rewards import Verifier, load_verifier
from rlvr.types import Problem, Score, Splits

BUILT_IN = ("demo", "demo-unseen", *HUB_NAMES)
COPIES = ("exact", "copy")


class CodeConsent(Strict):
    """Never read from a run or a config file: the user says it each time."""

    allow_code: Switch = False
    """Run the code that the model writes, in a sandbox."""
    unsafe_no_sandbox: Switch = False
    """With --allow-code, run that code with no sandbox, as you, on your files."""


@dataclass(frozen=True, slots=True)
class Attempt:
    completion: Completion
    verdict: Score


@dataclass(frozen=True)
class Task:
    splits: Splits
    prompter: Prompter
    verifier: Verifier

    def grade(self, problems: Sequence[Problem], completions: Sequence[Completion]) -> list[Attempt]:
        """Both the correctness reward and every score come from here."""

        def attempt(problem: Problem, completion: Completion) -> Attempt:
            return Attempt(completion, self.verifier.check(completion.text, problem.answer, completion.cut_off))

        if self.verifier.name != "code":  # a user's function may not be safe in threads
            return list(track(map(attempt, problems, completions), "Checking", len(problems)))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            return list(track(pool.map(attempt, problems, completions), "Running tests", len(problems)))


def layout(settings: DataSettings) -> Layout:
    return Layout(settings.question_column, settings.answer_column, settings.decimal)


def splits_of(settings: Settings) -> Splits:
    return load_splits(settings.data, layout(settings), validation_size=settings.validation_size)


def portable(layer: Json) -> Json:
    """The settings, with paths that still mean the same files from another working directory."""

    def absolute(name: str) -> str:
        for path, suffix in ((name, ""), (name.rpartition(":")[0], name[name.rfind(":") :])):
            if path and os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 (any string may come)
                return f"{Path(path).expanduser().resolve()}{suffix}"
        return name

    paths: Json = {"reward": tuple(map(absolute, layer["reward"]))} if "reward" in layer else {}
    paths |= {key: absolute(layer[key]) for key in ("model", "data") if layer.get(key) not in (None, *BUILT_IN)}
    return layer | paths | ({"verifier": absolute(layer["verifier"])} if ":" in layer.get("verifier", "") else {})


def leaks(test: Sequence[Problem], splits: Splits) -> list[Overlap]:
    """Test problems that training saw. In data made from templates, only true copies count."""
    hits = find_overlap([problem.question for problem in test], documents(splits))
    copies = [hit for hit in hits if hit.kind in COPIES]
    return copies if len(copies) < len(hits) and templated(splits.train) else hits


def documents(splits: Splits, names: Sequence[str] = ("train", "validation")) -> Iterator[Document]:
    for name in names:
        for index, problem in enumerate(getattr(splits, name)):
            yield Document(f"{name} problem {index}", problem.question)


def templated(train: Sequence[Problem]) -> bool:
    """Whether the train split resembles itself, in which case a test problem that resembles it is no news."""
    sample = min(100, len(train) // 2)
    rest = Splits(tuple(train[sample:2000]), (), ())
    hits = find_overlap([problem.question for problem in train[:sample]], documents(rest)) if sample else []
    return sum(hit.kind not in COPIES for hit in hits) > sample / 10


def fingerprint(problems: Sequence[Problem]) -> Json:
    return {"n": len(problems), "hash": digest([problem.id for problem in problems])}


def open_verifier(name: str, splits: Splits, consent: CodeConsent) -> Verifier:
    if name == "auto":
        name = "code" if splits.kind == "code" else "number"
    if name == "code" and splits.kind != "code":
        raise UserError("The code verifier needs tasks in HumanEval's format. Pass such --data, or another --verifier.")
    if name == "code" and not consent.allow_code:
        raise UserError("These tasks are checked by running code that the model writes. Pass --allow-code to agree.")
    return load_verifier(name, sandboxed=not consent.unsafe_no_sandbox)


def new_prompter(model: Model, settings: TaskSettings, splits: Splits) -> Prompter:
    """The worked examples are the first problems of the train split. Code tasks take none."""
    if splits.kind == "code":
        return Prompter(model, design_prompt(model, settings, code=True))
    if settings.shots > len(splits.train):
        raise UserError(
            f"--shots {settings.shots} needs that many training problems, and {settings.data} has "
            f"{len(splits.train)}. Lower --shots, or pass a folder with a train split as --data."
        )
    return Prompter(model, design_prompt(model, settings, splits.train[: settings.shots]))
