"""`rlvr contamination`: which test problems also stand in the train split, or in any corpus."""

from dataclasses import asdict
from pathlib import Path

from rlvr.data import BUILT_IN, load_test
from rlvr.data.overlap import find_overlap, is_templated, split_documents
from rlvr.data.overlap.corpus import read_corpus
from rlvr.jobs.inputs import open_splits
from rlvr.jobs.options import ContaminationOptions, takes
from rlvr.jobs.problems import kept_by, on_own_problems
from rlvr.jobs.resolve import resolve
from rlvr.jobs.saving import save
from rlvr.notices import UserError, track
from rlvr.types import Json, Splits


@takes(ContaminationOptions)
def contamination(options: ContaminationOptions) -> Json:
    """Find leaked test items."""
    job = resolve(options, needs_model=False)
    options = job.options
    splits = open_splits(job, graded=False)
    problems = splits.test[: options.limit]
    named = str(options.corpus or "")
    size, templated = None, False
    if named in BUILT_IN:
        corpus = split_documents(load_test(named), ("train", "validation", "test"))
    elif named:
        corpus = read_corpus(Path(named).expanduser(), options.encoding)
    else:
        if job.run and (options.run or on_own_problems(job) or not splits.train):
            splits = kept.as_read if (kept := kept_by(job.run, job)) else Splits((), (), ())
        if not splits.train:
            raise UserError(f"{job.settings.data} has no train split to search. Name one with --corpus or --run.")
        corpus = split_documents(splits)
        templated = is_templated(splits.train)
        size = len(splits.train) + len(splits.validation)
    found = find_overlap([problem.wording for problem in problems], track(corpus, "Searching", size))
    hits = {hit.index: asdict(hit) for hit in found}
    rows = [
        {"index": index, "id": problem.id, "question": problem.question, "flagged": index in hits} | hits.get(index, {})
        for index, problem in enumerate(problems)
    ]
    figures: Json = {
        "n": len(rows),
        "flagged": [row for row in rows if row["flagged"]],
        "templated": templated,
        "data": str(job.settings.data),
        "corpus": named or "the train split",
    }
    return save(job, "contamination", figures, rows, None)
