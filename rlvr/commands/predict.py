"""`rlvr predict`: answer a file of questions with the tuned model, and write its rows again with the answers."""

from dataclasses import replace
from pathlib import Path

from rlvr.data import load_questions, local_files
from rlvr.data.writers import check_writable, write_table
from rlvr.jobs.answering import open_answerer
from rlvr.jobs.options import PredictOptions, takes
from rlvr.jobs.problems import READERS, check_trusted
from rlvr.jobs.resolve import resolve
from rlvr.model import Tracked
from rlvr.notices import UserError, note
from rlvr.runs.problems import as_json
from rlvr.task import layout_of, source_of
from rlvr.types import Json


@takes(PredictOptions)
def predict(options: PredictOptions) -> Json:
    """Answer a file of questions that has no gold answers."""
    if "data" not in options.given:  # a config file's data is for training
        raise UserError("Pass --data FILE: the questions to answer.")
    job = resolve(options)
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
    partial = output and output.with_name(f".{output.name}.partial")
    engine = replace(weights.cached, path=partial) if partial else Tracked(weights.engine)
    replies = answerer.answer(engine, weights.adapter, list(problems.values()))

    names = _free_names(replies[0], {column for row in rows for column in row})
    by_row = dict(zip(problems, replies, strict=True))
    rows = [row | {names[key]: by_row.get(at, {}).get(key) for key in names} for at, row in enumerate(rows)]
    counts = {
        "n": len(replies),
        "cut_off": sum(each["cut_off"] for each in replies),
        "no_answer": sum(each["answer"] is None for each in replies),
    }
    if not (output and partial):
        return counts | {"rows": as_json(rows)}
    write_table(output, rows)
    partial.unlink()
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
