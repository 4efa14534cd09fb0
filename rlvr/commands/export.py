"""`rlvr export`: merge the adapter into a standard model folder, and check that the merge lost nothing."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from rlvr.commands import evaluate
from rlvr.commands.options import RunOptions
from rlvr.commands.subject import PROMPT_SETTINGS, Subject
from rlvr.config import ModelSettings, Switch, build, only
from rlvr.console import note, warn
from rlvr.errors import UserError
from rlvr.evaluation.arms import PROBE
from rlvr.files import Json, read_json, write_json
from rlvr.reporting.card import model_card

PROMPT_FILE = "prompt.json"
OTHER_SET_UP = {*PROMPT_SETTINGS, "verifier", "max_tokens"}
"""Results with any of these changed do not describe the exported model and prompt."""
MOST_LOST = 0.1
"""The merged logits may miss base plus adapter by this share of what the adapter changes."""


class Options(RunOptions):
    output: Path | None = None
    """Where the model goes: `merged` in the run folder by default."""
    model: str | None = None
    """Where the run's base model is now, if its folder has moved."""
    dtype: Literal["float32", "float16", "bfloat16"] = "float32"
    """Precision of the saved weights. 16 bits halve the size but can round a small update away."""
    overwrite: Switch = False
    """Replace an earlier export."""


def export(options: Options) -> Json:
    subject = Subject(
        build(evaluate.Options, {"run": options.folder.path} | only(ModelSettings, options.given | {"dtype": "auto"}))
    )
    output = (options.output or options.folder.path / "merged").expanduser().resolve()
    if output.exists() and any(output.iterdir()) and not (options.overwrite and (output / PROMPT_FILE).exists()):
        raise UserError(f"{output} is not empty. Pass another --output, or --overwrite if it is an earlier export.")
    if subject.settings.load_in_4bit:
        warn("The adapter was trained on 4-bit weights and is merged into unquantised ones, so scores may differ.")
        subject.settings = subject.settings.model_copy(update={"load_in_4bit": False})
    adapter, prompter = subject.adapter, subject.prompter_for(subject.record["data"]["kind"])
    assert adapter is not None  # a run's subject has one, or has refused
    from rlvr.model.merge import merge

    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent, prefix=".export-") as scratch:
        folder = Path(scratch) / "model"
        note(f"Merging on the CPU, in float32, and saving as {options.dtype}")
        check = merge(subject.model, adapter, prompter.encode(prompter.text(PROBE)), folder, options.dtype)
        if check.error > max(MOST_LOST * check.effect, 1e-5):
            raise UserError(
                f"In {options.dtype} the merged logits miss base plus adapter by {check.error:.2g} on average, and "
                f"the adapter moves them by only {check.effect:.2g}. Nothing was written. Pass --dtype float32."
            )
        prompter.tokenizer.save_pretrained(folder)
        write_json(folder / PROMPT_FILE, prompter.prompt.record)
        results = [read_json(path) for path in sorted(subject.evals.glob("*/results.json"))]
        current = [
            result
            for result in results
            if result.get("adapter") == adapter.digest and OTHER_SET_UP.isdisjoint(result["options"])
        ]
        (folder / "README.md").write_text(model_card(subject.record, current, check.error), encoding="utf-8")
        if output.exists():
            shutil.rmtree(output)
        folder.rename(output)
    return {
        "output": str(output),
        "dtype": options.dtype,
        "logit_error": check.error,
        "adapter_effect": check.effect,
    }
