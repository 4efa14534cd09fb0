"""The `[trl]` table: which `GRPOConfig` fields reach the trainer, and which become settings of ours.

Only those in `ALLOWED` are accepted, so one that a later TRL adds is refused until it has been tried with our step.
"""

import dataclasses
from collections.abc import Mapping
from fnmatch import fnmatch
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlvr.notices import UserError, warn
from rlvr.settings.fields import Settings, build, flag
from rlvr.types import Json

OPTIMISER = {
    "optim": "adamw_torch",
    "lr_scheduler_type": "constant_with_warmup",  # no decay, so a finished run can be given more steps
}
"""Our optimiser and schedule, unless the table names others."""
RATIO_FIELDS = "epsilon epsilon_high delta sapo_* vespo_*"
ALLOWED = (
    f"{RATIO_FIELDS} scale_rewards multi_objective_aggregation importance_sampling_level use_bias_correction_kl "
    "optim optim_args adam_* weight_decay max_grad_norm lr_scheduler_* "
    "gradient_checkpointing disable_dropout torch_empty_cache_steps full_determinism "
    "ddp_timeout ddp_bucket_cap_mb ddp_broadcast_buffers run_name log_level log_level_replica"
)
CHOICES = {
    "scale_rewards": ("group", "batch", "none"),
    "multi_objective_aggregation": ("sum_then_normalize", "normalize_then_sum"),
    "importance_sampling_level": ("token", "sequence"),
}
SETTINGS = {
    "learning_rate": "lr",
    "warmup_steps": "warmup_steps",
    "max_steps": "steps",
    "loss_type": "loss",
    "beta": "beta",
    "seed": "seed",
    "num_generations": "generations",
}
"""Fields that are settings of ours under another name, and become those."""


def as_settings(layer: Json) -> Json:
    """Move the fields in `SETTINGS` out of a layer's table, and into the settings that they stand for."""
    table = layer.get("trl", {})
    moved = {SETTINGS[name]: value for name, value in table.items() if name in SETTINGS}
    for name, value in moved.items():
        if layer.get(name, value) != value:
            raise UserError(f"{flag(name)} is {layer[name]}, and --trl sets it to {value}. Give only one of them.")
    rest = {name: value for name, value in table.items() if name not in SETTINGS}
    return layer | build(Settings, moved, " in --trl").given | {"trl": rest} if moved else layer


def normalised(table: Mapping[str, Any]) -> Json:
    """The table, with its values spelt as `GRPOConfig` stores them."""
    if isinstance(scales := table.get("scale_rewards"), bool):
        return {**table, "scale_rewards": "group" if scales else "none"}
    return dict(table)


def spans_the_run(table: Mapping[str, Any]) -> bool:
    """Whether the learning rate at a step depends on how many steps there are in all."""
    return table.get("lr_scheduler_type", "constant") not in ("constant", "constant_with_warmup", "inverse_sqrt")


def check_table(settings: Settings) -> None:
    """Call it once the back end is open, since Unsloth has to be imported before TRL."""
    if not (table := normalised(settings.trl)):
        return
    from transformers.utils.logging import get_log_levels_dict
    from trl import GRPOConfig

    fields = {field.name: field for field in dataclasses.fields(GRPOConfig) if field.init}
    choices = CHOICES | dict.fromkeys(("log_level", "log_level_replica"), ("passive", *get_log_levels_dict()))
    for name, value in table.items():
        _check_name(name, list(fields))
        _check_value(name, value, fields[name].type, choices.get(name))
    _try_optimiser({name: field.default for name, field in fields.items()} | OPTIMISER | table, settings)
    if idle := [name for name in table if _among(name, RATIO_FIELDS)]:
        warn(
            f"Each batch makes one update, so the policy ratio is always 1, and usual values of {', '.join(idle)} "
            "do not change the gradient."
        )


def _among(name: str, patterns: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns.split())


def _check_name(name: str, known: list[str]) -> None:
    allowed = [each for each in known if _among(each, ALLOWED)]
    if name not in allowed:
        raise UserError(
            f"--trl cannot set `{name}`. It takes {', '.join(allowed)}. rlvr samples with its own engine, makes one "
            "update from each batch, and logs, evaluates and saves by itself: `rlvr train --help` has those flags."
        )


def _check_value(name: str, value: Any, kind: Any, choices: tuple[str, ...] | None) -> None:
    if choices and value not in choices:
        raise UserError(f"`{name}` in --trl cannot be {value!r}. Choose from {', '.join(choices)}.")
    try:
        TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"`{name}` in --trl cannot be {value!r}. {error.errors()[-1]['msg']}.") from None
    if isinstance(value, int | float) and value < 0:
        raise UserError(f"`{name}` in --trl cannot be {value!r}. Give a number that is not negative.")


def _try_optimiser(values: Json, settings: Settings) -> None:
    """Build the optimiser on a dummy weight, so that a wrong name or a missing package shows before the model loads."""
    import torch
    from transformers import Trainer, get_scheduler
    from transformers.training_args import OptimizerNames

    arguments = SimpleNamespace(**values | {"learning_rate": settings.lr})
    try:
        arguments.optim = OptimizerNames(arguments.optim)
        kind, options = Trainer.get_optimizer_cls_and_kwargs(arguments)
        bare = Trainer.get_optimizer_cls_and_kwargs(SimpleNamespace(**vars(arguments) | {"optim_args": None}))[1]
        optimiser = kind([torch.zeros(1, requires_grad=True)], **options)
        name, extra = arguments.lr_scheduler_type, arguments.lr_scheduler_kwargs
        schedule = get_scheduler(name, optimiser, settings.warmup_steps, settings.steps, extra)
    except Exception as error:  # each optimiser and schedule fails in its own way
        asked = ", ".join(f"{key}={value!r}" for key, value in settings.trl.items())
        raise UserError(f"The optimiser or schedule cannot be built from {asked}: {error}\nCorrect --trl.") from None
    if arguments.optim_args and options == bare:
        raise UserError(f"`optim_args` in --trl changes nothing for {values['optim']}. Leave it out, or set `optim`.")
    if extra and name.startswith("constant"):
        raise UserError(f"The schedule {name} reads no `lr_scheduler_kwargs`. Set `lr_scheduler_type` in --trl too.")
    if not isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
        raise UserError(f"The `lr_scheduler_type` {name} follows TRL's evaluation, which never runs. Choose another.")
