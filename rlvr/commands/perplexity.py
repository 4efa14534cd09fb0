"""`rlvr perplexity`: how well each arm predicts a text."""

import hashlib
import math
from collections.abc import Iterator

from pydantic import Field

from rlvr.commands.options import SubjectOptions
from rlvr.commands.subject import Subject
from rlvr.config import ModelSettings, only
from rlvr.console import track
from rlvr.data.running_text import read_text
from rlvr.errors import UserError
from rlvr.evaluation.perplexity import BLOCK, batched, summarise, token_losses, tokenise, windows
from rlvr.files import Json, digest

WINDOW = 2048


class Options(ModelSettings, SubjectOptions):
    data: str = "wikitext2"
    """A text file, a data file or hub id with a `text` column, or wikitext2. --limit counts its lines."""
    window: int | None = Field(default=None, ge=1)
    """Tokens of the text that the model sees at once: 2048, or as many as it can."""
    stride: int | None = Field(default=None, ge=1)
    """How far the window moves: half its size by default."""


def perplexity(options: Options) -> Json:
    subject = Subject(options)
    options = options.model_copy(update=only(Options, subject.chosen))  # what a config file adds
    size, contents = _survey(options)
    tokenizer, arms = subject.model.tokenizer, subject.arms
    window, stride = _geometry(options, arms.engine.longest_query - 1)
    inputs = digest([contents, window, stride])
    if saved := subject.saved("perplexity", inputs):
        return saved
    start = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else subject.model.end_ids[0]

    def tokens() -> Iterator[int]:
        return tokenise(read_text(options.data, options.limit), tokenizer)

    count = sum(1 for _ in track(tokens(), "Counting tokens"))
    rows: list[Json] = [{"start": at, "tokens": min(BLOCK, count - at)} for at in range(0, count, BLOCK)]
    arms.prove_active()
    for arm, adapter in arms.adapters.items():
        losses = token_losses(arms.engine, windows(tokens(), start, window, stride), adapter)
        for row, block in zip(rows, batched(track(losses, f"Scoring, {arm}", count), BLOCK), strict=True):
            row[arm] = {"nll": math.fsum(block)}
    rule = f"every window opens with {tokenizer.convert_ids_to_tokens(start)}, so the first token is scored too"
    about = {"data": options.data, "window": window, "stride": stride, "bos": rule, "inputs": inputs}
    return subject.save("perplexity", summarise(rows, size) | about, rows)


def _survey(options: Options) -> tuple[int, str]:
    """The text's size in bytes, and its hash."""
    size, blank, contents = 0, True, hashlib.sha256()
    for piece in read_text(options.data, options.limit):
        encoded = piece.encode()
        size, blank = size + len(encoded), blank and piece.isspace()
        contents.update(encoded)
    if blank:
        raise UserError(f"There is no text to score in {options.data}. Pass other --data, or a larger --limit.")
    return size, contents.hexdigest()


def _geometry(options: Options, longest: int) -> tuple[int, int]:
    window = options.window or min(WINDOW, longest)
    if window > longest:
        raise UserError(f"--window {window} is longer than this model's context. Pass {longest} or less.")
    if (options.stride or 0) > window:
        raise UserError(f"--stride {options.stride} would skip tokens. Pass at most the window, {window}.")
    return window, options.stride or max(1, window // 2)
