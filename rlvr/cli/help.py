"""The layout of `--help`: an example of each command, and its flags in groups by purpose."""

from typing import Any

from cyclopts.help import DefaultFormatter, HelpPanel

from rlvr.settings.fields import DataSettings, ModelSettings, Role, Settings

EXAMPLES = {
    "check": "rlvr check --data problems.csv --verifier check.py:is_right",
    "run": "rlvr run --auto --minutes 20 --data problems.csv --verifier check.py:is_right --run runs/mine",
    "train": "rlvr train --data problems.csv --steps 100 --run runs/mine",
    "eval": "rlvr eval --run runs/mine",
    "samples": "rlvr samples --run runs/mine --broken",
    "ask": 'rlvr ask "Ann has 3 pens, and buys 4. How many has she now?" --run runs/mine',
    "predict": "rlvr predict --run runs/mine --data new.csv --output answers.csv",
    "runs": "rlvr runs experiments",
    "grade": "rlvr grade --data completions.jsonl --verifier check.py:is_right",
    "compare": "rlvr compare runs/mine:base runs/mine runs/other",
    "audit": "rlvr audit --run runs/mine --budget 30",
    "report": "rlvr report --run runs/mine",
    "passk": "rlvr passk --run runs/mine --samples 16",
    "perplexity": "rlvr perplexity --run runs/mine --data notes.txt",
    "choice": "rlvr choice --run runs/mine --data mmlu --limit 500 --spread",
    "judge": "rlvr judge --run runs/mine --data prompts.jsonl --judge Qwen/Qwen2.5-7B-Instruct",
    "contamination": "rlvr contamination --data gsm8k --corpus documents",
    "export": "rlvr export --run runs/mine --output my-model",
    "doctor": "rlvr doctor --smoke",
}
"""Every command, in the order that `rlvr --help` lists them."""

THIS_COMMAND = "This command"
"""The group of every flag that no other group names."""
GROUPS = {
    "Start here": ["data", "verifier", "model", "run", "auto", "minutes", "preset", "steps", "config", "json"],
    THIS_COMMAND: [],
    "Reading the data": [*DataSettings.model_fields, "sets"],
    "Prompt": [*(name for name in Settings.model_fields if name in Settings.named(Role.PROMPT)), "max_tokens"],
    "Rewards": ["pass_mark", "format_reward", "format_weight", "reward", "reward_weight", "control"],
    "Tools and environments": ["tools", "env", "max_turns"],
    "LoRA adapter": ["rank", "alpha", "top_layers", "start_adapter", "adapter"],
    "Warm start": ["warm_start", "warm_steps", "warm_lr"],
    "Sampling": ["prompts_per_step", "generations", "temperature", "top_p", "train_max_tokens", "dynamic_sampling"],
    "Optimisation": ["lr", "warmup_steps", "loss", "beta", "train_limit", "seed", "trl"],
    "Progress and saving": ["validation_size", "validate_every", "keep", "save_every", "on_trouble", "report_to"],
    "Running code": ["time_limit", "concurrency", "trust_run", "allow_code", "unsafe_no_sandbox", "live_objects"],
    "Weights and hardware": [*ModelSettings.model_fields, "micro_batch", "cpu_bf16"],
}
FEW_FLAGS = 15
"""A command with no more than these shows them in one box."""


class GroupedHelp(DefaultFormatter):
    """Splits the parser's one box of flags into a box for each group."""

    def __call__(self, console: Any, options: Any, panel: HelpPanel) -> None:
        if panel.format != "parameter" or len(panel.entries) <= FEW_FLAGS:
            super().__call__(console, options, panel)
            return
        entries = {entry.names[0].removeprefix("--").replace("-", "_"): entry for entry in panel.entries}
        groups = {title: [entries.pop(name) for name in names if name in entries] for title, names in GROUPS.items()}
        groups[THIS_COMMAND] = list(entries.values())
        for title, group in groups.items():
            if group:
                super().__call__(console, options, panel.copy(title=title, entries=group))
