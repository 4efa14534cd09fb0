# shellcheck shell=bash
# Builds the virtual environments of scripts/run and scripts/test. Sourced; runs on macOS's bash 3.2.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
CONSTRAINTS=constraints.txt # relative to ROOT, because uv splits this argument at spaces
INSTALL_ADVICE="Fix that and run this again."
unset PYTHONDONTWRITEBYTECODE # uv leaves compiling to the first import; uncached, every start takes twice as long

say() { echo "$*" >&2; }

refuse() {
    say "error: $*"
    exit 2
}

# The supported minor versions of Python 3, oldest first, from pyproject.toml.
python_minors() {
    sed -n 's/^requires-python = ">=3\.\([0-9]*\),<3\.\([0-9]*\)"/\1 \2/p' "$ROOT/pyproject.toml" | {
        read -r minor limit
        while [ "$minor" -lt "$limit" ]; do
            printf '%s ' "$minor"
            minor=$((minor + 1))
        done
    }
}

# Runs the interpreter, since a name on PATH may be a version manager's shim with nothing behind it.
is_supported() {
    local version
    version=$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) || return 1
    case " $(python_minors)" in *" ${version#3.} "*) return 0 ;; esac
    return 1
}

# Prints the interpreter behind the environment $1, or else one to make it with.
find_python() {
    local minor candidate names="" versions=""
    for minor in $(python_minors); do
        names="$names python3.$minor"
        versions="${versions:+$versions, }3.$minor"
    done
    for candidate in "$1/bin/python" python3 $names python; do
        if is_supported "$candidate"; then
            "$candidate" -c 'import sys; print(sys._base_executable)'
            return
        fi
    done
    refuse "rlvr needs Python $versions, and PATH has none of them. Install one and run this again."
}

# Changes whenever an install could come out differently. An editable install holds the checkout's path.
fingerprint() {
    { echo "$ROOT" && cat "$ROOT/pyproject.toml" "$ROOT/$CONSTRAINTS"; } | cksum
}

# is_installed VENV STEP
is_installed() {
    [ ! -e "$1/.installing" ] && [ -x "$1/bin/python" ] &&
        [ "$(cat "$1/.installed-$2" 2>/dev/null)" = "$(fingerprint)" ]
}

# Every step of .venv holds the default set.
has_default_set() { is_installed "$1" default || is_installed "$1" dev || is_installed "$1" cuda; }

# ensure VENV STEP COMMAND...: run COMMAND VENV in the checkout, unless STEP is already up to date there.
ensure() (
    venv=$1 step=$2
    shift 2
    if is_installed "$venv" "$step"; then return; fi
    python=$(find_python "$venv") || exit
    cd "$ROOT" || exit
    exec >&2
    prepare_venv "$venv" "$python"
    "$@" "$venv"
    fingerprint >"$venv/.installed-$step"
    rm "$venv/.installing"
)

# The programs in an environment name its Python by absolute path.
was_moved() { [ -f "$1/.path" ] && [ "$(cat "$1/.path")" != "$1" ]; }

# create_venv VENV PYTHON. Debian and Ubuntu package ensurepip apart, so a Python there may have only pip.
create_venv() {
    if "$2" -c 'import ensurepip' 2>/dev/null; then
        "$2" -m venv "$1"
    else
        "$2" -m venv --without-pip "$1" &&
            "$2" -m pip --python "$1/bin/python" install --disable-pip-version-check pip
    fi
}

# Leaves a usable environment at $1, marked as being installed by this process.
prepare_venv() {
    local owner
    if [ -e "$1/.installing" ]; then
        owner=$(cat "$1/.installing")
        if [ "$owner" != $$ ] && ps -p "$owner" -o args= 2>/dev/null | grep -Eq '(run|test)( |$)'; then
            refuse "Process $owner is installing into $1. Wait for it to finish."
        fi
        # An installer that was stopped can leave a package that looks complete and is not.
        say "The last install did not finish; rebuilding $1"
        rm -rf "$1"/.installed-* "$1"
    elif [ -f "$1/pyvenv.cfg" ] && { was_moved "$1" || ! is_supported "$1/bin/python"; }; then
        say "$1 was moved or has no supported Python; rebuilding it"
        rm -rf "$1"
    fi
    mkdir -p "$1"
    echo $$ >"$1/.installing"
    echo "$1" >"$1/.path"
    if ! "$1/bin/python" -m pip --version >/dev/null 2>&1; then
        say "Creating $1 with $2"
        create_venv "$1" "$2" ||
            refuse "$2 cannot create a virtual environment. On Debian and Ubuntu: apt-get install python3-venv"
    fi
}

# Prints the build of torch in the environment $1: none, cpu, a name such as cu126, or default for CUDA 13.
torch_build() {
    local found
    for found in "$1"/lib/python*/site-packages/torch-*.dist-info; do
        [ -e "$found" ] || continue
        found=$(basename "$found" .dist-info)
        case $found in
            *+cu13*) echo default ;;
            *+*) echo "${found#*+}" ;;
            *) echo default ;;
        esac
        return
    done
    echo none
}

is_cuda12() { [[ $1 == cu12* ]]; }

# constraints_for VENV BUILD: prints the file of pins, relative to ROOT, that goes with this build of torch.
# A CUDA 12 build conflicts with the pinned CUDA 13 libraries, and an installer would settle that by replacing torch.
constraints_for() {
    local file=$CONSTRAINTS
    if is_cuda12 "$2"; then
        file=${1#"$ROOT"/}/$CONSTRAINTS
        sed -e '/^cuda-/d' -e '/^nvidia-/d' -e "s/^torch==.*/&+$2/" "$CONSTRAINTS" >"$file"
    fi
    echo "$file"
}

# pip_install VENV ARGUMENTS...
pip_install() {
    local venv=$1 pins
    shift
    pins=$(constraints_for "$venv" "$(torch_build "$venv")")
    "$venv/bin/python" -m pip install --disable-pip-version-check -c "$pins" "$@" ||
        refuse "The install failed; pip's reason is above. $INSTALL_ADVICE"
}

# uv_install VENV BUILD ARGUMENTS...: on pip's index, since uv reads none of pip's settings.
uv_install() {
    local venv=$1 pins index
    pins=$(constraints_for "$venv" "$2")
    shift 2
    [ -x "$venv/bin/uv" ] || pip_install "$venv" uv
    index=${PIP_INDEX_URL:-$("$venv/bin/python" -m pip config list | sed -n "s/.*\.index-url='\(.*\)'/\1/p" | tail -n 1)}
    (
        if [ -n "$index" ]; then export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}; fi
        "$venv/bin/uv" pip install --python "$venv/bin/python" -c "$pins" "$@"
    )
}

# fast_install VENV ARGUMENTS...: uv, else pip.
fast_install() {
    local venv=$1
    shift
    if ! uv_install "$venv" "$(torch_build "$venv")" "$@"; then
        say "uv failed; trying pip, which follows all of your pip settings"
        pip_install "$venv" "$@"
    fi
}

# install_cuda12_torch BUILD VENV. Only uv knows where these builds are, so pip cannot take over.
install_cuda12_torch() {
    uv_install "$2" "$1" --torch-backend "$1" torch ||
        refuse "uv could not install the $1 build of torch from PyTorch's own index; its reason is above." \
            "$INSTALL_ADVICE"
}

# install_default TARGET VENV, where TARGET is "." or ".[dev]". It keeps the build of torch that it finds.
install_default() {
    local build
    say "Installing the pinned packages into $2"
    build=$(torch_build "$2")
    if is_cuda12 "$build"; then
        install_cuda12_torch "$build" "$2"
    else
        # pip picks torch, so that a CPU build offered by the user's pip settings wins over the far larger CUDA one.
        pip_install "$2" --no-deps uv torch
    fi
    fast_install "$2" -e "$1"
}

# remove_other_torch BUILD VENV. Every build satisfies the pin, so no installer would replace it.
remove_other_torch() {
    local found python
    found=$(torch_build "$2")
    case $found in
        none | "$1") ;;
        cpu) "$2/bin/python" -m pip uninstall --yes torch ;;
        *)
            # The libraries of CUDA 12 and 13 share file names, and vLLM and torchvision are compiled for one of them.
            say "$2 holds the $found build of torch, and this GPU takes the $1 build; rebuilding it"
            python=$(find_python "$2")
            rm -rf "$2"/.installed-* "$2"
            prepare_venv "$2" "$python"
            ;;
    esac
}

# install_for_gpu BUILD TARGET VENV
install_for_gpu() {
    local found
    remove_other_torch "$1" "$3"
    say "Installing the pinned packages, with the $1 CUDA build of torch, into $3"
    if is_cuda12 "$1"; then install_cuda12_torch "$1" "$3"; fi
    fast_install "$3" -e "$2"
    found=$(torch_build "$3")
    [ "$found" = "$1" ] ||
        refuse "Your pip or uv settings chose the $found build of torch, and this GPU takes the $1 build." \
            "Look for an index, find-links or UV_TORCH_BACKEND that offers it. $INSTALL_ADVICE"
}

# install_cuda TARGET VENV, where TARGET is ".[cuda]" or ".[cuda,dev]".
install_cuda() {
    say "Unsloth, vLLM and the CUDA libraries take about 8 GB"
    install_for_gpu default "$1" "$2"
}
