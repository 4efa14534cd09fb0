"""The model card of an exported model, and the terminal view of the export."""

from collections.abc import Sequence
from pathlib import Path

from rlvr.files import Json
from rlvr.reporting.lift import verdict
from rlvr.reporting.terminal import interval, percent, points, say


def model_card(record: Json, results: Sequence[Json], logit_error: float) -> str:
    """Paths of the exporter's machine are cut to their last part, since a card is for sharing."""
    name, settings = record["model"]["name"], record["settings"]
    base = _public(name)
    lines = [
        "---",
        *([f"base_model: {name}"] if base == name else []),
        "library_name: transformers",
        "tags: [grpo, rlvr]",
        "---",
        f"# {base}, tuned on {_public(settings['data'])}",
        "",
        f"A rank {settings['rank']} LoRA adapter, trained with GRPO for "
        f"{(record['finished'] or {}).get('adapter_step', settings['steps'])} steps and merged into {base} "
        f"(revision {record['model']['revision']}), whose licence applies. "
        f"The merged logits match base plus adapter to {logit_error:.1g} on average.",
        "",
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


def show_export(result: Json) -> None:
    say(f"model: {result['output']} ({result['dtype']})")
    say(
        f"Its logits are within {result['logit_error']:.2g} of base plus adapter on average; "
        f"the adapter moves them by {result['adapter_effect']:.2g}."
    )


def _measured(result: Json) -> list[str]:
    if result["kind"] == "audit":
        return [
            f"- Audit: {result['summary']}",
            *(f"  - {check['doubt']}: {check['status']}" for check in result["checks"]),
        ]
    data = _public(result.get("data", ""))
    if result["kind"] == "eval":
        scores = " to ".join(percent(result[arm]["pass_at_1"]) for arm in ("base", "tuned"))
        change = f"{points(result['lift'])}, 95% interval {interval(result['lift_ci'])}"
        return [f"- pass@1 on {result['n']} problems of {data}: {scores} ({change}). {verdict(result)}"]
    if result["kind"] == "perplexity":
        return [f"- Perplexity on {data}: {result['base']['perplexity']:.2f} to {result['tuned']['perplexity']:.2f}."]
    if result["kind"] == "choice":
        return [
            f"- Accuracy on {data}: {percent(result['base']['accuracy'])} to {percent(result['tuned']['accuracy'])}."
        ]
    return []


def _public(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name
