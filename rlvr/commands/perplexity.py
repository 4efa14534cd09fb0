"""`rlvr perplexity`: how well each arm predicts a text.

A window slides over the text, so that each token is scored exactly once and the text is never held whole.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar, cast

from rlvr.data.tables import read_text
from rlvr.evaluation.arms import Weights
from rlvr.evaluation.stats import mean_interval
from rlvr.files import digest
from rlvr.jobs.inputs import open_base, open_tuned, open_weights
from rlvr.jobs.options import PerplexityOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.jobs.saving import save, saved_before
from rlvr.model import Adapter, Query
from rlvr.notices import UserError, track
from rlvr.runs.figures import Perplexity, arms_in
from rlvr.task import source_of
from rlvr.types import Json

T = TypeVar("T")

WINDOW = 2048
BLOCK = 256
"""The tokens in each saved row."""
STRETCHES = 20
"""Neighbouring tokens are far from independent, so the interval is over at most this many stretches of the text."""
WINDOWS_AT_ONCE = 8
CHUNK, MARGIN = 2**16, 2**10


@takes(PerplexityOptions)
def perplexity(options: PerplexityOptions) -> Perplexity:
    """Measure perplexity on a text."""
    return measure_perplexity(resolve(options))


def measure_perplexity(job: Job[PerplexityOptions], opened: Weights | None = None) -> Perplexity:
    options = job.options
    size, contents = _size_and_hash(options)
    model = opened.model if opened else open_base(job)
    weights = opened or open_weights(job, model, open_tuned(job, model))
    tokenizer = model.tokenizer
    window, stride = _window_and_stride(options, weights.engine.longest_query - 1)
    inputs = digest([contents, window, stride])
    if saved := saved_before(job, "perplexity", inputs, weights):
        return cast(Perplexity, saved)
    start = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else model.end_ids[0]

    def tokens() -> Iterator[int]:
        return tokenise(read_text(source_of(options.data), options.lines, options.encoding), tokenizer)

    def token_losses(adapter: Adapter | None) -> Iterator[float]:
        for batch in _batched(windows(tokens(), start, window, stride), WINDOWS_AT_ONCE):
            for _, logprobs in sorted(weights.engine.score(batch, adapter)):
                yield from (-logprob for logprob in logprobs)

    def block_losses(adapter: Adapter | None) -> list[float]:
        return list(map(math.fsum, _batched(track(token_losses(adapter), "Scoring", count), BLOCK)))

    count = sum(1 for _ in track(tokens(), "Counting tokens"))
    rows: list[Json] = [{"start": at, "tokens": min(BLOCK, count - at)} for at in range(0, count, BLOCK)]
    for arm, blocks in weights.by_arm(block_losses).items():
        for row, loss in zip(rows, blocks, strict=True):
            row[arm] = {"nll": loss}
    figures: Perplexity = {
        **summarise_losses(rows, size),
        "data": str(options.data),
        "window": window,
        "stride": stride,
        "bos": f"every window opens with {tokenizer.convert_ids_to_tokens(start)}, so the first token is scored too",
        "inputs": inputs,
    }
    return save(job, "perplexity", figures, rows, weights)


def tokenise(pieces: Iterable[str], tokenizer: Any) -> Iterator[int]:
    """The tokens of the joined pieces. A chunk's edges would split words, so its margins are read but not kept."""
    text, done = "", 0  # The tokens that start before `done` have already been yielded.
    for piece in chain(pieces, [None]):
        text += piece or ""
        if piece is not None and len(text) < CHUNK:
            continue
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in encoded["offset_mapping"]]
        cut = len(text) + 1 if piece is None else max((at for at in starts if at <= len(text) - MARGIN), default=0)
        yield from (token for token, at in zip(encoded["input_ids"], starts, strict=True) if done <= at < cut)
        keep = max((at for at in starts if at <= cut - MARGIN), default=0)
        text, done = text[keep:], cut - keep


def windows(tokens: Iterable[int], start_id: int, window: int, stride: int) -> Iterator[Query]:
    """The first window scores all its tokens. Each later one scores `stride` new ones, after the context that fits."""
    tokens = iter(tokens)
    seen: tuple[int, ...] = ()
    while new := tuple(islice(tokens, stride if seen else window)):
        seen = (*seen, *new)[-window:]
        yield Query((start_id, *seen[: -len(new)]), new)


def summarise_losses(rows: Sequence[Json], size_in_bytes: int) -> Perplexity:
    """Sum the losses, then divide once: a mean of window means would overweight short windows."""
    tokens = sum(row["tokens"] for row in rows)
    losses = {arm: math.fsum(row[arm]["nll"] for row in rows) for arm in arms_in(rows[0])}
    result: Perplexity = {"tokens": tokens, "bytes": size_in_bytes}
    for arm, loss in losses.items():
        result[arm] = {"perplexity": math.exp(loss / tokens), "bits_per_byte": loss / math.log(2) / size_in_bytes}
    if "tuned" not in losses:
        return result
    change = (losses["tuned"] - losses["base"]) / tokens
    # The usual linearisation of a ratio estimator, which weights a short last block correctly.
    residuals = [row["tuned"]["nll"] - row["base"]["nll"] - change * row["tokens"] for row in rows]
    sums = [math.fsum(stretch) for stretch in _batched(residuals, math.ceil(len(rows) / STRETCHES))]
    bounds = mean_interval([each * len(sums) / tokens for each in sums])
    interval = [math.exp(change + bound) for bound in bounds] if bounds else None
    return {**result, "ratio": math.exp(change), "ratio_ci": interval}


def _size_and_hash(options: PerplexityOptions) -> tuple[int, str]:
    size, blank, contents = 0, True, hashlib.sha256()
    for piece in read_text(source_of(options.data), options.lines, options.encoding):
        encoded = piece.encode()
        size, blank = size + len(encoded), blank and piece.isspace()
        contents.update(encoded)
    if blank:
        raise UserError(f"There is no text to score in {options.data}. Pass other --data, or a larger --lines.")
    return size, contents.hexdigest()


def _window_and_stride(options: PerplexityOptions, longest: int) -> tuple[int, int]:
    window = options.window or min(WINDOW, longest)
    if window > longest:
        raise UserError(f"--window {window} is longer than this model's context. Pass {longest} or less.")
    if (options.stride or 0) > window:
        raise UserError(f"--stride {options.stride} would skip tokens. Pass at most the window, {window}.")
    return window, options.stride or max(1, window // 2)


def _batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch
