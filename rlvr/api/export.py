"""`rlvr export`: merge the adapter into a standard model folder, and check that the merge lost nothing."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvr.api.inputs import open_base, open_prompter, open_run_start, open_tuned
from rlvr.api.options import EvalOptions, ExportOptions, takes
from rlvr.api.resolve import configured, resolve
from rlvr.config import Role, Settings, build
from rlvr.console import note, warn
from rlvr.errors import UserError
from rlvr.evaluation.arms import PROBE
from rlvr.files import write_json
from rlvr.model.adapter import DeadAdapter
from rlvr.reporting.card import model_card
from rlvr.runs.figures import Result
from rlvr.runs.folder import Run
from rlvr.runs.results import results_in
from rlvr.runs.staleness import marked
from rlvr.runs.summaries import Export
from rlvr.types import Problem

PROMPT_FILE = "prompt.json"
OTHER_SET_UP = {*Settings.named(Role.PROMPT), "verifier", "pass_mark", "tools", "env", "max_turns", "max_tokens"}
"""Results with any of these changed do not describe the exported model and prompt."""
MOST_LOST = 0.1
"""The merged logits may miss base plus adapter by this share of what the adapter changes."""


@takes(ExportOptions)
def export(options: ExportOptions) -> Export:
    """Merge the adapter into a standard model folder."""
    options = configured(options)
    unquantised = {"run": options.folder.path, "model": options.model, "dtype": "auto", "load_in_4bit": False}
    job = resolve(build(EvalOptions, unquantised))
    record = options.folder.read()
    output = Path(options.output or options.folder.path / "merged").expanduser().resolve()
    if output.exists() and any(output.iterdir()) and not (options.overwrite and (output / PROMPT_FILE).exists()):
        raise UserError(f"{output} is not empty. Pass another --output, or --overwrite if it is an earlier export.")
    if record["model"]["quantisation"]:
        warn("The adapter was trained on 4-bit weights and is merged into unquantised ones, so scores may differ.")
    model = open_base(job)
    adapter, prompter = open_tuned(job, model), open_prompter(job, model)
    start = open_run_start(job, model)
    assert adapter is not None  # a run has one, or has been refused
    from rlvr.model.merge import merge

    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output.parent, prefix=".export-") as scratch:
        folder = Path(scratch) / "model"
        note(f"Merging on the CPU, in float32, and saving as {options.dtype}")
        check = merge(model, adapter, prompter.encode(prompter.text(Problem(PROBE))), folder, options.dtype, start)
        if start and check.effect == 0:
            raise DeadAdapter(adapter.path, "it gives the same logits as the starting adapter")
        if check.error > max(MOST_LOST * check.effect, 1e-5):
            raise UserError(
                f"In {options.dtype} the merged logits miss base plus adapter by {check.error:.2g} on average, and "
                f"the adapter moves them by only {check.effect:.2g}. Nothing was written. Pass --dtype float32."
            )
        prompter.tokenizer.save_pretrained(folder)
        write_json(folder / PROMPT_FILE, prompter.prompt)
        record["model"]["revision"] = model.revision  # the one that was merged
        current = _describing(options.folder, (model.revision, adapter.digest))
        (folder / "README.md").write_text(model_card(record, current, check.error), encoding="utf-8")
        if output.exists():
            shutil.rmtree(output)
        folder.rename(output)
    return {"output": str(output), "dtype": options.dtype, "logit_error": check.error, "adapter_effect": check.effect}


def _describing(run: Run, weights: tuple[str, str]) -> list[Result]:
    """The results that still hold, of these weights under the run's own set-up."""
    found = []
    for saved in sorted(marked(results_in(run.evals), run), key=lambda each: each.name):
        if saved.stale:
            warn(f"The model card leaves out {saved.name}: {'; '.join(saved.stale)}.")
        elif saved.weights == weights and OTHER_SET_UP.isdisjoint(saved.result["options"]):
            found.append(saved.result)
    return found
