"""What each command takes. A field is at once a flag, a TOML key and a keyword."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, ParamSpec, TypeVar

from cyclopts import Parameter
from pydantic import BeforeValidator, Field, PositiveInt

from rlvr.data.choices import AnswerNotation
from rlvr.runs.folder import DEFAULT, Run
from rlvr.settings import fields
from rlvr.settings.fields import Encoding, Location, Name, Names, Role, Source, Strict, Switch, build, several
from rlvr.task import Consent

P = ParamSpec("P")
O = TypeVar("O", bound="Options")  # noqa: E741
R = TypeVar("R")
ControlName = Literal["majority", "supervised", "wrong", "format", "random"]


class Options(Strict):
    run: Annotated[Location | None, Role.CALL] = None
    """The run folder, grpo-reasoner by default."""
    as_json: Annotated[bool, Parameter(name="--json", negative=()), Role.ONCE] = False
    """Print the result as one JSON object."""
    config: Annotated[Location | None, Role.CALL] = None
    """A TOML file of settings. Flags override it, and it overrides the preset."""
    defaults: Annotated[Mapping[str, Any] | None, Parameter(parse=False), Role.ONCE] = None
    """From Python only: settings that the config file and the keywords override."""

    synonyms: ClassVar[dict[str, str]] = {}
    """Fields that are another spelling of the one that the code reads."""

    @property
    def folder(self) -> Run:
        return Run(Path(self.run or DEFAULT).expanduser())


class PresetOptions(Options):
    preset: fields.Preset | None = None
    """Starting values for the settings. auto is gsm8k-small on a GPU and demo without; a run keeps its own."""


class CodeConsent(Strict):
    allow_code: Annotated[Switch, Role.CONSENT] = False
    """Run the code that the model writes, in a sandbox."""
    unsafe_no_sandbox: Annotated[Switch, Role.CONSENT] = False
    """With --allow-code, run that code with no sandbox, as you, on your files."""

    @property
    def consent(self) -> Consent:
        return Consent(self.allow_code, not self.unsafe_no_sandbox)


class RunConsent(Strict):
    trust_run: Annotated[Switch, Role.CONSENT] = False
    """Execute the Python files that the run names: its verifier, rewards, tools, environment or to_problem."""


class TestLimit(Strict):
    limit: Annotated[PositiveInt | None, Parameter(alias="--test-limit")] = None
    """Use only the first N test items."""
    test_limit: Annotated[PositiveInt | None, Parameter(parse=False)] = None
    """The name of `limit` in a config file, which may serve training too."""

    synonyms: ClassVar[dict[str, str]] = {"test_limit": "limit"}


class TrainOptions(RunConsent, CodeConsent, fields.Settings, PresetOptions):
    adapter: Name | None = None
    """Another name for --start-adapter."""
    overwrite: Annotated[Switch, Role.ONCE] = False
    """Replace the run in the folder. An unfinished run with the same settings is resumed instead."""
    same_process: Annotated[bool, Parameter(parse=False), Role.ONCE] = False
    """From Python only: train in this process even on a GPU, whose memory it then keeps."""

    synonyms: ClassVar[dict[str, str]] = {"adapter": "start_adapter"}


class RunOptions(TestLimit, TrainOptions):
    synonyms: ClassVar[dict[str, str]] = {"test_limit": "limit", "adapter": "start_adapter"}

    fresh: Annotated[Switch, Role.ONCE] = False
    """Ignore saved completions and scores."""
    seeds: int | None = Field(default=None, ge=1, le=1000)
    """Train N runs, from --seed upwards, and give the recipe's lift with an interval over seeds and problems."""


class DoctorOptions(CodeConsent, fields.TaskSettings, PresetOptions):
    smoke: Switch = False
    """Also train two steps and evaluate a few problems on the real back end, in a scratch folder."""


class StepChoice(Strict):
    step: Annotated[int | None, Role.ONCE] = Field(default=None, ge=0)
    """Use the run's adapter from this step of training. `rlvr runs` lists the steps that are kept."""


class SetChoice(Strict):
    set: Annotated[str | None, Role.ONCE] = None
    """For a run on a mix whose sets have different prompts, the set whose prompt to use."""


class MeasureOptions(StepChoice, PresetOptions):
    """For commands that measure a run, a `--model` alone, or a model with and without an `--adapter`."""

    adapter: Location | None = None
    """A LoRA folder from any PEFT trainer, in place of the run's."""
    fresh: Annotated[Switch, Role.ONCE] = False
    """Ignore saved completions, scores and verdicts."""


class EvalOptions(fields.TaskSettings, RunConsent, CodeConsent, TestLimit, MeasureOptions):
    split: Literal["test", "validation"] = "test"
    """The problems to measure on. Choose among runs on validation, and keep the test split for the one you choose."""


class LiftOptions(EvalOptions):
    by: Annotated[str | None, Role.CALL] = None
    """A column of the data. Also give the lift for each of its values, worst first."""


class AskOptions(SetChoice, fields.TaskSettings, RunConsent, CodeConsent, MeasureOptions):
    question: Annotated[str | None, Parameter(parse=False), Role.ONCE] = None
    """Without one, questions are read from the terminal until the input ends."""


class PredictOptions(SetChoice, fields.TaskSettings, RunConsent, CodeConsent, MeasureOptions):
    data: Source = ""
    """A file of questions. It needs no gold answers."""
    output: Annotated[Location | None, Role.CALL] = None
    """The .jsonl, .csv or .parquet file to write. Without one, the rows are printed, or returned under `rows`."""
    overwrite: Annotated[Switch, Role.ONCE] = False
    """Replace the output file."""


class RunsOptions(Options):
    run: Annotated[Location | None, Parameter(parse=False), Role.CALL] = None
    within: Annotated[Location | None, Parameter(parse=False), Role.ONCE] = None
    """The folder to search, with all its subfolders: the current one by default."""


class GradeOptions(CodeConsent, fields.GradeSettings, Options):
    run: Annotated[Location | None, Parameter(parse=False), Role.CALL] = None
    sets: Annotated[Any, Parameter(parse=False)] = Field(default={})
    data: Source = ""
    """A file of rows with a completion, and whatever else the verifier needs."""
    completion_column: str = "completion"
    """The column that holds the completion."""
    reward: fields.Functions = ()
    """An extra reward to try as well, as file.py:function. May be repeated."""


class CompareOptions(EvalOptions):
    arms: Annotated[Sequence[Any], Parameter(parse=False)] = ()
    """Runs, adapters, checkpoints, models, endpoints, or files or rows of completions. The first is the baseline."""
    run: Annotated[Location | None, Parameter(parse=False), Role.CALL] = None
    adapter: Annotated[Location | None, Parameter(parse=False)] = None
    step: Annotated[None, Parameter(parse=False)] = None
    model: Annotated[Name, Role.CONTENT] = ""
    """The base model of the arms that are adapters, in place of the one that each names."""
    for_arm: fields.ArmTable = Field(default={})
    """A setting of one arm, counted from 1, as in 2.shots=4, 2.max-tokens=512 or 2.name=long. May be repeated."""
    completion_column: str = "completion"
    """The column of a file that holds the completion."""
    id_column: str | None = None
    """Match a file's rows to the problems by this column, in place of the question."""
    allow_http_key: Annotated[Switch, Role.CONSENT] = False
    """Send an endpoint's key, from RLVR_ARM2_API_KEY for arm 2, to an http:// address on another machine."""
    only_shared: Switch = False
    """Leave out the problems that some file lacks, in place of refusing."""
    fail_under: Annotated[float | None, Role.CALL] = Field(default=None, ge=-100, le=100)
    """Exit 3 unless, for every later arm, the interval of its lift over the first lies above this many points."""
    output: Annotated[Location | None, Role.CALL] = None
    """Where to write the page, in place of a folder under ./evals."""


class PassAtKOptions(EvalOptions):
    samples: int | None = Field(default=None, ge=1, le=fields.MOST_AT_ONCE)
    """Completions drawn for each problem: 8 by default."""
    k: Annotated[Sequence[PositiveInt], Parameter(name=("--k", "-k"), consume_multiple=True)] = ()
    """The values of k to report. By default all up to 16, then powers of two."""
    temperature: float | None = Field(default=None, ge=0)
    """Sampling temperature: the run's or preset's by default. 0 is greedy."""
    spread: Switch = False
    """Take the --limit problems from across the set, and not from its start."""


class AuditOptions(EvalOptions):
    split: Annotated[Literal["test"], Parameter(parse=False)] = "test"
    budget: float | None = Field(default=None, gt=0)
    """Minutes to spend, on the most telling checks first. Repeat it with more to go on."""
    other: Names = ()
    """Another test set, to see whether the lift carries over. May be repeated."""
    text: Name | None = None
    """Text to compare perplexity on, as for `rlvr perplexity --data`: the start of wikitext2 by default."""
    choices: Name | None = None
    """Multiple-choice questions, as for `rlvr choice --data`: a sample of mmlu by default."""
    answer_is: AnswerNotation | None = None
    """How the answers of --choices name the right option, as for `rlvr choice`."""
    samples: int | None = Field(default=None, ge=2, le=fields.MOST_AT_ONCE)
    """The largest k in the sharpening check: by default as far towards 256 as time allows."""
    controls: Switch = False
    """Train five controls: on majority votes, wrong labels, the format reward, coin flips, and without RL."""
    only_control: Annotated[Sequence[ControlName], BeforeValidator(several)] = ()
    """Train this control and not the others. May be repeated."""


class PerplexityOptions(fields.ModelSettings, MeasureOptions):
    data: Source = "wikitext2"
    """A text file, a data file or hub id with a `text` column, or wikitext2."""
    encoding: Encoding | None = None
    """The encoding of a file that is not Unicode, such as cp1252."""
    lines: PositiveInt | None = None
    """Use only the first N lines."""
    window: PositiveInt | None = None
    """Tokens of the text that the model sees at once: 2048, or as many as it can."""
    stride: PositiveInt | None = None
    """How far the window moves: half its size by default."""


class ChoiceOptions(fields.ModelSettings, TestLimit, MeasureOptions):
    data: Source = "mmlu"
    """MMLU's CSV file or folder, a file of rows with `choices`, a hub id, or mmlu."""
    encoding: Encoding | None = None
    """The encoding of a file that is not Unicode, such as cp1252."""
    shots: int = Field(default=0, ge=0)
    """Worked examples in the prompt, taken from the same subject's dev split."""
    spread: Switch = False
    """Take the --limit questions from across the set, and not from its start."""
    answer_is: AnswerNotation | None = None
    """How the answer column names the right option, where the file leaves that open."""


class ContaminationOptions(fields.DataSettings, RunConsent, TestLimit, PresetOptions):
    corpus: Name | None = None
    """A text or data file, a folder, or a built-in data set, to search in place of the train split."""


class JudgeOptions(fields.ModelSettings, TestLimit, MeasureOptions):
    data: Source = ""
    """A file of answer pairs, or of prompts for base and tuned to answer."""
    encoding: Encoding | None = None
    """The encoding of a file that is not Unicode, such as cp1252."""
    judge: Name = ""
    """The judge: a hub id or a model folder, or with --judge-url the model's name there."""
    judge_url: str | None = None
    """An OpenAI-compatible address, ending in /v1 or the like. Any key goes in RLVR_JUDGE_API_KEY."""
    allow_http_key: Annotated[Switch, Role.CONSENT] = False
    """Send the key to an http:// address on another machine, unencrypted."""
    judge_max_tokens: PositiveInt = 1024
    """The most tokens in a reply from the endpoint."""
    judge_concurrency: int = Field(default=4, ge=1, le=64)
    """Requests that the endpoint gets at once."""
    judge_timeout: float = Field(default=120, gt=0, le=86400)
    """Seconds to wait for a reply from the endpoint."""
    question_column: str | None = None
    """The column that holds the prompt, if its name is unusual."""
    first_column: str | None = None
    """The column that holds the first answer, if its name is unusual."""
    second_column: str | None = None
    """The column that holds the second answer, whose win rate is reported."""
    label_column: str | None = None
    """The column that holds the human preference, if its name is unusual."""
    max_tokens: PositiveInt = 512  # a run's own budget is sized for its task, which may need only a line
    """The most tokens in an answer from base or tuned; 512 by default."""
    prompt_style: Literal["auto", "chat", "plain"] = "auto"
    """How base and tuned are asked; auto is chat for an instruct model and plain for a pretrained one."""


class SamplesOptions(Options):
    fixed: Switch = False
    """Problems that the base gets wrong and the tuned model right."""
    broken: Switch = False
    """Problems that the base gets right and the tuned model wrong."""
    both_wrong: Switch = False
    """Problems that neither gets right."""
    cut_off: Switch = False
    """Only problems where the token limit cut a completion off."""
    search: str | None = None
    """Only problems with this text in the id, question, gold answer, a completion or a turn, in any case."""
    where: Annotated[str | None, Parameter(metavar="COLUMN=VALUE")] = None
    """Only problems whose row has this value in this column, as `rlvr eval --by COLUMN` shows it."""
    show: PositiveInt = 10
    """Show only the first N problems that match, 10 by default."""
    eval: Name | None = None
    """A name under evals/, or such a folder. The default is the run's headline evaluation."""
    rollouts: Annotated[Switch, Role.ONCE] = False
    """Show training's groups in place of an evaluation: the rollout with the highest reward beside the lowest."""
    step: Annotated[PositiveInt | None, Role.ONCE] = None
    """Show the rollouts of this step. By default the latest, or with --search every step that was kept."""


class ReportOptions(Options):
    run: Names = ()  # type: ignore[assignment]
    """The run folder, grpo-reasoner by default. Repeat it to compare runs."""
    compare: Annotated[Names, Parameter(consume_multiple=True)] = ()
    """Other runs, to compare with the first on the problems that they all share."""
    output: Location | None = None
    """Where to write the page, in place of the run's report.html."""


class ExportOptions(SetChoice, StepChoice, Options):
    to: Literal["merged", "adapter", "gguf", "ollama"] = "merged"
    """A folder for Transformers and vLLM, the LoRA adapter alone, a file for llama.cpp, or a folder for Ollama."""
    output: Location | None = None
    """Where it goes. By default that is in the run folder, under the name given as --to, or model.gguf."""
    quantize: str | None = Field(default=None, pattern="(?i)^(Q8_0|Q4_K_M)$")
    """Q8_0 or Q4_K_M, for gguf and ollama, whose weights otherwise have 16 bits."""
    model: Name | None = None
    """Where the run's base model is now, if its folder has moved."""
    dtype: Literal["float32", "float16", "bfloat16"] = "float32"
    """Precision of the saved weights. 16 bits halve the size but can round a small update away."""
    overwrite: Annotated[Switch, Role.ONCE] = False
    """Replace an earlier export. Other files in its folder stay."""


def every_field(kind: type[Strict] = Options) -> set[str]:
    """The fields of all commands, since one config file may serve several."""
    return set(kind.model_fields).union(*map(every_field, kind.__subclasses__()))


def takes(kind: Callable[P, O]) -> Callable[[Callable[[O], R]], Callable[P, R]]:
    """Turn `work(options)` into a public function, which takes each option as a keyword and returns plain JSON."""
    assert isinstance(kind, type)

    def decorate(work: Callable[[O], R]) -> Callable[P, R]:
        @wraps(work)
        def call(**keywords: Any) -> R:
            return json.loads(json.dumps(work(build(kind, keywords))))

        signature = inspect.signature(kind).replace(return_annotation=work.__annotations__["return"])
        call.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        call.__annotations__["return"] = signature.return_annotation
        vars(call).update(__signature__=signature, options=kind)
        return call  # type: ignore[return-value]

    return decorate
