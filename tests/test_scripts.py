"""scripts/run on a pretend machine whose installers write a log and a build of torch, and the pins it installs."""

import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SYSTEM_TOOLS = "awk basename bash cat cksum cp dirname env grep head mkdir ps rm sed sort tail".split()  # noqa: SIM905
FALLBACK = ("--backend", "transformers")
PYTHON = """
site=$(dirname "$0")/../lib/python$VERSION/site-packages
case "$*" in
    *version_info*) echo "$VERSION" ;;
    *_base_executable*) echo "$BASE" ;;
    *sysconfig*) echo "$MACHINE/include/python$VERSION" ;;
    *ensurepip*) [ -z "$NO_ENSUREPIP" ] ;;
    "-m venv "*)
        [ -z "$NO_ENSUREPIP" ] || [ "$3" = --without-pip ] || exit 1
        venv=${!#}
        mkdir -p "$venv/bin" && cp "$0" "$venv/bin/python" && cp "$MACHINE"/venv/* "$venv/bin"
        echo "venv $VERSION" >>"$MACHINE/log" ;;
    "-m pip config list") echo "global.index-url='file:///mirror'" ;;
    "-m pip --version") ;;
    "-m pip uninstall --yes torch") rm -r "$site"/torch-* ;;
    *)
        echo "${*:2}" >>"$MACHINE/log"
        [ -z "$PIP_EXIT" ] || exit "$PIP_EXIT"
        "$MACHINE/resolve" "$site" "$PIP_TORCH" "$@" ;;
esac
"""
UV = """
echo "uv $* index=$UV_DEFAULT_INDEX" >>"$MACHINE/log"
[ -z "$INTERRUPT" ] || kill -9 0  # the script under test has a process group of its own
[ -z "$UV_EXIT" ] || exit "$UV_EXIT"
"$MACHINE/resolve" "$(dirname "$0")/../lib/python3.11/site-packages" "" "$@"
"""
# As pip and uv do, it keeps any torch that the pins allow. CUDA 12 builds conflict with the pinned CUDA 13 toolkit.
RESOLVE = """
site=$1 build=$2
case "$*" in *" torch" | *" -e "*) ;; *) exit 0 ;; esac
for word in "$@"; do
    case $previous in -c) pins=$word ;; --torch-backend) build=+$word ;; esac
    previous=$word
done
if grep -q ^cuda-toolkit==13 "$pins"; then
    [[ $build != +cu12* ]] || exit 1
    rm -rf "$site"/torch-*+cu12*
fi
compgen -G "$site/torch-*" >/dev/null || mkdir -p "$site/torch-2.13.0$build.dist-info"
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
        self.program("resolve", RESOLVE)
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

    @property
    def torch(self):
        (found,) = self.checkout.glob(".venv/lib/*/site-packages/torch-*")
        return found.stem.partition("+")[2] or "default"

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

    def assert_refuses(self, message, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 2
        assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)
        assert not self.log
        assert not (self.checkout / ".venv").exists()
        return result


def advised(result):
    """The words of the command that a refusal ends on."""
    return shlex.split(result.stderr.partition(", run: ")[2])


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


def test_a_python_without_ensurepip_lends_its_own_pip(machine):
    assert machine.run(NO_ENSUREPIP="1").returncode == 0
    assert f"pip --python {machine.checkout}/.venv/bin/python install" in machine.log


def test_a_python_with_neither_ensurepip_nor_pip_is_refused(machine):
    assert "apt-get install python3-venv" in machine.run(NO_ENSUREPIP="1", PIP_EXIT="1").stderr


@pytest.mark.parametrize(
    ("driver", "arguments", "build"),
    [("580.65.06", (), "default"), ("580.65.06", FALLBACK, "default"), ("550.54.15", FALLBACK, "cu126")],
)
def test_a_cpu_build_of_torch_is_never_kept_for_a_gpu(machine, driver, arguments, build):
    machine.run(PIP_TORCH="+cpu")
    assert machine.torch == "cpu"
    machine.gpu(driver)
    assert machine.run(*arguments, PIP_TORCH="+cpu").returncode == 0
    assert machine.torch == build


@pytest.mark.parametrize("arguments", [(), FALLBACK])
def test_a_cpu_build_that_pip_chooses_for_a_gpu_is_refused(machine, arguments):
    machine.gpu()
    result = machine.run(*arguments, UV_EXIT="1", PIP_TORCH="+cpu")
    assert result.returncode == 2
    assert "chose the cpu build" in result.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda machine: machine.gpu(driver="575.57.08"), "575.57.08.*580 or newer"),
        (lambda machine: machine.gpu(capability="7.0"), "7.0.*T4"),
        (lambda machine: (machine.folder / "bin/gcc").unlink(), "build-essential"),
        (lambda machine: shutil.rmtree(machine.folder / "include"), "python3.11-dev"),
        (lambda machine: machine.free_disk(10), "12 GB.*10 GB free"),
    ],
)
def test_a_machine_unfit_for_the_extra_is_refused_with_a_command_that_works(machine, spoil, message):
    machine.gpu()
    spoil(machine)
    program, *arguments = advised(machine.assert_refuses(message))
    assert program == "the checkout/scripts/run"
    assert machine.run(*arguments).stdout == f"{machine.folder}|run|--backend|transformers|"
    assert "[cuda]" not in machine.log


@pytest.mark.parametrize("arguments", [(), FALLBACK])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda machine: machine.gpu(driver="470.256.02"), "470.256.02, too old for any build"),
        (lambda machine: machine.free_disk(5), "5 GB free"),
        (lambda machine: machine.program("bin/nvidia-smi", "echo mismatch; exit 18"), "mismatch.*Reboot"),
    ],
)
def test_a_machine_unfit_for_any_back_end_is_refused_with_no_command(machine, spoil, message, arguments):
    machine.gpu()
    spoil(machine)
    assert advised(machine.assert_refuses(message, *arguments)) == []


@pytest.mark.parametrize("backend", [["--backend", "vllm"], ["--backend=unsloth"]])
def test_the_advised_command_keeps_every_flag_but_the_back_end(machine, backend):
    machine.gpu(driver="550.54.15")
    before, after = ["--run", "Ann's $HOME; run"], ["--instruction", "", "--data", "a --backend transformers b"]
    assert advised(machine.run(*before, *backend, *after))[1:] == [*FALLBACK, *before, *after]


def test_a_failed_install_of_the_extra_advises_a_command_that_works(machine):
    machine.gpu()
    result = machine.run("--steps", "3", UV_EXIT="1", PIP_EXIT="1")
    assert result.returncode == 2
    assert machine.run(*advised(result)[1:]).stdout == f"{machine.folder}|run|--backend|transformers|--steps|3|"


@pytest.mark.parametrize(
    ("driver", "capability", "build"),
    [
        ("580.65.06", "7.5", "default"),
        ("580.65.06", "12.0", "default"),
        ("580.65.06", "7.0", "cu126"),
        ("525.60.13", "6.0", "cu126"),
        ("575.57.08", "9.0", "cu126"),
        ("570.86.10", "10.0", "cu129"),
    ],
)
def test_the_fallback_installs_a_torch_that_fits_the_driver_and_the_card(machine, driver, capability, build):
    machine.gpu(driver, capability)
    assert machine.run("--backend=transformers").returncode == 0
    assert machine.torch == build
    machine.run(*FALLBACK)
    assert not machine.log


@pytest.mark.parametrize(("visible", "build"), [("1", "cu126"), ("MIG-5c89", "default")])
def test_the_build_follows_the_visible_card(machine, visible, build):
    answers = "*driver*) echo 580.65.06 ;; *--id=1) echo 7.0 ;; *--id=*) exit 6 ;; *) echo 8.0; echo 7.0 ;;"
    machine.program("bin/nvidia-smi", f'case "$*" in {answers} esac')
    machine.run(*FALLBACK, CUDA_VISIBLE_DEVICES=visible)
    assert machine.torch == build


def test_a_cuda_12_torch_keeps_every_pin_but_the_cuda_libraries(machine):
    machine.gpu(driver="550.54.15")
    machine.run(*FALLBACK)
    kept = dict(line.split("==") for line in (machine.checkout / ".venv/constraints.txt").read_text().splitlines()[2:])
    expected = {name: version for name, version in pins() if not name.startswith(("cuda-", "nvidia-"))}
    assert kept == expected | {"torch": expected["torch"] + "+cu126"}


def test_pip_keeps_a_cuda_12_torch_when_it_takes_over(machine):
    machine.gpu(driver="550.54.15")
    machine.program("venv/uv", f'[[ $* != *" -e "* ]] || exit 1{UV}')
    assert machine.run(*FALLBACK).returncode == 0
    assert machine.torch == "cu126"


def test_an_update_for_the_cpu_keeps_a_cuda_12_torch(machine):
    machine.gpu(driver="550.54.15")
    machine.run(*FALLBACK)
    with (machine.checkout / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    machine.run(CUDA_VISIBLE_DEVICES="")
    assert "-e ." in machine.log
    assert machine.torch == "cu126"


def test_pip_is_not_asked_for_a_cuda_12_torch(machine):
    machine.gpu(driver="550.54.15")
    result = machine.run(*FALLBACK, UV_EXIT="1")
    assert result.returncode == 2
    assert "could not install the cu126 build" in result.stderr
    assert not re.search("^pip install", machine.log, re.MULTILINE)


def test_the_fallback_replaces_a_cuda_13_install_that_the_card_cannot_use(machine):
    machine.gpu()
    machine.run()
    vllm = machine.checkout / ".venv/lib/python3.11/site-packages/vllm"
    vllm.mkdir()
    machine.gpu(capability="7.0")
    assert machine.run(*FALLBACK).returncode == 0
    assert machine.torch == "cu126"
    assert not vllm.exists()
    assert "T4 or newer" in machine.run().stderr


@pytest.mark.parametrize("arguments", [(), FALLBACK])
def test_a_newer_driver_brings_back_the_default_torch(machine, arguments):
    machine.gpu(driver="550.54.15")
    machine.run(*FALLBACK)
    machine.gpu()
    assert machine.run(*arguments).returncode == 0
    assert machine.torch == "default"


def test_torch_is_kept_from_compiling_kernels_that_the_fallback_has_no_compiler_for(python):
    code = "import rlvr; from torch._native.common_utils import check_native_jit_disabled as off; print(int(off()))"
    environment = {name: value for name, value in os.environ.items() if name != "TORCH_DISABLE_NATIVE_JIT"}
    assert python("-c", code, env=environment).json == 1


@pytest.mark.parametrize(("cuda", "architectures"), [("12.6", {60, 70, 75, 80, 90}), ("12.9", {100, 120})])
def test_the_pinned_torch_lists_the_cuda_12_builds_for_these_cards(cuda, architectures):
    from torch.cuda import PYTORCH_RELEASES_CODE_CC

    assert architectures <= PYTORCH_RELEASES_CODE_CC[cuda]["x86_64"]


@pytest.mark.parametrize("arguments", [(), FALLBACK])
def test_opting_out_of_the_gpu_skips_the_checks_and_the_extra(machine, arguments):
    machine.program("bin/nvidia-smi", "exit 9")
    assert machine.run(*arguments, CUDA_VISIBLE_DEVICES="", PIP_TORCH="+cpu").returncode == 0
    assert machine.torch == "cpu"
    assert "[cuda]" not in machine.log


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
