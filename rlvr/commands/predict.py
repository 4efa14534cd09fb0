"""`rlvr predict`: answer a file of questions with the tuned model, and write its rows again with the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from rlvr.data import load_questions, local_files
from rlvr.data.writers import check_writable, write_table
from rlvr.environments import Environment
from rlvr.evaluation.arms import Weights
from rlvr.jobs.inputs import open_base, open_prompter, open_tuned, open_weights
from rlvr.jobs.options import PredictOptions, takes
from rlvr.jobs.problems import READERS, check_trusted
from rlvr.jobs.resolve import Job, resolve
from rlvr.model import Adapter, Generator, Tracked
from rlvr.notices import UserError, note
from rlvr.prompt import Prompter
from rlvr.rewards import load_verifier
from rlvr.rewards.custom import user_function
from rlvr.rewards.verifiers import is_own
from rlvr.rewards.verifiers.custom import extracted_by
from rlvr.rewards.verifiers.text import answer_spans
from rlvr.rollout import Arm, rollout
from rlvr.runs.problems import as_json, read_problems
from rlvr.task import layout_of, open_environment, source_of
from rlvr.types import Json, Origin, Problem, Rollout, Splits


@takes(PredictOptions)
def predict(options: PredictOptions) -> Json:
    """Answer a file of questions that has no gold answers."""
    job = resolve(options)
    if "data" not in options.given:  # a config file's data is for training
        raise UserError("Pass --data FILE: the questions to answer.")
    output = Path(job.options.output).expanduser() if job.options.output else None
    check_trusted(job, job.settings, READERS)
    trained_column = job.record["settings"]["question_column"] if job.record else None
    rows, problems = load_questions(source_of(job.settings.data), layout_of(job.settings), trained_column)
    if output:
        _check_output(output, job.options)
        check_writable(output, rows)

    answerer = open_answerer(job)
    weights = answerer.weights
    # Replies to the user's new data stay out of the run, which may be shared.
    progress = output and output.with_name(f".{output.name}.partial")
    engine = replace(weights.cached, path=progress) if progress else Tracked(weights.engine)
    replies = answerer.answer(engine, weights.adapter, list(problems.values()))

    names = _free_names(replies[0], {column for row in rows for column in row})
    by_row = dict(zip(problems, replies, strict=True))
    rows = [row | {names[key]: by_row.get(at, {}).get(key) for key in names} for at, row in enumerate(rows)]
    unanswered = sum(each["answer"] is None for each in replies)
    counts = {"n": len(replies), "cut_off": sum(each["cut_off"] for each in replies), "no_answer": unanswered}
    if not (output and progress):
        return counts | {"rows": as_json(rows)}
    write_table(output, rows)
    progress.unlink()
    return counts | {"output": str(output)}


def _check_output(output: Path, options: PredictOptions) -> None:
    if output.resolve() in local_files(options.data):
        raise UserError(f"{output} is also the --data. Pass another --output.")
    if output.is_dir() or (output.exists() and not options.overwrite):
        raise UserError(f"{output} exists. Pass another --output, or --overwrite to replace that file.")


def _free_names(reply: Json, taken: set[str]) -> dict[str, str]:
    """A column for each part of a reply. None replaces a column of the user's."""
    names = {key: key for key in reply}
    for key in names:
        while names[key] in taken:
            names[key] = f"predicted_{names[key]}"
        if names[key] != key:
            note(f'The data has a column "{key}", so the model\'s is written as "{names[key]}".')
    return names


@dataclass(frozen=True)
class Answerer:
    """Answers questions that have no gold, here and in `rlvr ask`. No verifier of the user's is called."""

    prompter: Prompter
    environment: Environment | None
    weights: Weights
    max_tokens: int
    answer_in: Callable[[Rollout], str | None]

    def answer(self, engine: Generator, adapter: Adapter | None, problems: Sequence[Problem]) -> list[Json]:
        """Each problem's greedy `completion`, its `answer`, whether it was `cut_off`, and any `turns`."""
        arm, decoding = Arm(self.prompter, adapter, self.environment), self.prompter.decoding(self.max_tokens)
        return [
            {"completion": each.text, "answer": self.answer_in(each), "cut_off": each.cut_off}
            | ({"turns": list(each.turns)} if each.turns else {})
            for each in rollout(engine, arm, problems, decoding)
        ]


def open_answerer(job: Job[Any]) -> Answerer:
    check_trusted(job, job.settings, ("verifier", "tools", "env"))
    environment, answer_in = open_environment(job.settings, job.options.consent), _answer_reader(job)
    model, no_problems = open_base(job), Splits((), (), (), job.record["data"]["kind"] if job.record else "answer")
    prompter = open_prompter(job, model, no_problems, tools=environment.schemas if environment else [])
    weights = open_weights(job, model, open_tuned(job, model))
    return Answerer(prompter, environment, weights, job.settings.max_tokens, answer_in)


def _answer_reader(job: Job[Any]) -> Callable[[Rollout], str | None]:
    """The verifier's own reading, where it has one that needs no gold. Otherwise the text in the usual place."""
    given = job.settings.verifier
    if is_own(given):
        user = user_function(given)
        return partial(extracted_by, user, job.settings.time_limit) if user.extract_answer else _as_written
    if given == "auto" and job.record:
        given = job.record["verifier"]["name"]
    if given in ("number", "math", "choice"):
        kept = read_problems(job.run, job.record["data"]) if job.run and job.record else None
        has_commas = job.settings.decimal == "comma" or (kept and any(p.origin.comma_gold for p in kept.as_read.test))
        blank, verifier = Problem("", "0", origin=Origin(comma_gold="0" if has_commas else "")), load_verifier(given)
        return lambda reply: verifier([replace(reply, problem=blank)])[0].answer
    return (lambda reply: None if reply.cut_off else reply.text) if given == "code" else _as_written


def _as_written(reply: Rollout) -> str | None:
    spans, _ = answer_spans(reply.text, reply.cut_off)
    return reply.text[slice(*spans[-1])] if spans else None
