# shellcheck shell=bash
# Decides what to install for this machine's GPU, and checks the machine before that large download.
# Sourced after environment.sh.

CUDA13_DRIVER=580     # vLLM and the default torch wheel are built for CUDA 13
CUDA13_CAPABILITY=7.5 # and for no older architecture
CUDA12_DRIVER=525
BLACKWELL=10.0
EXTRA_GB=12   # 8 GB installed, and room to unpack
FALLBACK_GB=9 # the same without Unsloth and vLLM
USE_CPU='To run on the CPU instead, set CUDA_VISIBLE_DEVICES="".'

# ask_gpus FIELD [FLAGS...]
ask_gpus() { nvidia-smi --query-gpu="$1" --format=csv,noheader "${@:2}" 2>&1; }

# at_least VALUE MINIMUM, by their leading numbers.
at_least() { awk -v value="$1" -v minimum="$2" 'BEGIN { exit !(value + 0 >= minimum + 0) }'; }

has_gpu() {
    local answer
    case "${CUDA_VISIBLE_DEVICES-all}" in "" | -1) return 1 ;; esac
    if ! command -v nvidia-smi >/dev/null; then
        [ -e /dev/nvidia0 ] || return 1
        refuse "This machine has an NVIDIA GPU, but nvidia-smi is not on PATH. Install the driver's utilities. $USE_CPU"
    fi
    if ! answer=$(ask_gpus driver_version) || ! echo "$answer" | grep -q '^[0-9]'; then
        refuse "nvidia-smi is installed but finds no working GPU ($(echo "$answer" | head -n 1))." \
            "Reboot if the driver was just updated, or reinstall it. $USE_CPU"
    fi
}

gpu_driver() { ask_gpus driver_version | grep '^[0-9]' | sed -n 1p; }

# The highest among the visible GPUs, or among all if nvidia-smi does not know them by those names.
gpu_capability() {
    local answer
    if [ -z "${CUDA_VISIBLE_DEVICES:-}" ] || ! answer=$(ask_gpus compute_cap --id="$CUDA_VISIBLE_DEVICES"); then
        answer=$(ask_gpus compute_cap) || true
    fi
    echo "$answer" | LC_ALL=C sort -n | tail -n 1
}

free_gb() { df -Pk "$ROOT" | awk 'NR == 2 { print int($4 / 1048576) }'; }

# wants_transformers ARGUMENTS...
wants_transformers() {
    local argument previous="" backend=""
    for argument in "$@"; do
        if [ "$previous" = --backend ]; then backend=$argument; fi
        case $argument in --backend=*) backend=${argument#*=} ;; esac
        previous=$argument
    done
    [ "$backend" = transformers ]
}

# fallback_advice ARGUMENTS...: names the user's own command, on the transformers back end.
fallback_advice() {
    printf 'To train on this GPU without Unsloth and vLLM, run: %q --backend transformers' "$0"
    while [ $# -gt 0 ]; do
        case $1 in
            --backend) [ $# -eq 1 ] || shift ;;
            --backend=*) ;;
            *) printf ' %q' "$1" ;;
        esac
        shift
    done
}

check_any_torch_fits() {
    at_least "$(gpu_driver)" "$CUDA12_DRIVER" ||
        refuse "The NVIDIA driver is $(gpu_driver), too old for any build of torch. Upgrade it to $CUDA13_DRIVER or" \
            "newer; --backend transformers needs only $CUDA12_DRIVER. $USE_CPU"
}

# The architectures of each build are in torch.cuda.PYTORCH_RELEASES_CODE_CC.
fitting_torch_build() {
    local capability
    capability=$(gpu_capability)
    if at_least "$(gpu_driver)" "$CUDA13_DRIVER" && at_least "$capability" "$CUDA13_CAPABILITY"; then
        echo default
    elif at_least "$capability" "$BLACKWELL"; then
        echo cu129
    else
        echo cu126
    fi
}

# check_disk GIGABYTES [ADVICE]
check_disk() {
    at_least "$(free_gb)" "$1" ||
        refuse "The CUDA packages need $1 GB of disk, and $ROOT has $(free_gb) GB free." \
            "Free some space, or clone onto a larger disk.${2:+ $2}"
}

# check_cuda_machine PYTHON FALLBACK_ADVICE
check_cuda_machine() {
    local headers
    at_least "$(gpu_capability)" "$CUDA13_CAPABILITY" ||
        refuse "The GPU has compute capability $(gpu_capability), and Unsloth and vLLM need $CUDA13_CAPABILITY:" \
            "a T4 or newer. $2"

    at_least "$(gpu_driver)" "$CUDA13_DRIVER" ||
        refuse "The NVIDIA driver is $(gpu_driver), and Unsloth and vLLM need $CUDA13_DRIVER or newer, for CUDA 13. $2"

    # Triton compiles a small Python extension at run time, with $CC, gcc or clang.
    command -v "${CC:-gcc}" >/dev/null || { [ -z "${CC:-}" ] && command -v clang >/dev/null; } ||
        refuse "Triton needs a C compiler, and ${CC:-gcc} is not on PATH." \
            "Install one (apt-get install build-essential) or point CC at one. $2"

    headers=$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [ -f "$headers/Python.h" ] ||
        refuse "Triton needs the Python headers, and $headers has no Python.h." \
            "Install them (apt-get install $(basename "$headers")-dev). $2"

    # An update of an existing CUDA install needs little room.
    [ ! -e "$ROOT/.venv/.installed-cuda" ] || return 0
    if at_least "$(free_gb)" "$FALLBACK_GB"; then check_disk "$EXTRA_GB" "$2"; else check_disk "$EXTRA_GB"; fi
}

# prepare_fallback VENV: the default set, on a torch that fits the driver and the card.
prepare_fallback() {
    local build
    check_any_torch_fits
    build=$(fitting_torch_build)
    if [ "$(torch_build "$1")" != "$build" ]; then
        check_disk "$FALLBACK_GB"
    elif has_default_set "$1"; then
        return
    fi
    rm -f "$1/.installed-default"
    ensure "$1" default install_for_gpu "$build" .
}

# prepare_cuda_extra VENV FALLBACK_ADVICE
prepare_cuda_extra() {
    local python INSTALL_ADVICE="$INSTALL_ADVICE $2"
    if is_installed "$1" cuda && [ "$(torch_build "$1")" = default ]; then return; fi
    check_any_torch_fits
    python=$(find_python "$1")
    check_cuda_machine "$python" "$2"
    rm -f "$1/.installed-cuda"
    ensure "$1" cuda install_cuda ".[cuda]"
}
