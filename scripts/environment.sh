# shellcheck shell=bash
# Builds the virtual environments of scripts/run and scripts/test. Sourced; runs on macOS's bash 3.2.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
CONSTRAINTS=constraints.txt # relative to ROOT, because uv splits this argument at spaces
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
        "$2" -m venv "$1" ||
            refuse "$2 cannot create a virtual environment. On Debian and Ubuntu: apt-get install python3-venv"
    fi
}

# pip_install VENV ARGUMENTS...
pip_install() {
    local venv=$1
    shift
    "$venv/bin/python" -m pip install --disable-pip-version-check -c "$CONSTRAINTS" "$@" ||
        refuse "The install failed; pip's reason is above. Fix that and run this again."
}

# fast_install VENV ARGUMENTS...: uv, on pip's index since it reads none of pip's settings; else pip itself.
fast_install() {
    local venv=$1 index
    shift
    [ -x "$venv/bin/uv" ] || pip_install "$venv" uv
    index=${PIP_INDEX_URL:-$("$venv/bin/python" -m pip config list | sed -n "s/.*\.index-url='\(.*\)'/\1/p" | tail -n 1)}
    if ! (
        if [ -n "$index" ]; then export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}; fi
        "$venv/bin/uv" pip install --python "$venv/bin/python" -c "$CONSTRAINTS" "$@"
    ); then
        say "uv failed; trying pip, which follows all of your pip settings"
        pip_install "$venv" "$@"
    fi
}

# install_default TARGET VENV, where TARGET is "." or ".[dev]".
install_default() {
    say "Installing the pinned packages into $2"
    # pip picks torch, so that a CPU build offered by the user's pip settings wins over the far larger CUDA one.
    pip_install "$2" --no-deps uv torch
    fast_install "$2" -e "$1"
}

has_cpu_torch() {
    compgen -G "$1/lib/python*/site-packages/torch-*+cpu.dist-info" >/dev/null
}

# install_cuda TARGET VENV, where TARGET is ".[cuda]" or ".[cuda,dev]".
install_cuda() {
    say "Installing the pinned CUDA packages, about 8 GB, into $2"
    # A CPU build left by an earlier run satisfies the pin, so no installer would replace it.
    if has_cpu_torch "$2"; then "$2/bin/python" -m pip uninstall --yes torch; fi
    fast_install "$2" -e "$1"
    if has_cpu_torch "$2"; then
        refuse "Your pip settings chose a CPU build of torch. Remove the index or find-links that offers it."
    fi
}
