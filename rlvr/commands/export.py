"""`rlvr export`: write the tuned model in the form that a server takes, with its prompt, and say how to serve it."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rlvr.evaluation.arms import PROBE
from rlvr.evaluation.seeds import pool, seeds_of
from rlvr.files import read_json, write_bytes, write_json
from rlvr.jobs.inputs import open_base, open_prompter, open_run_start, open_tuned
from rlvr.jobs.options import AskOptions, ExportOptions, takes
from rlvr.jobs.resolve import configured, resolve
from rlvr.model import Adapter, Model
from rlvr.model.adapters import CONFIG, DeadAdapter
from rlvr.model.vllm import lora_rank
from rlvr.notices import UserError, note, warn
from rlvr.prompt import Prompter
from rlvr.reporting.model_card import model_card
from rlvr.runs.figures import SavedResult
from rlvr.runs.folder import Run
from rlvr.runs.ownership import CARD, PROMPT_FILE, has_mark, is_export, refuse_to_replace
from rlvr.runs.records import RunRecord
from rlvr.runs.results import results_in
from rlvr.serving.gguf import GGUF_MARK, find_converter, write_gguf
from rlvr.serving.templates import MODELFILE_MARK, jinja_template, modelfile
from rlvr.settings.fields import Role, Settings, build
from rlvr.types import Json, Problem

SCRATCH = ".export-"
GGUF = "model.gguf"
WEIGHT_FILES = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")
BASE_FILES = re.compile(r"(tokenizer_config|special_tokens_map|.*processor_config)\.json|tokenizer\.model")
OTHER_SET_UP = {*Settings.named(Role.PROMPT), "verifier", "pass_mark", "tools", "env", "max_turns", "max_tokens"}
"""Results with any of these changed do not describe the exported model and prompt."""
MOST_LOST = 0.1
"""The merged logits may miss base plus adapter by this share of what the adapter changes."""


@takes(ExportOptions)
def export(options: ExportOptions) -> Json:
    """Write the tuned model for vLLM, Transformers, llama.cpp or Ollama."""
    options = configured(options)
    run, to = options.folder, options.to
    unquantised = {"run": run.path, "model": options.model, "dtype": "auto", "load_in_4bit": False}
    job = resolve(build(AskOptions, unquantised | {"step": options.step, "set": options.set}))
    output = _output(options)
    if to == "ollama" and job.record and "tools" in job.record["prompt"]:
        raise UserError("Ollama cannot read a chat template that offers tools. Pass --to gguf, for llama-server.")
    if options.quantize and to not in ("gguf", "ollama"):
        raise UserError("--quantize applies only to --to gguf and --to ollama. Pass one of them, or leave it out.")
    convert = find_converter(options.quantize) if to in ("gguf", "ollama") else None
    model = open_base(job)
    adapter, prompter = open_tuned(job, model), open_prompter(job, model)
    assert job.record and adapter and adapter.files  # a run has these, or has been refused
    template = jinja_template(prompter.prompt)
    serve = _serving(to, output, model.name, adapter.rank)
    result: Json = {"output": str(output), "serve": serve, "stops": prompter.prompt["stops"]}

    with TemporaryDirectory(dir=next(filter(Path.is_dir, (output, *output.parents))), prefix=SCRATCH) as scratch:
        folder = Path(scratch) / "model"
        if to == "adapter":
            adapter.files.naming(model).write(folder)
        else:
            result |= _merge(prompter, adapter, open_run_start(job, model), folder, options.dtype)
        _save_tokenizer(Prompter(model, {**prompter.prompt, "template": template}), folder)
        if convert:
            result["dtype"] = options.quantize.upper() if options.quantize else "float16"
            note(f"Converting to GGUF, in {result['dtype']}")
            merged, folder = folder, Path(scratch) / to
            folder.mkdir()
            write_gguf(convert(merged, Path(scratch), options.quantize), merged, template, folder / GGUF)
        if to == "gguf":
            output.parent.mkdir(parents=True, exist_ok=True)
            (folder / GGUF).replace(output)
            return result
        if to == "ollama":
            (folder / "Modelfile").write_text(modelfile(prompter, GGUF, job.settings.max_tokens), encoding="utf-8")
        write_json(folder / PROMPT_FILE, prompter.prompt)
        card = _card(run, job.record, model, adapter, to, result.get("logit_error"))
        (folder / "README.md").write_text(card, encoding="utf-8")
        _install(folder, output)
    return result


def _merge(prompter: Prompter, adapter: Adapter, start: Adapter | None, to: Path, dtype: str) -> Json:
    from rlvr.model.merge import merge

    note(f"Merging on the CPU, in float32, and saving as {dtype}")
    error, effect = merge(prompter.model, adapter, prompter.encode(prompter.text(Problem(PROBE))), to, dtype, start)
    if start and effect == 0:
        raise DeadAdapter(adapter.path, "it gives the same logits as the starting adapter")
    if error > max(MOST_LOST * effect, 1e-5):
        raise UserError(
            f"In {dtype} the merged logits miss base plus adapter by {error:.2g} on average, and "
            f"the adapter moves them by only {effect:.2g}. Nothing was written. Pass --dtype float32."
        )
    return {"dtype": dtype, "logit_error": error, "adapter_effect": effect}


def _save_tokenizer(served: Prompter, folder: Path) -> None:
    """The base's own files go on top, since Transformers 5 omits some and writes settings that 4 cannot read."""
    served.tokenizer.save_pretrained(folder)
    with served.model.reading():
        for path in filter(lambda path: BASE_FILES.fullmatch(path.name), served.model.folder.iterdir()):
            write_bytes(folder / path.name, path.read_bytes())
    config = folder / "tokenizer_config.json"
    write_json(config, read_json(config) | {"chat_template": served.prompt["template"]})


def _serving(to: str, output: Path, base: str, rank: int) -> str:
    place = shlex.quote(str(output))
    return {
        "merged": f"vllm serve {place}",
        "adapter": f"vllm serve {shlex.quote(base)} --enable-lora --max-lora-rank {lora_rank(rank)} --lora-modules "
        f"tuned={place} --chat-template {place}/chat_template.jinja --override-generation-config.temperature 0",
        "gguf": f"llama-server --jinja -m {place}",
        "ollama": f"ollama create tuned -f {place}/Modelfile && ollama run tuned",
    }[to]


def _output(options: ExportOptions) -> Path:
    """Where the export goes, once it is known to replace nothing of the user's."""
    default = options.folder.path / ("" if options.to == "gguf" else options.to)
    output = Path(options.output or default).expanduser().resolve()
    if options.to == "gguf":
        output = output if output.suffix == ".gguf" else output / GGUF
        if output.exists() and not (options.overwrite and has_mark(output, GGUF_MARK)):
            raise UserError(f"{output} exists. Pass another --output, or --overwrite if it is an earlier export.")
    elif output.exists() and any(not path.name.startswith(SCRATCH) for path in output.iterdir()):
        is_other_kind = (output / ("config.json" if options.to == "adapter" else CONFIG)).exists()
        if is_other_kind or not (options.overwrite and is_export(output)):
            raise UserError(f"{output} is not empty. Pass another --output, or --overwrite if it is such an export.")
        marks = {"README.md": CARD} | ({GGUF: GGUF_MARK, "Modelfile": MODELFILE_MARK} if options.to == "ollama" else {})
        others = [output / name for name, mark in marks.items() if not has_mark(output / name, mark)]
        refuse_to_replace(others, ", or pass another --output")
    return output


def _card(run: Run, trained: RunRecord, model: Model, adapter: Adapter, to: str, logit_error: float | None) -> str:
    record: RunRecord = {**trained, "model": {**trained["model"], "revision": model.revision}}  # the one exported
    seeds, recipe = seeds_of(run.first_seed), None
    for step, path in run.adapters_by_step().items():
        if path.resolve() == adapter.path:
            record["finished"] = {"steps": step, "adapter_step": step}
    with suppress(UserError):  # some seed has no evaluation yet
        recipe = pool(seeds, None) if len(seeds) > 1 and adapter.path == run.adapter.resolve() else None
    serve = _serving(to, Path(), Path(model.name).name if model.is_local else model.name, adapter.rank)
    return model_card(record, _results_for_card(run, (model.revision, adapter.digest)), logit_error, serve, recipe)


def _install(folder: Path, output: Path) -> None:
    """The earlier weights go first and the new ones come last, so that an interruption leaves no mixture that loads."""
    output.mkdir(parents=True, exist_ok=True)
    for path in output.iterdir():
        if WEIGHT_FILES.fullmatch(path.name):
            path.unlink()
    (folder / PROMPT_FILE).replace(output / PROMPT_FILE)
    for path in sorted(folder.iterdir(), key=lambda path: bool(WEIGHT_FILES.fullmatch(path.name))):
        path.replace(output / path.name)


def _results_for_card(run: Run, weights: tuple[str, str]) -> list[SavedResult]:
    """The current results that measured these weights under the run's own settings."""
    found = []
    for saved in sorted(results_in(run.evals), key=lambda each: each.name):
        if saved.stale:
            warn(f"The model card leaves out {saved.name}: {'; '.join(saved.stale)}.")
        elif saved.weights and saved.result["model"]["quantisation"]:
            note(f"The model card leaves out {saved.name}, which measured 4-bit weights. Use --no-load-in-4bit for it.")
        elif saved.weights == weights and OTHER_SET_UP.isdisjoint(saved.result["options"]):
            found.append(saved.result)
    return found
