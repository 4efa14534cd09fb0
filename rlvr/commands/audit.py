"""`rlvr audit`: put each doubt of a sceptical reviewer to the run, and say which ones stand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

from pydantic import Field

from rlvr.auditing import checks
from rlvr.auditing.checks import Finding, not_run
from rlvr.auditing.evidence import RIVAL_PROMPTS, SAMPLED_PROBLEMS, Evidence
from rlvr.commands.child import ChildFailed, run_apart
from rlvr.commands.options import DecodeOptions
from rlvr.commands.passk import DRAWS
from rlvr.commands.subject import Subject
from rlvr.config import Switch, TaskSettings, only
from rlvr.console import duration, note
from rlvr.errors import UserError
from rlvr.files import Json
from rlvr.model.adapter import DeadAdapter
from rlvr.task import CodeConsent

CONTROLS = {"random": "random rewards", "format": "the format reward alone"}
DECODING_SHARE = 0.5
"""About this much of a training step goes on decoding, which is what lets training's pace time the audit."""

Check = tuple[str, str, Callable[[], Finding]]


class Options(TaskSettings, DecodeOptions):
    other: tuple[str, ...] = ()
    """Another test set, to see whether the lift carries over. May be repeated."""
    text: str | None = None
    """Text to compare perplexity on, as for `rlvr perplexity --data`."""
    choices: str | None = None
    """Multiple-choice questions, as for `rlvr choice --data`."""
    samples: int | None = Field(default=None, ge=2)
    """Completions drawn for each problem in the pass@k check: 8 by default."""
    controls: Switch = False
    """Train again twice: on random rewards, and on the format reward alone."""


def audit(options: Options) -> Json:
    subject = Subject(options)
    if not (subject.run or options.adapter) or (options.controls and not subject.run):
        raise UserError("An audit needs a --run, or else a --model with its --adapter and no --controls.")
    evidence = Evidence(subject)
    planned = list(_checks(evidence, options))
    note(_estimate(subject, options))
    try:
        _ = subject.verifier, subject.adapter
        for control in CONTROLS if options.controls else ():
            with suppress(ChildFailed):  # it has said why, and its check will be marked as not run
                _train_control(subject, control)  # first, while no engine holds the GPU
        _ = evidence.rows
    except DeadAdapter as error:
        first = Finding("fails", "the adapter changes nothing", str(error))
        findings = [first, *[not_run("There is no lift to explain.")] * (len(planned) - 1)]
    else:
        findings = [_attempt(doubt, measure) for _, doubt, measure in planned]
    rows = [
        {"name": name, "doubt": doubt, **asdict(found)}
        for (name, doubt, _), found in zip(planned, findings, strict=True)
    ]
    figures = {"checks": rows, "summary": checks.summary([finding.status for finding in findings])}
    return subject.save("audit", figures, rows, models="adapter" in vars(subject))


def _checks(evidence: Evidence, options: Options) -> Iterator[Check]:
    def optional(value: str | None, measure: Callable[[str], Finding], hint: str) -> Callable[[], Finding]:
        return partial(measure, value) if value else partial(not_run, hint)

    yield "noise", "Noise", evidence.noise
    yield "format", "Format or truncation", evidence.format_or_truncation
    yield "baseline", "A weak baseline", evidence.weak_baseline
    yield "sharpening", "Only sharpening", evidence.sharpening
    yield "leakage", "Leakage", evidence.leakage
    for data in _other_sets(evidence.subject, options) or (None,):
        yield (
            "transfer",
            "Memorising",
            optional(data, evidence.transfer, "Name another test set with --other."),
        )
    yield (
        "perplexity",
        "Forgetting text",
        optional(options.text, evidence.perplexity, "Name a text with --text."),
    )
    yield (
        "choice",
        "Forgetting facts",
        optional(options.choices, evidence.multiple_choice, "Name questions with --choices."),
    )
    for control, reward in CONTROLS.items():
        measure = partial(evidence.control, _control_folder(evidence.subject, control) / "lora", reward)
        skipped = partial(not_run, f"--controls trains again on {reward}.")
        yield (
            f"{control}_reward",
            f"Any reward would do ({control})",
            measure if options.controls else skipped,
        )


def _other_sets(subject: Subject, options: Options) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*["demo-unseen"] * (subject.settings.data == "demo"), *options.other]))


def _attempt(doubt: str, measure: Callable[[], Finding]) -> Finding:
    note(f"Checking: {doubt}")
    try:
        return measure()
    except UserError as error:  # missing data costs one check, not the whole audit
        return not_run(str(error))


def _control_folder(subject: Subject, control: str) -> Path:
    return subject.options.folder.controls / control


def _train_control(subject: Subject, control: str) -> None:
    """The same run but for its reward, stopped at the step that its adapter comes from."""
    record = subject.record
    note(f"Training the control on {CONTROLS[control]}")
    same = {key: value for key, value in record["settings"].items() if key not in ("reward", "revision")}
    changes = {
        "run": _control_folder(subject, control),
        "preset": record["preset"],
        "control": control,
        "steps": (record["finished"] or {}).get("adapter_step", same["steps"]),
        "revision": record["model"]["revision"],
        "model": subject.settings.model,
        "verifier": subject.settings.verifier,
        "dynamic_sampling": False,  # it would let correctness back in, through the choice of problems
        "on_trouble": "warn",
        "validate_every": 0,
        "keep": "last",
        "report_to": "none",
    }
    run_apart("train", same | changes | only(CodeConsent, subject.options.given))


def _estimate(subject: Subject, options: Options) -> str:
    n, validation = len(subject.problems), min(subject.settings.validation_size, options.limit or 10**9)
    completions = (
        n * (3 + 2 * len(_other_sets(subject, options)) + len(CONTROLS) * options.controls)
        + validation * (1 + len(RIVAL_PROMPTS))
        + 2 * min(n, SAMPLED_PROBLEMS) * (options.samples or DRAWS)
    )
    said = f"The audit decodes about {completions:,} completions, less those already saved"
    steps = [row["seconds"] for row in subject.run.history() if "seconds" in row] if subject.run else []
    if not steps:
        return f"{said}. With no training pace to go by, each part shows its time left as it runs."
    each = DECODING_SHARE * median(steps) / (subject.settings.prompts_per_step * subject.settings.generations)
    seconds = completions * each + len(CONTROLS) * options.controls * len(steps) * median(steps)
    extra = ", plus the scoring of --text and --choices" if options.text or options.choices else ""
    return f"{said}. At this run's training pace it takes about {duration(seconds)}{extra}. Repeat it to resume."
