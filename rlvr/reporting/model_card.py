"""The model card of an exported model."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from rlvr.notices import printable
from rlvr.reporting import metrics
from rlvr.reporting.wording import corrected_verifier, recipe_summary, verdict
from rlvr.runs.figures import Recipe, SavedResult
from rlvr.runs.records import RunRecord
from rlvr.settings.fields import label

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MARKUP = re.compile(
    r"""
        [\\`*\[\]~|\#$]
      | (?<![^\W_])_ | _(?![^\W_])  # an underscore within a word is only text
      | :(?=//) | (?<=www)\.        # a bare address becomes a link
      | ^[-+]
    """,
    re.VERBOSE,
)


def model_card(
    record: RunRecord, results: Sequence[SavedResult], logit_error: float | None, serve: str, recipe: Recipe | None
) -> str:
    """The card as Markdown, for sharing: paths are cut to their last part. An adapter has no `logit_error`."""
    name, settings = record["model"]["name"], record["settings"]
    base = _short_name(name)
    steps = record["finished"]["adapter_step"] if record["finished"] else 0
    stages = ["on accepted replies (a supervised warm start)"] if "warm_start" in record else []
    stages += [f"with GRPO for {steps} steps"] if steps else []
    header = yaml.safe_dump({"base_model": name}) if _HUB_ID.fullmatch(name) else ""
    library, joined = ("peft", "for") if logit_error is None else ("transformers", "and merged into")
    check = "" if logit_error is None else f" Its logits match base plus adapter to {logit_error:.1g} on average."
    title = _escaped(f"{base}, tuned on {_short_name(label(settings['data']))}")
    paragraphs = [
        f"---\n{header}library_name: {library}\ntags: [grpo, rlvr]\n---\n# {title}",
        _escaped(
            f"A rank {settings['rank']} LoRA adapter, trained {', then '.join(stages)} {joined} {base} "
            f"(revision {record['model']['revision']}), whose licence applies.{check}"
        ),
        "The results below are about this adapter, not about the recipe: their intervals cover the choice of test "
        "problems, and another training seed would give another lift.",
        *([_escaped(recipe_summary(recipe))] if recipe else []),
        *_starting_adapter(record),
        "## Serving",
        "In this folder, run:",
        "    " + printable(" ".join(serve.split())),
        "Send the bare question, since the chat template adds the prompt of training. `prompt.json` holds that prompt "
        "(`preamble`), and any strings that must end a reply (`stops`). Decoding was greedy.",
        "## Measured results",
        "\n".join(line for result in results for line in _measured(result))
        or "This adapter has no current evaluation.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _starting_adapter(record: RunRecord) -> Iterator[str]:
    if digest := record.get("start_adapter"):
        yield _escaped(
            f"Training started from the adapter {_short_name(record['settings']['start_adapter'])} (digest {digest}), "
            "which these weights include. Each result below compares with that adapter, not with the bare model."
        )


def _measured(result: Any) -> Iterator[str]:
    """A result of any kind, as the items of a list."""
    data = _short_name(result.get("data", ""))
    match result["kind"]:
        case "audit":
            yield _item(f"Audit: {result['summary']}")
            yield from ("  " + _item(f"{check['doubt']}: {check['status']}") for check in result["checks"])
        case "eval":
            reading, metric = " ".join([verdict(result), *corrected_verifier(result)]), metrics.pass_at_1(result)
            scores = f"{' to '.join(metric.values)} ({metric.change}, 95% interval {metric.interval})"
            yield _item(f"pass@1 on {result['n']} problems of {data}: {scores}. {reading}")
        case "perplexity":
            base, tuned = result["base"]["perplexity"], result["tuned"]["perplexity"]
            yield _item(f"Perplexity on {data}: {base:.2f} to {tuned:.2f}.")
        case "choice":
            yield _item(f"Accuracy on {data}: {' to '.join(metrics.of_choice(result).values)}.")


def _item(words: str) -> str:
    return f"- {_escaped(words)}"


def _escaped(words: str) -> str:
    """One line in which nothing is markup. All text from a run passes through here, since a run may be anyone's."""
    line = printable(" ".join(words.split()))
    line = _MARKUP.sub(r"\\\g<0>", line)
    return html.escape(re.sub(r"^(\d+)([.)])", r"\1\\\2", line), quote=False)  # or it would open a numbered list


def _short_name(name: str) -> str:
    return label([Path(each).name if Path(each).is_absolute() else each for each in name.split(" + ")])
