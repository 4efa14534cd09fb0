"""Everything that the page knows about one run."""

from dataclasses import dataclass

from rlvr.files import Json
from rlvr.runs.results import ResultFolder


@dataclass(frozen=True)
class Findings:
    name: str
    record: Json
    """The contents of run.json; empty for a model with no run."""
    history: list[Json]
    evaluation: ResultFolder | None
    """The evaluation that the page leads with."""
    rows: list[Json]
    current: list[ResultFolder]
    """Every result for the adapter of that evaluation, newest first."""
    stale: list[ResultFolder]
    """Results for any other adapter. The page names them and shows none of their figures."""
    other_adapter: bool
    """Whether the run now holds another adapter than the one that was measured."""

    def of_kind(self, kind: str) -> list[Json]:
        return [saved.result for saved in self.current if saved.kind == kind]
