"""`rlvr contamination`: which test problems also stand in the train split, or in any corpus."""

from dataclasses import asdict
from pathlib import Path

from pydantic import Field

from rlvr.commands.options import LayeredOptions, SubjectOptions
from rlvr.commands.subject import Subject
from rlvr.config import DataSettings
from rlvr.console import track
from rlvr.data import find_overlap, load_test, read_corpus
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.task import BUILT_IN, documents, templated


class Options(DataSettings, LayeredOptions):
    corpus: str | None = None
    """A text or data file, a folder, or a built-in data set, to search in place of the train split."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first N items."""


class _Options(Options, SubjectOptions):
    pass


def contamination(options: Options) -> Json:
    subject = Subject(_Options(**options.given), needs_model=False)
    problems, alike = subject.problems, False
    if options.corpus in BUILT_IN:
        corpus = documents(load_test(options.corpus), ("train", "validation", "test"))
    elif options.corpus:
        corpus = read_corpus(Path(options.corpus).expanduser())
    else:
        splits = subject.splits if subject.splits.train and not options.run else subject.training_splits
        if not splits.train:
            raise UserError(f"{subject.settings.data} has no train split to search. Name one with --corpus or --run.")
        corpus, alike = documents(splits), templated(splits.train)
    hits = {hit.index: asdict(hit) for hit in find_overlap([p.question for p in problems], track(corpus, "Searching"))}
    rows = [
        {"index": index, "id": problem.id, "question": problem.question, "flagged": index in hits} | hits.get(index, {})
        for index, problem in enumerate(problems)
    ]
    figures = {"n": len(rows), "flagged": [row for row in rows if row["flagged"]], "templated": alike}
    about = {"data": subject.settings.data, "corpus": options.corpus or "the train split"}
    return subject.save("contamination", figures | about, rows, models=False)
