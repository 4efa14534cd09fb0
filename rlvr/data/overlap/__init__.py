"""Which test items also appear in a corpus.

The test items are indexed and the corpus streams past, so memory does not grow with the corpus. Overlap is
measured against the test item, in one stretch of one document: a copy counts however long the text around
it, and phrases scattered through a book do not add up to one. Token sequences are kept as their 64-bit hashes.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from rlvr.data.overlap.corpus import Document
from rlvr.data.overlap.words import OPERATORS, RUN, TextWords
from rlvr.notices import UserError, track
from rlvr.types import Problem, Span, Splits

OverlapKind = Literal["exact", "copy", "numbers changed", "partial"]
_Match = tuple[list[int], OverlapKind, float, Span]
"""The test items that a text matches, in what way, what share of their wording it has, and where."""

PARTIAL_SHARE, PARTIAL_RUNS = 0.5, 5
"""A partial copy has at least this share of an item's own runs, and at least this many of them."""
STOCK_ITEMS = 5
"""A run that more wordings than this share is a stock phrase, and is not their own."""
QUOTABLE_TOKENS = 4
"""An item shorter than this turns up by chance inside sentences, so it must fill a line."""

_STRENGTH: dict[OverlapKind, int] = {"partial": 0, "numbers changed": 1, "copy": 2, "exact": 3}


@dataclass(frozen=True, slots=True)
class Overlap:
    index: int
    """The test item's position, from zero."""
    kind: OverlapKind
    """An "exact" hit is a whole document. A "copy" has the same words and numbers, inside any text."""
    share: float
    """How much of the item's wording was found, numbers and stock phrases aside."""
    where: str
    excerpt: str
    """The matching part of the source."""


def find_overlap(questions: Sequence[str], corpus: Iterable[Document], only_copies: bool = False) -> list[Overlap]:
    """The strongest hit for each flagged question, in the questions' order. The first of equals wins."""
    index = _Index(questions, only_copies)
    best: dict[int, Overlap] = {}
    for document in corpus:
        for items, kind, share, (start, end) in index.matches(document.text):
            for item in items:
                if item not in best or (_STRENGTH[kind], share) > (_STRENGTH[best[item].kind], best[item].share):
                    best[item] = Overlap(item, kind, share, document.where, document.text[start:end])
    return [best[item] for item in sorted(best)]


def leaked_problems(test: Sequence[Problem], splits: Splits) -> list[Overlap]:
    """The test problems that training saw. In data that was made from templates, only true copies count."""
    corpus = track(split_documents(splits), "Checking for overlap", len(splits.train) + len(splits.validation))
    return find_overlap([problem.wording for problem in test], corpus, only_copies=is_templated(splits.train))


def leaking_ids(splits: Splits) -> frozenset[str]:
    """The ids of the train and validation problems that give a test problem away, by the same rule."""
    index = _Index([problem.wording for problem in splits.test], only_copies=is_templated(splits.train))
    problems = (*splits.train, *splits.validation)
    checked = track(problems, "Checking for overlap", len(problems))
    return frozenset(each.id for each in checked if any(index.matches(each.wording)))


def unseen(problems: Sequence[Problem], seen: Collection[str]) -> list[Problem]:
    """The problems whose ids are not among those `seen` in training. There must be at least one."""
    rest = [problem for problem in problems if problem.id not in seen]
    if not rest:
        raise UserError(
            f"Training saw all {len(problems):,} of these problems, or ones that overlap them, so they can show no "
            "lift. Pass problems that it has not seen as --data."
        )
    return rest


def split_documents(splits: Splits, names: Sequence[str] = ("train", "validation")) -> Iterator[Document]:
    for name in names:
        for index, problem in enumerate(getattr(splits, name)):
            yield Document(f"{name} problem {index}", problem.wording)


def is_templated(train: Sequence[Problem]) -> bool:
    """Whether train problems resemble each other. If they do, a test problem that resembles them is not a leak."""
    sample = min(100, len(train) // 2)
    rest = Splits(tuple(train[sample:2000]), (), ())
    hits = find_overlap([problem.wording for problem in train[:sample]], split_documents(rest)) if sample else []
    return sum(hit.kind not in ("exact", "copy") for hit in hits) > sample / 10


class _Index:
    """The test items, grouped in several ways. Items that differ only in their numbers share one wording."""

    def __init__(self, questions: Sequence[str], only_copies: bool) -> None:
        self.only_copies = only_copies
        self.by_text: dict[str, list[int]] = defaultdict(list)
        self.by_tokens: dict[int, dict[tuple | None, list[int]]] = defaultdict(dict)
        """By their hashed tokens, and then by the symbols of their drawing, which a copy must have too, or None."""
        self.by_wording: dict[int, list[int]] = defaultdict(list)
        self.short_lengths: dict[str, set[int]] = defaultdict(set)
        """By their first token, the lengths of the items that have too few words for runs, and must match whole."""
        self.runs: dict[int, Sequence[int]] = {}
        self.lengths: dict[int, set[int]] = defaultdict(set)
        """By their first run, the lengths of the wordings."""
        self.holders: dict[int, tuple[int, ...]] = {}
        """The wordings that hold each run, up to one more than `STOCK_ITEMS`."""
        for item, question in enumerate(track(questions, "Indexing the test problems", len(questions))):
            self._add(item, question)

        self.most_holders = min(STOCK_ITEMS, max(2, len(self.runs) // 2))
        self.own_runs = {
            wording: sum(len(self.holders[run]) <= self.most_holders for run in set(runs))
            for wording, runs in self.runs.items()
        }

    def _add(self, item: int, question: str) -> None:
        words = TextWords(question)
        self.by_text[question.strip()].append(item)
        if not words.tokens:
            return
        drawing = words.symbols(0, len(words.tokens)) if words.has_drawing else None
        self.by_tokens[hash(words.tokens)].setdefault(drawing, []).append(item)
        if words.word_count < RUN:
            self.short_lengths[words.tokens[0]].add(len(words.tokens))
            return
        wording = hash(words.masked)
        self.by_wording[wording].append(item)
        if wording not in self.runs:
            self.runs[wording] = words.runs
            self.lengths[words.runs[0]].add(len(words.tokens))
            for run in set(words.runs):
                if len(holders := self.holders.get(run, ())) <= STOCK_ITEMS:
                    self.holders[run] = (*holders, wording)

    def matches(self, text: str) -> Iterator[_Match]:
        if (whole := text.strip()) and whole in self.by_text:
            start = text.index(whole)
            yield self.by_text[whole], "exact", 1.0, (start, start + len(whole))
        words = TextWords(text)
        if self.short_lengths:
            yield from self._short(words)
        yield from self._whole(words)
        if not self.only_copies:
            yield from self._partial(words)

    def _short(self, words: TextWords) -> Iterator[_Match]:
        for start, token in enumerate(words.tokens):
            for length in self.short_lengths.get(token, ()):
                end = min(start + length, len(words.tokens))
                if hash(words.tokens[start:end]) in self.by_tokens and _stands_alone(words, start, end):
                    yield from self._copies(words, start, end)

    def _whole(self, words: TextWords) -> Iterator[_Match]:
        for start, run in enumerate(words.runs):
            for length in self.lengths.get(run, ()):
                end = min(start + length, len(words.tokens))
                items = self.by_wording.get(hash(words.masked[start:end]))
                if items and not _in_longer_sum(words, start, end):
                    yield from self._copies(words, start, end)
                    if not self.only_copies:
                        yield items, "numbers changed", 1.0, _span(words, start, end)

    def _copies(self, words: TextWords, start: int, end: int) -> Iterator[_Match]:
        if by_drawing := self.by_tokens.get(hash(words.tokens[start:end])):
            before, between, after = words.symbols(start, end)
            # The symbols around the match may be the item's, or the document's.
            for drawing in None, *product((before, ""), [between], (after, "")):
                if drawing in by_drawing:
                    yield by_drawing[drawing], "copy", 1.0, _span(words, start, end)

    def _partial(self, words: TextWords) -> Iterator[_Match]:
        found = defaultdict(list)
        for position, holders in enumerate(map(self.holders.get, words.runs)):
            if holders and len(holders) <= self.most_holders:
                for wording in holders:
                    found[wording].append((position, words.runs[position]))
        for wording, hits in found.items():
            needed = max(PARTIAL_RUNS, PARTIAL_SHARE * self.own_runs[wording])
            if len(hits) >= needed:
                count, start, end = _densest(hits, reach=2 * (len(self.runs[wording]) + RUN - 1))
                if count >= needed:
                    yield self.by_wording[wording], "partial", count / self.own_runs[wording], _span(words, start, end)


def _densest(hits: list[tuple[int, int]], reach: int) -> tuple[int, int, int]:
    """The most different runs within `reach` tokens, and the tokens they span. A hit is a position and a run."""
    best = 0, 0, 0
    latest: OrderedDict[int, int] = OrderedDict()  # The last position of each run within reach, oldest first.
    for position, run in hits:
        latest[run] = position
        latest.move_to_end(run)
        while (start := next(iter(latest.values()))) < position + RUN - reach:
            latest.popitem(last=False)
        if len(latest) > best[0]:
            best = len(latest), start, position + RUN
    return best


def _span(words: TextWords, start: int, end: int) -> Span:
    return words.spans[start][0], words.spans[end - 1][1]


def _in_longer_sum(words: TextWords, start: int, end: int) -> bool:
    """Whether the match is only a piece of an expression, as "12 * 7" is of "12 * 7 + 3"."""
    arithmetic = OPERATORS - set("<>=")  # "<" may open a tag, and "=" brings the answer
    leads = start > 0 and words.tokens[start - 1] in arithmetic and words.tokens[start][0].isdecimal()
    follows = end < len(words.tokens) and words.tokens[end] in arithmetic and words.tokens[end - 1][0].isdecimal()
    return (leads and not words.gaps[start].strip(" ")) or (follows and not words.gaps[end].strip(" "))


def _stands_alone(words: TextWords, start: int, end: int) -> bool:
    """Whether a short item ends where the match does, rather than opening some longer question."""
    before, after = words.gaps[start], words.gaps[end]
    if end - start < QUOTABLE_TOKENS:
        return "\n" in before and "\n" in after
    closed = after.strip(" ,") or words.tokens[end] in "<="
    return bool(closed) and not _in_longer_sum(words, start, end)
