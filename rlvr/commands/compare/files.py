"""The arms of `rlvr compare` that are files of another tool's completions.

Each row is matched to its problem by an id or by its question, and never by its position in the file.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rlvr.commands.compare.arms import Comparison, NamedArm
from rlvr.data import Layout, load_graded
from rlvr.data.chat import FINISH_COLUMNS, cut_off_in
from rlvr.data.records import Record, column_key
from rlvr.nested import path_to
from rlvr.notices import UserError
from rlvr.rewards import Verifier
from rlvr.rewards.answers.thinking import in_think_tags
from rlvr.rewards.custom.binding import unshared
from rlvr.settings.fields import Settings, only
from rlvr.task import layout_of
from rlvr.types import Json, Problem, Rollout, Splits

_ID_COLUMNS = "custom_id", "id", "task_id", "problem_id", "question_id", "unique_id", "uid"
"""Not `index` and its like, which other tools fill with the row's position."""


@dataclass(frozen=True)
class FileArm:
    name: str
    about: Json
    rollouts: dict[int, Rollout]
    """By the position of the problem that each answers."""
    others: list[Problem]
    """The rows that answer none of the problems."""


def problems_in(arm: NamedArm, settings: Settings) -> Splits:
    """The problems of a file, for when nothing else names them. The verifier must not see this arm's completions."""
    splits, _ = _load(arm, layout_of(settings))
    id_column = _id_column(arm, splits.test[0])
    problems = []
    for problem in splits.test:
        row = _without_completion(problem, arm.own["completion_column"])
        problems.append(replace(problem, row=row, state="" if problem.question else _key(problem, id_column)))
    return replace(splits, test=tuple(problems))


def read_file(arm: NamedArm, shared: Comparison, tested: Sequence[Problem]) -> FileArm:
    settings, splits, column = shared.job.settings, shared.splits, arm.own["completion_column"]
    if settings.env:
        raise UserError(f"An environment scores episodes as they run, so it cannot score {arm.name}. Leave it out.")
    rows = _load_rows(arm, settings)
    has_finish = any(cut_off_in(Record.of(row.problem), column) is not None for row in rows)
    for at, row in enumerate(rows):
        # The gold of a code task is its tests, which a file of samples need not repeat.
        gold = "" if splits.kind == "code" else row.problem.answer
        problem = replace(row.problem, answer=gold, row=_without_completion(row.problem, column))
        rows[at] = replace(row, problem=problem, text=in_think_tags(row.text))
    row_id = _id_column(arm, rows[0].problem, tested[0])
    data_id = row_id if row_id and Record.of(tested[0]).column(row_id) else shared.options.id_column or row_id
    rollouts = _match(rows, tested, row_id, data_id, shared.verifier)
    known = {_key(problem, data_id) for problem in splits.test}  # A repeated problem may have an id of its own.
    others = [row.problem for row in rows if _key(row.problem, row_id) not in known]
    unused = len(rows) - len(rollouts)
    about: Json = {**arm.about, "matched_by": row_id or "question", "unused_rows": unused, "has_finish": has_finish}
    return FileArm(arm.name, about, rollouts, others)


def shared_positions(files: Sequence[FileArm], problems: Sequence[Problem], only_shared: bool) -> list[int]:
    """The positions of the problems that every file has. A tool that drops its failures must not gain by it."""
    for file in files:
        missing = [problem for at, problem in enumerate(problems) if at not in file.rollouts]
        if len(missing) == len(problems):
            raise UserError(
                f"No row of {file.name} answers any of the {len(problems):,} problems, such as {_describe(missing[0])}."
                " Check --data. If the file words the questions differently, match by --id-column."
            )
        if missing and not only_shared:
            raise missing_completions(file.name, missing)
    kept = [at for at in range(len(problems)) if all(at in file.rollouts for file in files)]
    if not kept:
        names = ", ".join(file.name for file in files)
        raise UserError(f"No problem is in all of {names}. Compare files that answer the same problems.")
    return kept


def missing_completions(name: str, missing: Sequence[Problem]) -> UserError:
    return UserError(
        f"{name} has no completion for {len(missing):,} problem(s), such as {_describe(missing[0])}. Add them, with an "
        "empty completion where the model gave none, or pass --only-shared to leave them out of every arm."
    )


def _load_rows(arm: NamedArm, settings: Settings) -> list[Rollout]:
    """A file may have the data's own columns, or else the finished question under a usual name."""
    own = replace(layout_of(settings), needs_gold=False)
    try:
        return _load(arm, own)[1]
    except UserError:
        with suppress(UserError):
            usual = replace(own, question_column=None, answer_column=None, template=None, to_problem=None)
            return _load(arm, usual)[1]
        raise


def _load(arm: NamedArm, layout: Layout) -> tuple[Splits, list[Rollout]]:
    columns = only({"completion_column", "question_column", "answer_column"}, arm.own)
    return load_graded(arm.source, replace(layout, **columns))


def _without_completion(problem: Problem, column: str) -> dict[str, Any]:
    hidden = {column_key(name) for name in (column, *FINISH_COLUMNS)}
    row = {name: unshared(value) for name, value in problem.row.items() if column_key(str(name)) not in hidden}
    for holder, key in path_to(row, column)[-1:]:
        if isinstance(holder, dict | list):  # Only these were copied, so only these are safe to change.
            del holder[key]
    return row


def _id_column(arm: NamedArm, *problems: Problem) -> str | None:
    """The column that matches the sources which these problems come from, or None to match by the question."""
    if arm.own["id_column"] or all(each.question for each in problems):
        return arm.own["id_column"]
    for name in _ID_COLUMNS:
        if all(Record.of(each).column(name) for each in problems):
            return name
    raise Record.of(next(each for each in problems if not each.question)).column_error(
        "no question, and no id that the other arms share, so nothing shows which problem it answers",
        "Name a column with --question-column or --id-column, or build the question with --template.",
    )


def _key(problem: Problem, id_column: str | None = None) -> str:
    if id_column is None:
        return " ".join(problem.wording.split())
    record = Record.of(problem)
    return record.text(record.require(id_column, "Give --id-column one that the data and every file have.")).strip()


def _match(
    rows: Sequence[Rollout], problems: Sequence[Problem], row_id: str | None, data_id: str | None, verifier: Verifier
) -> dict[int, Rollout]:
    """The row that answers each problem, by the problem's position. A row that only repeats another counts once."""
    by_key: dict[str, dict[int, Problem]] = defaultdict(dict)
    for at, problem in enumerate(problems):
        by_key[_key(problem, data_id)][at] = problem
    by_question = {_key(problem): problem for problem in problems if problem.question}
    columns = [name for name in verifier.columns if name not in (row_id, data_id)]
    found: dict[int, Rollout] = {}
    for row in rows:
        if not (candidates := by_key.get(_key(row.problem, row_id))):
            continue
        at = _choose_problem(row.problem, candidates, verifier)
        asked = by_question.get(_key(row.problem))
        if asked and _key(asked) != _key(problems[at]):
            raise UserError(
                f"{row.problem.origin.where} has the {row_id} of {problems[at].origin.where}, but the question of "
                f"{asked.origin.where}. Correct the ids, or leave out --id-column."
            )
        if columns:
            _check_columns(row.problem, problems[at], columns)
        first = found.setdefault(at, row)
        if first.transcript != row.transcript or first.finish != row.finish:
            raise UserError(
                f"{first.problem.origin.where} and {row.problem.origin.where} are different completions of one "
                "problem. An arm has one for each, so keep one, or give each sample a file of its own."
            )
    return {at: replace(row, problem=problems[at]) for at, row in found.items()}


def _choose_problem(row: Problem, candidates: dict[int, Problem], verifier: Verifier) -> int:
    """Problems with the same key are told apart by their golds, then their earlier turns, then their other columns."""
    first = next(iter(candidates.values()))

    def where(holds: Callable[[Problem], bool]) -> dict[int, Problem]:
        return {at: each for at, each in candidates.items() if holds(each)}

    if row.answer and first.answer:
        identical = where(lambda each: each.answer == row.answer)
        candidates = identical or where(lambda each: _same_gold(verifier, row.answer, each.answer))
    if not candidates:
        raise UserError(
            f'{row.origin.where} has {row.answer[:60]!r} under "{row.origin.gold_column}", but the same problem in '
            f"{first.origin.where} has the gold answer {first.answer[:60]!r}. Correct one of them, or rename that "
            "column if it holds no gold."
        )
    candidates = where(lambda each: each.history == row.history) or candidates
    differing = [name for name in row.row if len({repr(each.row.get(name)) for each in candidates.values()}) > 1]
    matching = where(lambda each: all(each.row.get(name) == row.row[name] for name in differing))
    if len(matching) != 1:
        raise UserError(
            f"{row.origin.where} could answer any of {len(candidates)} problems, such as {first.origin.where}. "
            "Give it the columns that tell them apart, or name a column of unique ids with --id-column."
        )
    return next(iter(matching))


def _same_gold(verifier: Verifier, first: str, second: str) -> bool:
    """Whether the verifier takes two golds, such as 72 and 72.0, for the same answer."""
    stated = verifier.reference(first) if verifier.by_gold else None
    return stated is not None and verifier.check(stated, second, False).correct


def _check_columns(row: Problem, problem: Problem, columns: Sequence[str]) -> None:
    """A row is graded with the problem's columns, so the two must agree on those that the verifier reads."""
    in_file, in_data = Record.of(row), Record.of(problem)
    for name in filter(in_file.column, columns):
        found, expected = in_file.native(name), in_data.native(name)
        is_gold = name == problem.origin.gold_column and in_file.column(name) == row.origin.gold_column
        is_question = str(found).split() == str(expected).split() == problem.question.split()
        agrees = found == expected or in_file.get(name) == in_data.get(name)  # A CSV file may hold 7 as text.
        if not (agrees or is_gold or is_question):
            raise UserError(
                f'{in_file.where} has {found!r:.60} under "{name}", but the same problem in {in_data.where} has '
                f"{expected!r:.60}, and the verifier can read that column. Compare files of the same problems. If "
                "the verifier does not need the column, have it name those that it does, or pass --data without it."
            )


def _describe(problem: Problem) -> str:
    return f"{(problem.question or problem.state)[:60]!r} ({problem.origin.where})"
