"""The check of whether the base has memorised test questions: given the start as raw text, it writes the rest.

The probe is that of Wu et al. 2025 (arXiv 2507.10532). They cut a question at a share of its length. We weigh each word
by how hard it is to guess from the other questions, so that the cut falls inside a puzzle and not in its boilerplate.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

from rlvr.commands.audit.evidence import MOST_SEEN, Evidence, Finding, remainder_verdict
from rlvr.data.selection import spread
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.lift import paired
from rlvr.model import Decoding, Model, Request
from rlvr.reporting.metrics import lift_text
from rlvr.types import Estimate, Problem, Tokens

SIMILAR_QUESTIONS = 2000
"""This many questions of each split are read to learn the test set's templates."""
PROMPT_SHARE = 0.6
"""The share of a question's bits that the base is given."""
ENDING_TOKENS, SPARE_TOKENS = 40, 8
"""Only this much of a longer ending is asked for. The spare tokens allow for different spacing."""
UNGUESSABLE_BITS = 12
"""An ending with this many bits is not written by luck, or by knowing the template."""
MOST_BITS = 10.0
"""The bits of a word that no other question has. The cap is low, since a language model may guess such a word."""
CONTEXT_WORDS = 3
WORD = re.compile(r"[^\W\u3040-\u9fff]+|\w")
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""
_REPEAT, _NUMBER, _ANY = "<repeat>", "<number>", "<any>"

NGram = tuple[str, ...]


class _Probe(NamedTuple):
    prompt: Tokens
    ending: str
    bits: float
    """How hard the ending is to guess from the other questions."""


def memorised(evidence: Evidence) -> Finding:
    splits = evidence.task.tested, evidence.trained.train if evidence.trained else ()
    others = [each for split in splits for each in spread(split, SIMILAR_QUESTIONS)[:SIMILAR_QUESTIONS]]
    written = _written_endings(evidence.weights, evidence.problems, others)
    rest = [row for index, row in enumerate(evidence.rows) if written.get(index, 0) < UNGUESSABLE_BITS]
    return memorised_verdict(evidence.lift, len(written), paired(rest) if rest else None)


def memorised_verdict(headline: Estimate, written: int, rest: Estimate | None) -> Finding:
    """The base finished `written` questions, guessable ones included. `rest` is the lift without the memorised ones."""
    known = headline.n - (rest.n if rest else 0)
    figure = f"the base knows {known} of {headline.n} questions by heart"
    if known and rest:
        figure += f"; {lift_text(rest)} without them"
    if written > known:
        figure += f"; {written - known} have endings too easy to guess to tell"
    if rest is None or known >= MOST_SEEN * headline.n:
        sentence = "The base has seen so much of the test set that its score is not a held-out one."
        return Finding("fails", figure, sentence)
    if written - known > headline.n / 2:
        return Finding("inconclusive", figure, "Most of these questions can be finished without having seen them.")
    if not known:
        return Finding("holds", figure, "Given the start of a test question, the base does not recall the rest.")
    return remainder_verdict(
        headline,
        rest,
        figure,
        holds="The lift stands without the questions that the base has memorised.",
        fails="Most of the lift is on questions that the base has memorised.",
    )


def _written_endings(weights: Weights, problems: Sequence[Problem], others: Sequence[Problem]) -> dict[int, float]:
    """The index of each problem whose ending the base wrote, with the bits that guessing that ending would take.

    A question that is too short to cut cannot be shown to be unknown, so it counts as written, with no bits.
    """
    model, questions = weights.model, _without_common_suffix([each.question for each in (*problems, *others)])
    counts = Counter(ngram for question in set(questions) for ngram in _ngrams(question))
    probes = [_probe(question, _surprisals(question, counts), model) for question in questions[: len(problems)]]
    asked = [(index, probe) for index, probe in enumerate(probes) if probe]
    requests = [Request(probe.prompt, weights.start) for _, probe in asked]
    written = {index: 0.0 for index, probe in enumerate(probes) if not probe}
    for at, sample in weights.cached.generate(requests, Decoding(ENDING_TOKENS + SPARE_TOKENS, model.end_ids)):
        index, probe = asked[at]
        if _words(model, sample.ids).startswith(probe.ending):
            written[index] = probe.bits
    return written


def _probe(question: str, surprisals: dict[int, float], model: Model) -> _Probe | None:
    """Cut between two tokens of the whole question, so that the model sees them as it would have in training."""
    room = model.context - ENDING_TOKENS - SPARE_TOKENS
    tokenizer, starts, totals = model.tokenizer, list(surprisals), list(accumulate(surprisals.values()))
    bos = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    if len(starts) < 2 or room <= len(bos):
        return None
    given = sum(total <= PROMPT_SHARE * totals[-1] for total in totals)
    ending_start = starts[min(max(1, given), len(starts) - 1)]
    encoded = tokenizer(question, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, ends = encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]
    cut = sum(end <= ending_start for end in ends)
    ending = _words(model, ids[cut : cut + ENDING_TOKENS])
    if not (cut and ending):
        return None
    ending_stop = ends[: cut + ENDING_TOKENS][-1]
    bits = sum(each for start, each in surprisals.items() if ending_start <= start < ending_stop)
    return _Probe((*bos, *ids[:cut][len(bos) - room :]), ending, bits)


def _surprisals(question: str, counts: Counter[NGram]) -> dict[int, float]:
    """The bits of each word, by where it starts, under whichever n-gram of the other questions predicts it best."""
    own, surprisals = Counter(_ngrams(question)), {}

    def chance(context: NGram, word: str) -> float:
        seen, total = (counts[ngram] - own[ngram] for ngram in ((*context, word), (*context, _ANY)))
        return seen / total if total else 0.0

    for start, word, contexts in _words_in_context(question):
        most = len(word) * math.log2(10) if word.isdecimal() else MOST_BITS
        best = max(chance(context, word) for context in contexts)
        surprisals[start] = min(most, -math.log2(best)) if best else most
    return surprisals


def _ngrams(question: str) -> Iterator[NGram]:
    for _, word, contexts in _words_in_context(question):
        yield from ((*context, last) for context in contexts for last in (word, _ANY))


def _words_in_context(question: str) -> Iterator[tuple[int, str, list[NGram]]]:
    """Each word's start, the word, and the n-grams before it. All words that occur again count as one word."""
    seen, before = set(), [""] * CONTEXT_WORDS
    for match in WORD.finditer(question):
        word = _REPEAT if match[0] in seen else match[0]
        yield match.start(), word, [tuple(before[skip:]) for skip in range(CONTEXT_WORDS + 1)]
        seen.add(match[0])
        before = [*before[1:], _NUMBER if word.isdecimal() else word]


def _without_common_suffix(questions: Sequence[str]) -> list[str]:
    """A template's last words were not there when the base saw the question, so it cannot be asked for them."""
    suffix = re.sub(r"^\w+", "", commonprefix([each[::-1] for each in questions])[::-1])  # noqa: RUF071 (text)
    return [each.removesuffix(suffix) for each in questions]


def _words(model: Model, ids: Sequence[int]) -> str:
    return " ".join(WORD.findall(model.tokenizer.decode(list(ids), skip_special_tokens=True)))
