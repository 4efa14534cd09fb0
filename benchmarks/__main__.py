"""Run ours and each peer in turn, and print the table."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import App, Parameter

from benchmarks import random_model
from benchmarks.contender import Result, measure
from benchmarks.work import Work
from rlvr import hardware
from rlvr.notices import warn
from rlvr.reporting.terminal import say, table
from rlvr.settings.fields import build
from rlvr.settings.presets import preset_name

Row = list[str]


def decode(work: Work) -> Iterator[Row]:
    ours = measure("decoding.ours", work, False)
    yield _row("tokens/s", "`generate`, one at a time", ours, measure("decoding.transformers", work, 1))
    batch, peer = _best(
        lambda size: measure("decoding.transformers", work, size), min(16, work.problems), work.problems
    )
    yield _row("tokens/s", f"`generate`, batch {batch}", ours, peer)
    if _has_vllm(work):
        name = "vLLM, one at a time" if hardware.gpus() else "vLLM, CPU build"
        yield _row(
            "tokens/s", name, ours, measure("decoding.vllm", work, bool(hardware.gpus()), python=work.vllm_python)
        )
    yield _row("tokens/s, adapter on", "our base arm", measure("decoding.ours", work, True), ours)
    used, limit = ours.timing.flop / ours.timing.seconds, measure("decoding.matmul", work).timing.rate
    yield ["GFLOP/s in decoding", "matrix multiply", f"{used / 1e9:,.0f}", f"{limit / 1e9:,.0f}", f"{used / limit:.0%}"]


def scale(work: Work) -> Iterator[Row]:
    many, few = (measure("decoding.scaled", work, times) for times in (10, 1))
    yield _row(f"problems/s of {many.timing.amount:,}", f"ours, of {few.timing.amount}", many, few)


def train(work: Work) -> Iterator[Row]:
    ours = measure("training.ours", work)
    yield _row("steps/hour", "TRL with `generate`", ours, measure("training.trl", work, False), per=3600)
    if _has_vllm(work):
        peer = measure("training.trl", work, True, python=work.vllm_python)
        yield _row("steps/hour", "TRL with its colocated vLLM", ours, peer, per=3600)


def verify(work: Work) -> Iterator[Row]:
    yield _row(
        "solutions/s", "math-verify", measure("scoring.verify", work, False), measure("scoring.verify", work, True)
    )


def choice(work: Work) -> Iterator[Row]:
    if not find_spec("lm_eval"):
        warn("Leaving out lm-eval. To include it: pip install lm-eval==0.4.13")
        return
    with TemporaryDirectory() as scratch:
        for shots in (0, 5):
            yield _against_lm_eval(work, shots, str(Path(scratch) / "scores.json"))


def _has_vllm(work: Work) -> bool:
    if work.vllm_python or (hardware.gpus() and find_spec("vllm")):
        return True
    warn("Leaving out vLLM. On a CPU, `scripts/test --stacks` installs it; then pass --vllm-python.")
    return False


def _against_lm_eval(work: Work, shots: int, scores: str) -> Row:
    ours = measure("scoring.our_choice", work, shots, scores)
    batch, peer = _best(lambda size: measure("scoring.lm_eval", work, shots, scores, size), 1, 64, factor=4)
    return _row(f"questions/s, {shots}-shot", f"lm-eval, batch {batch}", ours, peer)


def _best(run: Callable[[int], Result], size: int, largest: int, factor: int = 2) -> tuple[int, Result]:
    """Grow a peer's batch size for as long as that makes it quicker."""
    best = run(size)
    while size * factor <= largest and (larger := run(size * factor)).timing.rate > best.timing.rate:
        size, best = size * factor, larger
    return size, best


def _row(unit: str, name: str, ours: Result, peer: Result, per: int = 1) -> Row:
    rates = [f"{result.timing.rate * per:,.1f}" for result in (ours, peer)]
    return [
        unit,
        name,
        *rates,
        f"{ours.timing.rate / peer.timing.rate:.2f}x",
        f"{ours.peak_gb:.1f} / {peer.peak_gb:.1f}",
    ]


def _on_random_weights(work: Work, folder: Path) -> Work:
    with ProcessPoolExecutor(1) as pool:  # so that this process holds none of the GPU
        pool.submit(random_model.save_model, preset_name(work.preset), folder / "model").result()
    random_model.save_problems(max(work.problems, 1000), folder / "problems")
    changes = {"model": str(folder / "model"), "gsm8k": str(folder / "problems")}
    return build(Work, work.given | changes | {"only": work.only or ("decode", "train")})


def main(*, work: Annotated[Work | None, Parameter(name="*")] = None) -> None:
    work = work or Work()
    parts = {part.__name__: part for part in (decode, scale, train, verify, choice)}
    dtype = hardware.best_dtype() if work.dtype == "auto" else work.dtype
    title = f"{work.settings().model}{' with random weights' if work.random else ''}, {dtype}, on {hardware.describe()}"
    rows: list[Row] = []
    with TemporaryDirectory() as scratch:
        if work.random:
            work = _on_random_weights(work, Path(scratch))
        try:
            for name in work.only or parts:
                rows.extend(parts[name](work))
        finally:  # a peer that fails costs only its own rows
            say(title)
            table(["measure", "peer", "ours", "theirs", "ratio", "peak GB"], rows)


if __name__ == "__main__":
    app = App(name="python -m benchmarks", help=__doc__, default_parameter=Parameter(negative_iterable=()))
    app.default(main)
    app()
