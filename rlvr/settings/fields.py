"""Every setting, typed once. Flags, help, TOML keys and validation all derive from these classes.

`jobs/resolve.py` lays the user's choices over a preset or a run.
"""

import codecs
import difflib
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import pydantic
from cyclopts import Parameter
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SkipValidation, ValidationError

from rlvr import hardware
from rlvr.notices import UserError
from rlvr.types import Json


def as_words(table: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in table.items()]


def _table(given: Any) -> dict[str, Any]:
    """As run.json will hold it, so that resuming compares like with like."""
    pairs = given.items() if isinstance(given, Mapping) else map(_pair, given if isinstance(given, list) else [given])
    try:
        return json.loads(json.dumps({str(key).replace("-", "_"): value for key, value in pairs}, allow_nan=False))
    except TypeError:
        raise ValueError("give only text, numbers, booleans, lists and tables") from None


def _pair(word: Any) -> tuple[str, Any]:
    """The value is JSON or TOML, or else a string that needs no quotes."""
    key, equals, text = map(str.strip, str(word).partition("="))
    if not equals:
        raise ValueError("write KEY=VALUE, as in weight_decay=0.1")
    with suppress(ValueError):
        return key, json.loads(text)
    with suppress(ValueError):
        return key, tomllib.loads(f"value = {text}")["value"]
    return key, text


def _tables(given: Any, owner: str, example: str) -> dict[str, Json]:
    """A table of settings for each arm or set. A word on the command line is its `owner`, a dot and a setting."""
    tables: dict[str, Json] = {}
    for key, value in given.items() if isinstance(given, Mapping) else map(_pair, several(given)):
        name, _, setting = (key, "", "") if isinstance(value, Mapping) else str(key).rpartition(".")
        if not name:
            raise ValueError(f"write the {owner}, a dot and the setting, as in {example}")
        table = {setting: value} if setting else value
        tables.setdefault(str(name), {}).update({each.replace("-", "_"): table[each] for each in table})
    return tables


def _by_arm(given: Any) -> Json:
    tables = _tables(given, "arm's number", "2.max-tokens=512")
    if not all(map(str.isdecimal, tables)):
        raise ValueError("write the arm's number, a dot and the setting, as in 2.max-tokens=512")
    return _table({f"{arm}.{name}": value for arm, table in tables.items() for name, value in table.items()})


def _by_set(given: Any) -> dict[str, Json]:
    tables = _tables(given, "set's name", "proofs.verifier=math")
    for name, table in tables.items():
        if others := table.keys() - OF_ONE_SET:
            raise UserError(f"The set {name} cannot have its own `{min(others)}`, only: {', '.join(OF_ONE_SET)}.")
        build(TaskSettings, table, f" for the set {name}")
    return tables


if TYPE_CHECKING:
    SetTables = Mapping[str, Json]
    Table = Mapping[str, Any]
    ArmTable = Mapping[Any, Any]
else:  # Cyclopts hands pydantic every word of a repeated flag only if the field is declared as a sequence
    Table = Annotated[Sequence[str], PlainValidator(_table), Parameter(metavar="KEY=VALUE")]
    ArmTable = Annotated[Sequence[str], PlainValidator(_by_arm), Parameter(metavar="N.KEY=VALUE")]
    SetTables = Annotated[Sequence[str], PlainValidator(_by_set), Parameter(metavar="NAME.KEY=VALUE")]


class Role(Enum):
    """What kind of setting a field is. One with no role decides what is learned or measured."""

    MACHINE = auto()
    """How the work is laid out on this machine. It may change on resuming, and is no part of a result's name."""
    UPKEEP = auto()
    """How long training goes on, and what it does between steps. It may change on resuming."""
    CONTENT = auto()
    """Names something that may move on disk, so runs compare its contents and not its name."""
    PROMPT = auto()
    """Decides the text of the prompt."""
    CONSENT = auto()
    """Permission to run code. The user gives it each time, and no run or config file can."""
    CALL = auto()
    """Where this one command reads and writes."""
    ONCE = auto()
    """Belongs to this one call, and not to the command that repeats it."""


def several(value: Any) -> tuple[Any, ...]:
    """One value may stand for a list of them."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _codec_name(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("name a text encoding that Python knows, such as cp1252") from None
    return codecs.lookup(name).name


Encoding = Annotated[str, AfterValidator(_codec_name)]
# The command line gives names. A program may give the objects themselves.
_NAMED = Parameter(n_tokens=1, accepts_keys=False, allow_repeating=False, metavar="STR")
_ALL_NAMED = Parameter(n_tokens=1, accepts_keys=False, metavar="STR")
Source = Annotated[str | Path | Iterable[Any], SkipValidation, _NAMED]
if TYPE_CHECKING:
    Sources = str | Path | Iterable[Any]
else:  # the parser lets a flag be repeated only if its type is a sequence
    Sources = Annotated[Sequence[Any], SkipValidation, _ALL_NAMED]
Function = Annotated[str | Callable[..., Any], SkipValidation, _NAMED]
Functions = Annotated[Sequence[str | Callable[..., Any]], SkipValidation, BeforeValidator(several), _ALL_NAMED]
Name = Annotated[str | Path, AfterValidator(lambda name: str(name)), _NAMED]
Names = Annotated[Sequence[str | Path], SkipValidation, BeforeValidator(several), _ALL_NAMED]
Location = Annotated[str | Path, AfterValidator(lambda name: Path(name)), Parameter(metavar="PATH")]

Preset = Literal["auto", "gsm8k", "gsm8k-small", "demo"]
Switch = Annotated[bool, Parameter(negative=())]
"""A flag that is off until it is asked for, and so needs no `--no-` twin."""
MOST_AT_ONCE = 16_384
"""Problems in a step, or samples of a problem: far above any published recipe."""
UNLIMITED_STEPS = 100_000
"""The steps of a run that only --minutes limits."""
S = TypeVar("S", bound="Strict")


class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @property
    def given(self) -> Json:
        """The values that were set on purpose."""
        return {name: value for name, value in self if name in self.model_fields_set and value is not None}

    @classmethod
    def named(cls, *roles: Role) -> set[str]:
        """The fields that have one of these roles."""
        return {name for name, field in cls.model_fields.items() if any(role in field.metadata for role in roles)}


class ModelSettings(Strict):
    model: Annotated[Name, Role.CONTENT] = ""
    """A hub id or a model folder."""
    revision: Annotated[str | None, Role.CONTENT] = None
    """The hub branch or commit of the model."""
    backend: Annotated[hardware.Backend, Role.MACHINE] = "auto"
    """The library that trains and decodes; auto follows the hardware."""
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Role.CONTENT] = "auto"
    """Precision of the base weights; auto follows the hardware."""
    load_in_4bit: bool = False
    """Quantise the base weights with bitsandbytes (CUDA only)."""
    gpu_memory: Annotated[float | None, Role.MACHINE] = Field(default=None, gt=0, lt=1)
    """The share of GPU memory that vLLM may take."""
    tensor_parallel: Annotated[int, Role.MACHINE] = Field(default=1, ge=1)
    """How many GPUs vLLM spreads the model over in evaluation."""


class DataSettings(Strict):
    data: Annotated[Sources, Role.CONTENT] = ""
    """A file, a folder of splits, a hub id, reasoning-gym:TASK, or gsm8k, demo and the like. Repeat it to mix."""
    question_column: str | None = None
    """The column that holds the question, if its name is unusual."""
    answer_column: str | None = None
    """The column that holds the gold answer, if its name is unusual."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the data file, where the file leaves it open."""
    encoding: Encoding | None = None
    """The encoding of a data file that is not Unicode, such as cp1252."""
    template: str | None = None
    """Builds the question from a row's columns, as in "Reach {target} with {nums}"."""
    to_problem: Annotated[Function | None, Role.CONTENT] = None
    """A function, as file.py:function, that turns each row into a question and perhaps an answer."""
    chat_turns: Literal["all", "last"] = "all"
    """Which turns of a chat row the model sees: all, or only the last from the user."""
    cluster_column: Annotated[str | None, Role.UPKEEP] = None
    """A column that says which test problems are related. Each such group counts once in an interval."""


CODE = ("verifier", "sets", "to_problem", "tools", "env")
"""The settings that may name a user's code which evaluation runs too."""
OF_ONE_SOURCE = frozenset({"data", "question_column", "answer_column", "decimal", "encoding"})
"""These do not carry over to other data. A template does, since it is part of the task."""
OF_ONE_SET = "verifier", "pass_mark", "format", "instruction", "max_tokens"


class GradeSettings(DataSettings):
    """All that decides the verdict on a completion."""

    verifier: Annotated[Function, Role.CONTENT] = "auto"
    """number, text, choice, math, code or file.py:function; auto follows the data, and is otherwise number."""
    pass_mark: float = 1.0
    """The least score from the verifier that counts as correct. Needed if the scores do not fit a mark of 1."""
    live_objects: bool = False
    """Run a code task's tests in the candidate's own process, where a reply can cheat, if they need its objects."""
    time_limit: Annotated[float, Role.MACHINE] = Field(default=30, gt=0, le=86400)
    """Seconds that one call to a verifier, reward, tool or environment of yours may take."""
    concurrency: Annotated[int | None, Role.MACHINE] = Field(default=None, ge=1, le=1024)
    """How many such calls run at once: 32 if they are async. Give it, and plain functions run in threads too."""
    sets: SetTables = {}
    """A setting for one set of a mix, as in proofs.verifier=math. May be repeated; in a config file, [sets.NAME]."""


class TaskSettings(ModelSettings, GradeSettings):
    """All that decides a completion and its verdict."""

    tools: Annotated[Functions, Role.CONTENT] = ()
    """What the model may call: file.py, file.py:function, calculator or python. May be repeated."""
    env: Annotated[Function | None, Role.CONTENT] = None
    """An environment, as file.py:Class, with reset, step and reward; or as in TRL, with methods that are the tools."""
    max_turns: int = Field(default=8, ge=1)
    """The most replies from the model in an episode with tools or an environment."""
    prompt_style: Annotated[Literal["auto", "chat", "plain"], Role.PROMPT] = "auto"
    """auto is chat for an instruct model and plain for a pretrained one."""
    format: Annotated[Literal["auto", "tags", "boxed", "code", "none"], Role.PROMPT] = "auto"
    """The layout that the prompt asks for and shows; auto follows the task and the instruction."""
    instruction: Annotated[str | None, Role.PROMPT] = None
    """The system prompt, in place of the one for --format."""
    shots: Annotated[int, Role.PROMPT] = Field(default=0, ge=0)
    """Worked examples in the prompt, taken from the train split."""
    shots_from: Annotated[Literal["start", "across"], Role.PROMPT] = "start"
    """Take the examples from the start of the train split, or from across it, which suits a sorted file."""
    thinking: Annotated[bool, Role.PROMPT] = False
    """Switch on the thinking mode of templates that have one."""
    max_tokens: int = Field(default=1024, ge=1)
    """The most tokens in a completion; with several turns, in all of them together."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seeds the adapter, the order of problems and sampling."""


class Settings(TaskSettings):
    """All that decides a training run."""

    auto: Annotated[bool, Role.UPKEEP] = False
    """Run `rlvr check` first, and let it choose the settings that you have left open."""
    minutes: Annotated[float | None, Role.UPKEEP] = Field(default=None, gt=0)
    """Time for the check and the training together. Without --steps, the steps are not limited."""
    steps: Annotated[int, Role.UPKEEP] = Field(default=250, ge=0)
    """GRPO's optimiser steps. With a warm start, 0 is supervised training alone."""
    warm_start: Literal["none", "gold", "self"] = "none"
    """Supervised training before GRPO: on the data's own replies, or on the base's right samples."""
    warm_steps: int | None = Field(default=None, ge=1)
    """The warm start's steps, of 8 replies each: ten passes by default, but at most 500 without --minutes."""
    warm_lr: float | None = Field(default=None, gt=0)
    """The warm start's first learning rate, which falls to zero: five times --lr by default, up to 0.0015."""
    prompts_per_step: int = Field(default=32, ge=1, le=MOST_AT_ONCE)
    """Problems in a step, over all GPUs together."""
    generations: int = Field(default=4, ge=2, le=MOST_AT_ONCE)
    """Completions sampled for each problem."""
    micro_batch: Annotated[int | None, Role.MACHINE] = Field(default=None, ge=1)
    """The most completions in one backward pass; changes memory use, not the result."""
    cpu_bf16: Annotated[bool, Role.MACHINE] = True
    """On a CPU with instructions for them, Transformers trains with bfloat16 products. Evaluation keeps to --dtype."""
    train_max_tokens: int | None = Field(default=None, ge=1)
    """A token budget for training alone, in place of --max-tokens."""
    temperature: float = Field(default=1.0, ge=0)
    """Sampling temperature."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Sample only from the likeliest tokens that together have this probability."""
    start_adapter: Annotated[Name | None, Role.CONTENT] = None
    """A LoRA folder to go on from, such as one from supervised training. It is then the base arm."""
    lr: float = Field(default=6e-5, gt=0)
    """Learning rate, constant after the warm-up."""
    warmup_steps: int = Field(default=10, ge=0)
    """Steps over which the learning rate rises from zero."""
    rank: int = Field(default=32, ge=1, le=512)
    """LoRA rank."""
    alpha: int = Field(default=32, ge=1)
    """LoRA alpha."""
    top_layers: float = Field(default=1.0, gt=0, le=1)
    """The share of the model's layers that a new adapter covers, counted from the output."""
    loss: Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo", "sapo", "vespo", "luspo"] = "dapo"
    """TRL's loss type. With one update a batch, they differ only in how they average."""
    beta: float = Field(default=0.0, ge=0)
    """Weight of the KL penalty against the base model, or the starting adapter."""
    trl: Table = {}
    """A field of TRL's GRPOConfig, as in weight_decay=0.1. May be repeated; in a config file, a [trl] table."""
    format_reward: Annotated[Function | None, Role.CONTENT] = None
    """A format reward of your own, as file.py:function, in place of the one for --format."""
    format_weight: float = Field(default=0.2, ge=0)
    """Weight of the format reward; correctness has weight 1."""
    reward: Annotated[Functions, Role.CONTENT] = ()
    """An extra reward, as file.py:function. May be repeated."""
    reward_weight: Annotated[Sequence[float], BeforeValidator(several)] = ()
    """The weight of each --reward, in the same order; 1 by default."""
    control: Literal["random", "format", "majority", "wrong"] | None = None
    """Train a control: on coin flips, or on the format reward alone. The audit trains majority and wrong."""
    dynamic_sampling: bool = True
    """Draw problems that are solved only sometimes more often than the others."""
    train_limit: int | None = Field(default=None, ge=1)
    """Train on only the first N problems."""
    validation_size: int = Field(default=200, ge=0)
    """The most problems cut from the train split for validation."""
    validate_every: int = Field(default=25, ge=0)
    """Steps between validations; 0 turns them off."""
    keep: Literal["last", "best"] = "last"
    """Which weights become the adapter: the last, or the best on validation."""
    save_every: Annotated[int, Role.UPKEEP] = Field(default=25, ge=1)
    """Steps between checkpoints."""
    report_to: Annotated[Literal["none", "tensorboard", "wandb"], Role.UPKEEP] = "none"
    """Where metrics go besides metrics.jsonl."""
    on_trouble: Annotated[Literal["stop", "warn"], Role.UPKEEP] = "stop"
    """What to do when the run looks wasted."""


def only(names: type[Strict] | Collection[str], values: Mapping[str, Any]) -> Json:
    wanted = names.model_fields if isinstance(names, type) else names
    return {key: value for key, value in values.items() if key in wanted}


def plain(value: Any) -> Any:
    """As JSON holds it: paths, and objects given in place of names, become their text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(value)


def aliases(source: str) -> tuple[str, ...]:
    """A set goes by its whole name, by the last part of that, or by that part without its suffix."""
    return source, Path(source).name, Path(source).stem


def table_of(sets: Mapping[str, Json], source: str) -> Json:
    return next((sets[name] for name in aliases(source) if name in sets), {})


def label(data: Any) -> str:
    """One name for a source or a mix of them, given as itself or as a run records it."""
    return " + ".join(map(str, several(data)))


def build(kind: type[S], values: Mapping[str, Any], where: str = "") -> S:
    """A value of None counts as not given."""
    check_known(values, kind.model_fields, where)
    try:
        return kind(**{key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        raise UserError(explain(error, where)) from None


def check_known(values: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for name, value in values.items():
        if name not in known and value is not None:
            close = closest(name, known)
            hint = f"Did you mean `{'` or `'.join(close)}`?" if close else "The command's --help lists the settings."
            raise UserError(f"Unknown setting `{name}`{where}. {hint}")


def closest(name: str, known: Collection[str]) -> list[str]:
    """The known name that `name` may be a misspelling of, or else those that it is one word of."""
    longer = [each for each in sorted(known) if name in re.split("[-_]", each)]
    return difflib.get_close_matches(name, known, n=1, cutoff=0.8) or longer


def explain(error: ValidationError, where: str = "") -> str:
    fault = error.errors()[0]
    return f"{flag(str(fault['loc'][0]))} cannot be {fault['input']}{where}. {fault['msg']}."


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
