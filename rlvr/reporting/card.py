"""The model card of an exported model."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from rlvr.config import label
from rlvr.reporting import metrics
from rlvr.reporting.lift import verdict
from rlvr.runs.figures import Audit, Choice, Evaluation, Perplexity, Result, arms_in
from rlvr.runs.records import RunRecord


def model_card(record: RunRecord, results: Sequence[Result], logit_error: float) -> str:
    """Paths of the exporter's machine are cut to their last part, since a card is for sharing."""
    name, settings = record["model"]["name"], record["settings"]
    base = _public(name)
    steps = record["finished"]["adapter_step"] if record["finished"] else settings["steps"]
    lines = [
        "---",
        *([f"base_model: {name}"] if base == name else []),
        "library_name: transformers",
        "tags: [grpo, rlvr]",
        "---",
        f"# {base}, tuned on {_public(label(settings['data']))}",
        "",
        f"A rank {settings['rank']} LoRA adapter, trained with GRPO for {steps} steps and merged into {base} "
        f"(revision {record['model']['revision']}), whose licence applies. "
        f"The merged logits match base plus adapter to {logit_error:.1g} on average.",
        "",
        *_start(record),
        "## Prompt",
        "",
        "The tokenizer's chat template is the one used in training. `prompt.json` holds the messages that went "
        "before each question (`preamble`) and the strings that ended a reply (`stops`). Decoding was greedy.",
        "",
        "## Measured results",
        "",
        *([line for result in results for line in _measured(result)] or ["This adapter has not been evaluated."]),
    ]
    return "\n".join(lines) + "\n"


def _start(record: RunRecord) -> list[str]:
    if not (digest := record.get("start_adapter")):
        return []
    return [
        f"Training started from the adapter `{_public(record['settings']['start_adapter'])}` (digest {digest}), which "
        "these weights include. Each result below compares with that adapter, not with the bare model.",
        "",
    ]


def _measured(result: Result) -> list[str]:
    data = _public(result.get("data", ""))
    match result["kind"]:
        case "audit":
            audit = cast(Audit, result)
            return [
                f"- Audit: {audit['summary']}",
                *(f"  - {one['doubt']}: {one['status']}" for one in audit["checks"]),
            ]
        case "eval":
            evaluation = cast(Evaluation, result)
            metric = metrics.of_evaluation(evaluation)[0]
            scores = f"{' to '.join(metric.values)} ({metric.change}, 95% interval {metric.interval})"
            return [f"- pass@1 on {evaluation['n']} problems of {data}: {scores}. {verdict(evaluation)}"]
        case "perplexity":
            base, tuned = (cast(Perplexity, result)[arm]["perplexity"] for arm in arms_in(result))
            return [f"- Perplexity on {data}: {base:.2f} to {tuned:.2f}."]
        case "choice":
            return [f"- Accuracy on {data}: {' to '.join(metrics.of_choice(cast(Choice, result)).values)}."]
    return []


def _public(name: str) -> str:
    return label([Path(each).name if Path(each).is_absolute() else each for each in name.split(" + ")])
