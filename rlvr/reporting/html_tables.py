"""The page's tables as text: scores of every kind in one shape, and the settings behind them."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rlvr.files import Json
from rlvr.reporting.html_findings import Findings
from rlvr.reporting.lift import RATES
from rlvr.reporting.terminal import interval, percent, points


@dataclass(frozen=True)
class Score:
    name: str
    base: str
    tuned: str = ""
    change: str = ""
    interval: str = ""
    tone: str = ""
    """`good` or `bad` only where the change is too large to be chance."""


def tone(paired: Json) -> str:
    low, high = paired["lift_ci"]
    if low <= 0 <= high or paired.get("p_value", 0) >= 0.05:
        return ""
    return "good" if low > 0 else "bad"


def scores(run: Findings) -> list[tuple[str, str, list[Score]]]:
    """A title, what was measured, and the scores, for each result."""
    lead = run.evaluation.result if run.evaluation else None
    groups = []
    for kind, (title, describe) in _KINDS.items():
        for result in sorted(run.of_kind(kind), key=lambda result: result is not lead):
            size = f"{result['tokens']:,} tokens" if kind == "perplexity" else f"{result['n']:,} problems"
            options = [f"{key} {value}" for key, value in result["options"].items() if key != "data"]
            about = ", ".join(filter(None, [result.get("data"), size, *options]))
            found = list(describe(result))
            groups.append((title, about, found[:1] if kind == "eval" and result is not lead else found))
    return groups


def _score(
    name: str, result: Json, key: str, paired: Json | None = None, show: Callable[[float], str] = percent
) -> Score:
    arms = [show(result[arm][key]) for arm in ("base", "tuned") if arm in result]
    if paired is None or "lift" not in paired:
        return Score(name, *arms)
    return Score(name, arms[0], arms[1], points(paired["lift"]), interval(paired["lift_ci"]), tone(paired))


def _evaluation(result: Json) -> Iterator[Score]:
    yield _score("pass@1", result, "pass_at_1", result)
    for key, label in RATES.items():
        yield _score(label, result, key)
    yield _score("mean tokens", result, "mean_tokens", show="{:.1f}".format)


def _pass_at_k(result: Json) -> Iterator[Score]:
    curves: Json = {arm: result[arm]["pass_at_k"] for arm in ("base", "tuned") if arm in result}
    for k in sorted({min(curves["base"], key=int), max(curves["base"], key=int)}, key=int):
        yield _score(f"pass@{k}", curves, k, result.get("lift_at_k", {}).get(k))
    if result["base"].get("majority") is not None:
        yield _score(f"majority of {result['draws']}", result, "majority", result.get("majority_lift"))


def _choice(result: Json) -> Iterator[Score]:
    yield _score(f"accuracy, {result['shots']}-shot", result, "accuracy", result)


def _perplexity(result: Json) -> Iterator[Score]:
    score = _score("perplexity", result, "perplexity", show="{:,.2f}".format)
    if "tuned" in result:
        low, high = result.get("ratio_ci") or (1, 1)
        bounds = f"×{low:.3f} to ×{high:.3f}" if result.get("ratio_ci") else ""
        change = "good" if high < 1 else "bad" if low > 1 else ""
        score = Score(score.name, score.base, score.tuned, f"×{result['ratio']:.3f}", bounds, change)
    yield score
    yield _score("bits per byte", result, "bits_per_byte", show="{:.3f}".format)


_KINDS: dict[str, tuple[str, Callable[[Json], Iterator[Score]]]] = {
    "eval": ("Task, greedy", _evaluation),
    "passk": ("Task, sampled", _pass_at_k),
    "choice": ("Multiple choice", _choice),
    "perplexity": ("Language modelling (lower is better)", _perplexity),
}


def commands(run: Findings) -> list[str]:
    """In the order they ran. Training records no --run, so the others lose theirs and all use one folder."""
    lines = [run.record["command"]] if run.record else []
    for saved in reversed(run.current):
        words = shlex.split(saved.result["command"])
        if "--run" in words:
            del words[words.index("--run") : words.index("--run") + 2]
        lines.append(shlex.join(words))
    return lines


def settings(run: Findings) -> list[tuple[str, dict[str, str]]]:
    """Titled lists of whatever was recorded. Settings that were never set are left out."""
    record, result = run.record, run.evaluation.result if run.evaluation else {}
    measured = {key: result.get(key) for key in ("data", "verifier", "backend", "adapter")}
    data = {
        name: f"{split['n']:,} problems, hash {split['hash']}"
        for name, split in record.get("data", {}).items()
        if isinstance(split, dict)
    }
    trained = {"backend": record.get("backend")} | record.get("hardware", {})
    lists = {
        "Training": record.get("settings", {}) | (record.get("finished") or {}),
        "Model": result.get("model") or record.get("model", {}),
        "Evaluation": measured | result.get("decoding", {}),
        "Data": data,
        "Trained on": trained | record.get("versions", {}),
    }
    shown = {
        title: {key: _text(value) for key, value in values.items() if value not in (None, [], ())}
        for title, values in lists.items()
    }
    return [(title, values) for title, values in shown.items() if values]


def differences(runs: Sequence[Findings]) -> dict[str, list[str]]:
    """Each setting of training or evaluation on which the runs disagree, with every run's value."""
    chosen = [
        run.record["settings"]
        | {"revision": run.record["model"]["revision"]}
        | {f"evaluation {key}": value for key, value in run.evaluation.result["options"].items()}
        for run in runs
        if run.evaluation
    ]
    keys = dict.fromkeys(key for values in chosen for key in values)
    table = {key: [_text(values.get(key)) for values in chosen] for key in keys}
    return {key: values for key, values in table.items() if len(set(values)) > 1}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
