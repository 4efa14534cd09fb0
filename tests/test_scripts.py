"""scripts/run on a pretend machine whose installers only write a log, and the pins it installs."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SYSTEM_TOOLS = "awk basename bash cat cksum cp dirname env grep head mkdir ps rm sed sort tail".split()  # noqa: SIM905
PYTHON = """
case "$*" in
    *version_info*) echo "$VERSION" ;;
    *_base_executable*) echo "$BASE" ;;
    *sysconfig*) echo "$MACHINE/include/python$VERSION" ;;
    "-m venv "*)
        mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$MACHINE"/venv/* "$3/bin"
        echo "venv $VERSION" >>"$MACHINE/log" ;;
    "-m pip config list") echo "global.index-url='file:///mirror'" ;;
    "-m pip --version") ;;
    *) echo "${*:2}" >>"$MACHINE/log"; exit "${PIP_EXIT:-0}" ;;
esac
"""
UV = """
echo "uv $* index=$UV_DEFAULT_INDEX" >>"$MACHINE/log"
[ -z "$INTERRUPT" ] || kill -9 0  # the script under test has a process group of its own
exit "${UV_EXIT:-0}"
"""


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "the checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        for name in ("pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, self.checkout)
        self.python("python3", "3.11")
        self.program("bin/gcc", "")
        self.program("venv/uv", UV)
        self.program("venv/rlvr", 'printf "%s|" "$PWD" "$@"')
        self.program("include/python3.11/Python.h", "")
        self.free_disk(100)
        for tool in filter(shutil.which, SYSTEM_TOOLS):
            (folder / "bin" / tool).symlink_to(shutil.which(tool))

    def program(self, name, script):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/usr/bin/env bash\n{script}\n")
        path.chmod(0o755)

    def python(self, name, version):
        self.program(f"bin/{name}", f'VERSION={version} BASE="$MACHINE/bin/{name}"{PYTHON}')

    def free_disk(self, gigabytes):
        self.program("bin/df", f"echo header; echo disk 0 0 {gigabytes << 20}")

    def gpu(self, driver="580.65.06", capability="8.9"):
        self.program("bin/nvidia-smi", f'case "$1" in *driver*) echo {driver} ;; *) echo {capability} ;; esac')

    def run(self, *arguments, **environment):
        """Run the script from outside the checkout. Afterwards `log` holds what the installers were asked."""
        (self.folder / "log").write_text("")
        if not (self.folder / "bin/nvidia-smi").exists() and Path("/dev/nvidia0").exists():
            environment["CUDA_VISIBLE_DEVICES"] = ""
        result = subprocess.run(
            ["the checkout/scripts/run", *arguments],
            cwd=self.folder,
            env={"PATH": str(self.folder / "bin"), "MACHINE": str(self.folder), **environment},
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        self.log = (self.folder / "log").read_text()
        return result

    def assert_refuses(self, message):
        result = self.run()
        assert result.returncode == 2
        assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)
        assert not self.log and not (self.checkout / ".venv").exists()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_flags_and_working_directory_reach_rlvr_and_stdout_holds_nothing_else(machine):
    result = machine.run("--run", "my run")
    assert result.stdout == f"{machine.folder}|run|--run|my run|"
    assert "Installing" in result.stderr
    assert "-c constraints.txt -e . index=file:///mirror" in machine.log


@pytest.mark.parametrize("changed", ["constraints.txt", "pyproject.toml"])
def test_the_install_is_repeated_only_after_a_change(machine, changed):
    machine.run()
    assert machine.run().returncode == 0 and not machine.log
    with (machine.checkout / changed).open("a") as file:
        file.write("# changed\n")
    machine.run()
    assert "-e ." in machine.log and "venv 3.11" not in machine.log


def test_an_interrupted_install_starts_again(machine):
    assert machine.run(INTERRUPT="1").returncode == -9
    assert machine.run().returncode == 0
    assert "venv 3.11" in machine.log and "-e ." in machine.log


def test_pip_takes_over_when_uv_fails(machine):
    assert machine.run(UV_EXIT="1").returncode == 0
    assert re.search(r"^pip install .* -e \.$", machine.log, re.MULTILINE)


def test_a_failed_install_does_not_start_the_run(machine):
    result = machine.run(PIP_EXIT="1")
    assert (result.returncode, result.stdout) == (2, "")


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_an_unsupported_python_is_refused_unless_another_is_on_path(machine, version):
    machine.python("python3", version)
    machine.program("bin/python3.11", "exit 127")
    machine.assert_refuses("Python 3.11, 3.12, 3.13")
    machine.python("python3.12", "3.12")
    assert machine.run().returncode == 0 and "venv 3.12" in machine.log


def test_the_oldest_supported_gpu_gets_the_cuda_extra(machine):
    machine.gpu(capability="7.5")
    assert machine.run().returncode == 0 and "-e .[cuda]" in machine.log
    assert machine.run("--backend", "transformers").returncode == 0 and not machine.log


def test_a_cpu_build_of_torch_is_never_kept_for_a_gpu(machine):
    machine.run()
    (machine.checkout / ".venv/lib/python3.11/site-packages/torch-2.13.0+cpu.dist-info").mkdir(parents=True)
    machine.gpu(capability="12.0")
    result = machine.run()
    assert "pip uninstall --yes torch" in machine.log
    assert result.returncode == 2 and "CPU build" in result.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda machine: machine.gpu(driver="575.57.08"), "575.57.08.*580 or newer"),
        (lambda machine: machine.gpu(capability="7.0"), "7.0.*T4"),
        (lambda machine: (machine.folder / "bin/gcc").unlink(), "build-essential"),
        (lambda machine: shutil.rmtree(machine.folder / "include"), "python3.11-dev"),
        (lambda machine: machine.free_disk(5), "12 GB.*5 GB free"),
        (lambda machine: machine.program("bin/nvidia-smi", "echo mismatch; exit 18"), "mismatch.*Reboot"),
    ],
)
def test_an_unfit_gpu_machine_is_refused_before_any_install(machine, spoil, message):
    machine.gpu()
    spoil(machine)
    machine.assert_refuses(message)


@pytest.mark.parametrize(
    ("arguments", "environment"),
    [
        (["--backend", "transformers"], {}),
        (["--backend=transformers"], {}),
        ([], {"CUDA_VISIBLE_DEVICES": ""}),
    ],
)
def test_opting_out_of_the_gpu_skips_the_checks_and_the_extra(machine, arguments, environment):
    machine.program("bin/nvidia-smi", "exit 9")
    assert machine.run(*arguments, **environment).returncode == 0
    assert "-e . " in machine.log and "[cuda]" not in machine.log


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return [Requirement(line) for group in groups for line in group]


def pins():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    return [tuple(line.split("==")) for line in lines]


def test_the_projects_own_bounds_rule_out_the_stale_vllm():
    (vllm,) = [requirement for requirement in requirements() if requirement.name == "vllm"]
    assert "0.2.5" not in vllm.specifier


def test_the_constraints_are_plain_pins_with_one_version_a_name():
    assert all(re.fullmatch(r"[a-z0-9-]+ [0-9][0-9a-z.]*", " ".join(pin)) for pin in pins())
    assert len(dict(pins())) == len(pins())


def test_every_requirement_is_pinned_within_its_bounds():
    versions = dict(pins())
    for requirement in requirements():
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"run scripts/lock for {requirement}"
