"""Run folders written from given completions, with the real verifier and the real figures."""

import os
from itertools import count

from rlvr.config import Settings
from rlvr.evaluation.lift import sample_row, summarise
from rlvr.files import write_json, write_rows
from rlvr.model import Completion
from rlvr.rewards import load_verifier
from rlvr.runs.folder import Run
from rlvr.task import Attempt
from rlvr.types import Problem

MODEL = {"name": "acme/small", "revision": "abc123", "dtype": "float32", "quantisation": None}
_MARKUP = "</script><script>window.hit=1</script><!--<script><img src=x>[red]m[/red][/no]:smile:"
HOSTILE = _MARKUP + "\x1b[2J\u202e\ud83d"
SPELLED_OUT = _MARKUP + r"\x1b[2J\u202e\ud83d"
_clock = count(1_700_000_000)


def row(question, gold, *completions):
    """A completion that ends in an ellipsis was cut off."""
    attempts = {}
    for arm, text in zip(("base", "tuned"), completions, strict=False):
        completion = Completion(text, "length" if text.endswith("...") else "stop", len(text.split()))
        attempts[arm] = Attempt(completion, load_verifier("number").check(text, gold, completion.cut_off))
    return sample_row(Problem(question, gold), f"Solve: {question}", attempts)


def rows(outcomes, start=0):
    """One problem a letter: fixed, broken, both right, both wrong, or fixed where the base was cut off."""
    made = []
    for number, letter in enumerate(outcomes, start):
        right, wrong = (f"<answer>{value}</answer>" for value in (number + 1, number + 2))
        pair = {
            "f": (wrong, right),
            "b": (right, wrong),
            "r": (right, right),
            "w": (wrong, wrong),
            "c": ("Let me Ponder...", right),
        }
        made.append(row(f"What follows {number}?", str(number + 1), *pair[letter]))
    return made


def save(evals, kind, figures, name=None, adapter="digest-1", options=None, samples=(), models=True):
    """Each result is newer than the one saved before it."""
    folder = evals / (name or kind)
    about = {
        "kind": kind,
        "name": folder.name,
        "command": f"rlvr {kind} --run 'a b'",
        "options": options or {},
    }
    weights = {"model": MODEL, "adapter": adapter} if models else {}
    write_rows(folder / "samples.jsonl", samples)
    write_json(folder / "results.json", figures | about | weights)
    os.utime(folder / "results.json", (next(_clock),) * 2)


def save_evaluation(evals, samples, **how):
    about = {"data": "sums", "test_size": len(samples), "verifier": "number", "decoding": {"max_tokens": 48}}
    save(evals, "eval", summarise(samples) | about, samples=samples, **how)


def save_run(path, samples=None, history=(), **settings):
    run = Run(path)
    chosen = Settings(model=MODEL["name"], data="sums").model_dump(mode="json") | settings
    finished = {"steps": 4, "adapter_step": 4}
    run.write({"command": "rlvr train --steps 4", "settings": chosen, "model": MODEL, "finished": finished})
    if history:
        write_rows(run.metrics, history)
    if samples:
        save_evaluation(run.evals, samples)
    return run


HISTORY = [
    {"step": 0, "validation": 0.25},
    {"step": 1, "correct": 0.2, "reward": 0.25, "length": 30},
    {"step": 2, "correct": 0.3, "reward": None, "length": 28},
    {"step": 3, "correct": 0.4, "reward": 0.5, "length": 25},
    {"step": 4, "correct": 0.5, "reward": 1.0, "length": 21, "validation": 0.5},
]
CHECKS = [
    {"name": "noise", "doubt": "Noise", "status": "holds", "figure": "p = 0.01", "sentence": "Not chance."},
    {"name": "leak", "doubt": "Leakage", "status": "fails", "figure": "9 items", "sentence": "It leaked."},
    {"name": "control", "doubt": "Any reward", "status": "not run", "figure": "", "sentence": "Ask for it."},
]
MEASURES = {
    "passk": {
        "n": 50,
        "draws": 16,
        "temperature": 0.8,
        "base": {"pass_at_k": {"1": 0.21, "4": 0.5, "16": 0.77}, "majority": 0.33},
        "tuned": {"pass_at_k": {"1": 0.45, "4": 0.65, "16": 0.79}, "majority": 0.52},
        "lift_at_k": {
            "1": {"lift": 0.24, "lift_ci": [0.1, 0.38]},
            "16": {"lift": 0.02, "lift_ci": [-0.1, 0.14]},
        },
    },
    "perplexity": {
        "data": "wikitext",
        "tokens": 20480,
        "base": {"perplexity": 17.25, "bits_per_byte": 0.912},
        "tuned": {"perplexity": 18.63, "bits_per_byte": 0.937},
        "ratio": 1.08,
        "ratio_ci": [1.05, 1.11],
    },
    "choice": {
        "data": "mmlu",
        "n": 200,
        "shots": 5,
        "base": {"accuracy": 0.265},
        "tuned": {"accuracy": 0.255},
        "lift": -0.01,
        "lift_ci": [-0.04, 0.02],
        "p_value": 0.7,
    },
    "audit": {"checks": CHECKS, "summary": "One check fails."},
    "contamination": {"n": 50, "flagged": []},
}


def save_measures(evals, **how):
    for kind, figures in MEASURES.items():
        save(evals, kind, figures, models=kind != "contamination", **how)
