"""`rlvr judge`: a second model's opinion of two answers, for prompts that no verifier can check."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from rlvr.commands.options import SubjectOptions
from rlvr.commands.subject import Subject
from rlvr.config import ModelSettings, Switch, build, only
from rlvr.console import note
from rlvr.data.pairs import Pair, PairFile, read_pairs
from rlvr.errors import UserError
from rlvr.evaluation.judging.endpoint import Endpoint
from rlvr.evaluation.judging.family import named_alike, share_vocabulary
from rlvr.evaluation.judging.local import LocalJudge
from rlvr.evaluation.judging.pairs import Judge, judge_pairs
from rlvr.evaluation.judging.remote import RemoteJudge
from rlvr.evaluation.judging.stats import summarise
from rlvr.files import Json
from rlvr.model import Completion, Prompter, Request, design_prompt
from rlvr.model.prompt import CLOSING_TAG

ARMS = "base", "tuned"
ANSWER_TOKENS = 512
"""A run's own budget is sized for its task, which may need only a line."""


class Options(ModelSettings, SubjectOptions):
    data: str = ""
    """A file of answer pairs, or of prompts for base and tuned to answer."""
    judge: str = ""
    """The judge: a hub id or a model folder, or with --judge-url the model's name there."""
    judge_url: str | None = None
    """An OpenAI-compatible address, ending in /v1 or the like. Any key goes in RLVR_JUDGE_API_KEY."""
    judge_max_tokens: int = Field(default=1024, ge=1)
    """The most tokens in a reply from the endpoint."""
    judge_concurrency: int = Field(default=4, ge=1, le=64)
    """Requests that the endpoint gets at once."""
    judge_timeout: float = Field(default=120, gt=0, le=86400)
    """Seconds to wait for a reply from the endpoint."""
    question_column: str | None = None
    """The column that holds the prompt, if its name is unusual."""
    first_column: str | None = None
    """The column that holds the first answer, if its name is unusual."""
    second_column: str | None = None
    """The column that holds the second answer, whose win rate is reported."""
    label_column: str | None = None
    """The column that holds the human preference, if its name is unusual."""
    max_tokens: int = Field(ANSWER_TOKENS, ge=1)
    """The most tokens in an answer from base or tuned; 512 by default."""
    prompt_style: Literal["auto", "chat", "plain"] = "auto"
    """How base and tuned are asked; auto is chat for an instruct model and plain for a pretrained one."""
    fresh: Switch = False
    """Ignore saved completions and saved verdicts."""


def judge(options: Options) -> Json:
    file = _read(options)
    subject = Subject(options, needs_model=file.sides is None)
    referee = _open_judge(options, subject)
    pairs = file.pairs[: options.limit]
    about: Json = {"sides": list(file.sides or ARMS), "file_size": len(file.pairs), "judge": referee.record}
    if file.sides:
        rows = judge_pairs(referee, pairs)
        ours = "model" in options.given or (subject.run and file.sides == ARMS)
        authors = file.authors | ({subject.settings.model} if ours else set())
        about["same_family"] = _named_alike(referee, authors)
    else:
        rows = _answer_and_judge(subject, referee, pairs)
        about |= {
            "same_family": _named_alike(referee, [subject.model.name])
            or (isinstance(referee, LocalJudge) and share_vocabulary(referee.model, subject.model)),
            "max_tokens": _budget(subject),
            "cut_off": {arm: sum(row["finish"][arm] == "length" for row in rows) for arm in ARMS},
        }
    figures = summarise(rows)
    unread = figures["unreadable"]
    about["ok"] = not unread["pairs"] or figures["position"]["n"] > 0
    return subject.save("judge", figures | about, rows, models=file.sides is None)


def _read(options: Options) -> PairFile:
    if not options.data:
        raise UserError("Pass --data FILE: answer pairs, or prompts for base and tuned to answer.")
    if not options.judge:
        raise UserError("Pass --judge MODEL: a hub id or a folder, or a model's name at --judge-url.")
    first, second = options.first_column, options.second_column
    if (first or second) and not (first and second and first != second):
        raise UserError("--first-column and --second-column go together, and name two different columns.")
    answers = (first, second) if first and second else None
    file = read_pairs(Path(options.data).expanduser(), options.question_column, answers, options.label_column)
    if file.sides and options.adapter:
        raise UserError(
            f"{options.data} already holds both answers, so --adapter would do nothing. Drop it, or pass "
            "a file of prompts alone."
        )
    return file


def _open_judge(options: Options, subject: Subject) -> Judge:
    if options.judge_url is None:  # the revision is the judged model's; the choices of hardware serve both
        chosen = only(ModelSettings, subject.chosen) | {"model": options.judge, "revision": None}
        return LocalJudge.open(build(ModelSettings, chosen))
    endpoint = Endpoint(options.judge_url, options.judge, options.judge_max_tokens, options.judge_timeout)
    return RemoteJudge(endpoint, subject.evals / ".verdicts.jsonl", options.judge_concurrency, options.fresh)


def _named_alike(referee: Judge, authors: Collection[str]) -> bool | None:
    """None where nothing says who wrote the answers."""
    return any(named_alike(referee.record["name"], author) for author in authors) if authors else None


def _budget(subject: Subject) -> int:
    return subject.chosen.get("max_tokens", ANSWER_TOKENS)


def _answer_and_judge(subject: Subject, referee: Judge, prompts: Sequence[Pair]) -> list[Json]:
    answers = _answers(subject, [prompt.question for prompt in prompts])
    pairs = [
        replace(prompt, first=_visible(base), second=_visible(tuned))
        for prompt, (base, tuned) in zip(prompts, answers, strict=True)
    ]
    return [
        row | {"finish": {"base": base.finish, "tuned": tuned.finish}}
        for row, (base, tuned) in zip(judge_pairs(referee, pairs), answers, strict=True)
    ]


def _answers(subject: Subject, questions: Sequence[str]) -> list[tuple[Completion, Completion]]:
    """Greedy answers of base and tuned to the bare prompts: the task's format has no place here."""
    if subject.adapter is None:
        raise UserError(
            "The file holds prompts alone, and one model gives nothing to compare. Pass --adapter or --run; "
            "or, if the file does hold answers, name them with --first-column and --second-column."
        )
    note(f"The file holds no answers, so base and tuned answer its prompts ({len(questions)}).")
    prompt = design_prompt(subject.model, subject.settings.model_copy(update={"instruction": ""}))
    prompter = Prompter(subject.model, replace(prompt, stops=[s for s in prompt.stops if s != CLOSING_TAG]))
    ids = prompter.ids(questions, _budget(subject))
    requests = [Request(tokens, adapter) for adapter in (None, subject.adapter) for tokens in ids]
    done = subject.arms.complete(requests, prompter.decoding(_budget(subject)))
    completions = [prompter.read(tokens) for tokens in done]
    return list(zip(completions[: len(ids)], completions[len(ids) :], strict=True))


def _visible(completion: Completion) -> str:
    """What a reader would be shown: the text after any think block."""
    return completion.text.rpartition("</think>")[2].strip()
