"""Which test items also appear in a corpus.

The test items are indexed and the corpus streams past, so memory does not grow with the corpus. Overlap is
measured against the test item, in one stretch of one document: a copy counts however long the text around
it, and phrases scattered through a book do not add up to one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rlvr.data.corpus import Document
from rlvr.data.words import OPERATORS, Words

Kind = Literal["exact", "copy", "numbers changed", "partial"]
Tokens = tuple[str, ...]

RUN = 8
"""Texts are compared by runs of this many tokens. An item of fewer words must match whole, numbers too."""
PARTIAL_SHARE = 0.5
PARTIAL_RUNS = 5
STOCK_ITEMS = 5
"""A run in more differently worded test items than this is a stock phrase."""
QUOTABLE_TOKENS = 4
"""An item shorter than this turns up by chance inside sentences, so it must fill a line."""

_STRENGTH: dict[Kind, int] = {"partial": 0, "numbers changed": 1, "copy": 2, "exact": 3}


@dataclass(frozen=True, slots=True)
class Overlap:
    index: int
    """The test item's position, from zero."""
    kind: Kind
    """An "exact" hit is a whole document. A "copy" has the same words and numbers, in any setting."""
    share: float
    """How much of the item's wording was found, numbers and stock phrases aside."""
    where: str
    excerpt: str
    """The matching part of the source."""


def find_overlap(questions: Sequence[str], corpus: Iterable[Document]) -> list[Overlap]:
    """The strongest hit for each flagged question, in the questions' order. The first of equals wins."""
    search = _Search(questions)
    for document in corpus:
        search.scan(document)
    return [search.best[index] for index in sorted(search.best)]


@dataclass(eq=False)
class _Wording:
    """The test items that differ only in their numbers. A template's many items cost as much as one."""

    length: int
    items: list[int] = field(default_factory=list)
    own_runs: int = 0
    """How many of its runs are not stock phrases."""
    found: tuple[int, float] = (0, 0.0)
    """The strength and share that all its items have reached, so weaker matches can be passed over."""


class _Search:
    def __init__(self, questions: Sequence[str]) -> None:
        self.best: dict[int, Overlap] = {}
        self.verbatim: dict[str, list[int]] = defaultdict(list)
        self.copies: dict[Tokens, list[int]] = defaultdict(list)
        self.wordings: dict[Tokens, _Wording] = {}
        self.short_lengths: dict[str, set[int]] = defaultdict(set)
        for index, question in enumerate(questions):
            words = Words(question)
            self.verbatim[question.strip()].append(index)
            self.copies[words.tokens].append(index)
            if words.word_count >= RUN:
                self.wordings.setdefault(words.masked, _Wording(len(words.masked))).items.append(index)
            elif words.tokens:
                self.short_lengths[words.tokens[0]].add(len(words.tokens))

        # A whole wording is looked for only where its rarest run, its anchor, turns up.
        self.anchors: dict[Tokens, set[tuple[int, int]]] = defaultdict(set)
        self.owners: dict[Tokens, list[_Wording]] = defaultdict(list)
        users = Counter(run for masked in self.wordings for run in set(_runs(masked)))
        most_users = min(STOCK_ITEMS, max(2, len(self.wordings) // 2))
        for masked, wording in self.wordings.items():
            runs = list(_runs(masked))
            anchor = min(runs, key=users.__getitem__)
            self.anchors[anchor].add((runs.index(anchor), wording.length))
            for run in set(runs):
                if users[run] <= most_users:
                    self.owners[run].append(wording)
                    wording.own_runs += 1

    def scan(self, document: Document) -> None:
        words = Words(document.text)
        if (text := document.text.strip()) and (items := self.verbatim.pop(text, None)):
            start = document.text.index(text)
            self._offer(items, "exact", 1.0, document, start, start + len(text))
        self._find_short(document, words)
        shared: dict[_Wording, list[tuple[int, Tokens]]] = defaultdict(list)
        for position, run in enumerate(_runs(words.masked)):
            for offset, length in self.anchors.get(run, ()):
                if position >= offset:
                    self._check_whole(document, words, position - offset, position - offset + length)
            for wording in self.owners.get(run, ()):
                shared[wording].append((position, run))
        for wording, hits in shared.items():
            self._check_partial(document, words, wording, hits)

    def _find_short(self, document: Document, words: Words) -> None:
        if not self.short_lengths:
            return
        for start, token in enumerate(words.tokens):
            for length in self.short_lengths.get(token, ()):
                tokens = words.tokens[start : start + length]
                if tokens in self.copies and _stands_alone(words, start, start + len(tokens)):
                    span = _span(words, start, start + len(tokens))
                    self._offer(self.copies.pop(tokens), "copy", 1.0, document, *span)

    def _check_whole(self, document: Document, words: Words, start: int, end: int) -> None:
        wording = self.wordings.get(words.masked[start:end])
        if wording is None or end > len(words.tokens) or _in_longer_sum(words, start, end):
            return
        if items := self.copies.pop(words.tokens[start:end], None):
            self._offer(items, "copy", 1.0, document, *_span(words, start, end))
        if wording.found < (reached := (_STRENGTH["numbers changed"], 1.0)):
            wording.found = reached
            self._offer(wording.items, "numbers changed", 1.0, document, *_span(words, start, end))

    def _check_partial(
        self, document: Document, words: Words, wording: _Wording, hits: list[tuple[int, Tokens]]
    ) -> None:
        needed = max(PARTIAL_RUNS, PARTIAL_SHARE * wording.own_runs)
        if len(hits) < needed or (0, min(1, len(hits) / wording.own_runs)) <= wording.found:
            return
        count, start, end = _densest(hits, reach=2 * wording.length)
        if count >= needed and (0, share := count / wording.own_runs) > wording.found:
            wording.found = 0, share
            self._offer(wording.items, "partial", share, document, *_span(words, start, end))

    def _offer(self, items: list[int], kind: Kind, share: float, document: Document, start: int, end: int) -> None:
        where = document.where
        if document.line is not None:
            where += ", line " + str(document.line + document.text.count("\n", 0, start))
        for index in items:
            held = self.best.get(index)
            if held is None or (_STRENGTH[kind], share) > (_STRENGTH[held.kind], held.share):
                self.best[index] = Overlap(index, kind, share, where, document.text[start:end])


def _runs(tokens: Tokens) -> Iterator[Tokens]:
    return zip(*(tokens[offset:] for offset in range(RUN)), strict=False)


def _densest(hits: list[tuple[int, Tokens]], reach: int) -> tuple[int, int, int]:
    """The most different runs within `reach` tokens of each other, and the tokens they span."""
    best, first = (0, 0, 0), 0
    inside: Counter[Tokens] = Counter()
    for position, run in hits:
        inside[run] += 1
        while position + RUN - hits[first][0] > reach or inside[hits[first][1]] > 1:
            leaving = hits[first][1]
            inside[leaving] -= 1
            if not inside[leaving]:
                del inside[leaving]
            first += 1
        if len(inside) > best[0]:
            best = len(inside), hits[first][0], position + RUN
    return best


def _span(words: Words, start: int, end: int) -> tuple[int, int]:
    """The characters of these tokens, with the punctuation that closes them."""
    last = words.spans[end - 1][1]
    closing = re.match(r"""[.?!)\]}$"'”。？！]*""", words.text[last : last + 8])
    return words.spans[start][0], last + (closing.end() if closing else 0)


def _gaps(words: Words, start: int, end: int) -> tuple[str, str]:
    """What stands between these tokens and their neighbours. The text's ends count as line breaks."""
    spans = words.spans
    return (
        words.text[spans[start - 1][1] : spans[start][0]] if start else "\n",
        words.text[spans[end - 1][1] : spans[end][0]] if end < len(spans) else "\n",
    )


def _in_longer_sum(words: Words, start: int, end: int) -> bool:
    """Whether the match is only a piece of an expression, as "12 * 7" is of "12 * 7 + 3"."""
    arithmetic = OPERATORS - set("<>=")  # "<" may open a tag, and "=" brings the answer
    leads = start > 0 and words.tokens[start - 1] in arithmetic and words.tokens[start][0].isdecimal()
    follows = end < len(words.tokens) and words.tokens[end] in arithmetic and words.tokens[end - 1][0].isdecimal()
    if not (leads or follows):
        return False
    before, after = _gaps(words, start, end)
    return (leads and not before.strip(" ")) or (follows and not after.strip(" "))


def _stands_alone(words: Words, start: int, end: int) -> bool:
    """Whether a short item ends where the match does, rather than opening some longer question."""
    before, after = _gaps(words, start, end)
    if end - start < QUOTABLE_TOKENS:
        return "\n" in before and "\n" in after
    closed = after.strip(" ,") or words.tokens[end] in "<="
    return bool(closed) and not _in_longer_sum(words, start, end)
