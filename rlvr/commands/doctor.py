"""`rlvr doctor`: find what would stop a run on this machine, and say what to do about it."""

import shutil
from collections.abc import Callable
from tempfile import TemporaryDirectory

from rlvr import hardware
from rlvr.commands.evaluate import evaluate
from rlvr.commands.train import train
from rlvr.jobs.options import CodeConsent, DoctorOptions, takes
from rlvr.jobs.resolve import Job, resolve
from rlvr.model import evaluation_backend, open_model
from rlvr.notices import UserError
from rlvr.settings.fields import ModelSettings, Settings, only
from rlvr.task import splits_of
from rlvr.training.backends import choose_backend
from rlvr.training.plan import check_weights_fit
from rlvr.training.resuming import package_versions
from rlvr.types import Json


@takes(DoctorOptions)
def doctor(options: DoctorOptions) -> Json:
    """Check this machine, and say what to fix."""
    job = resolve(options)
    settings = job.settings
    checks = [
        _examine("gpu", lambda: _gpu(settings.backend)),
        _examine("back end", lambda: _backend(settings)),
        _examine("model", lambda: _model(settings)),
        _examine("data", lambda: _data(settings)),
    ]
    if job.options.smoke and all(check["ok"] for check in checks):
        checks.append(_examine("smoke test", lambda: _smoke(job)))
    return {"ok": all(check["ok"] for check in checks), "checks": checks}


def _examine(name: str, check: Callable[[], str]) -> Json:
    try:
        return {"name": name, "ok": True, "detail": check()}
    except UserError as error:
        return {"name": name, "ok": False, "detail": str(error)}


def _gpu(backend: str) -> str:
    if not hardware.gpus():
        return "no NVIDIA GPU is visible; the demo preset runs without one"
    gpu = hardware.gpus()[0]
    if backend != "transformers" and (fault := _unfit_for_cuda_wheels(gpu)):
        raise UserError(f"{fault} {hardware.WITHOUT_VLLM}")
    return f"{hardware.describe()}, driver {gpu.driver}, {hardware.best_dtype()}"


def _unfit_for_cuda_wheels(gpu: hardware.Gpu) -> str | None:
    if int(gpu.driver.partition(".")[0]) < 580:
        return f"Driver {gpu.driver} is too old for the CUDA 13 wheels. Install driver 580 or newer."
    if gpu.capability < 7.5:
        return f"The {gpu.name} has compute capability {gpu.capability}. The CUDA 13 wheels need 7.5: a T4 or newer."
    if not any(map(shutil.which, ("cc", "gcc", "clang"))):
        return "Triton needs a C compiler and there is none. Install one: apt-get install build-essential."
    return None


def _backend(settings: Settings) -> str:
    trains, evaluates = choose_backend(settings), evaluation_backend(settings)
    versions = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    return f"{trains} trains and {evaluates} evaluates, on {hardware.torch_device()}, with {versions}"


def _model(settings: Settings) -> str:
    model = open_model(settings)
    check_weights_fit(model, settings.backend)
    return f"{model.name} at {model.revision[:10]}, context {model.context}"


def _data(settings: Settings) -> str:
    splits = splits_of(settings)
    return f"{settings.data}: {len(splits.train)} train, {len(splits.validation)} validation, {len(splits.test)} test"


def _smoke(job: Job[DoctorOptions]) -> str:
    """Train at the real batch size, so that a lack of memory shows too, on random rewards, which give a gradient."""
    with TemporaryDirectory(prefix="rlvr-smoke-") as scratch:
        both: Json = {"run": scratch} | only(CodeConsent, job.options.given)
        short: Json = {"steps": 2, "warmup_steps": 0, "validation_size": 8, "validate_every": 2}
        short |= {"preset": job.preset, "control": "random"}
        train(**job.chosen | both | short)
        evaluate(**only(ModelSettings, job.chosen) | both, limit=8, trust_run=True)
    return "two steps and an evaluation ran"
