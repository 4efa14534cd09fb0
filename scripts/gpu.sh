# shellcheck shell=bash
# Decides whether a run needs the cuda extra, and checks the machine before that large download.
# Sourced after environment.sh.

MIN_DRIVER=580     # the torch wheel is built for CUDA 13
MIN_CAPABILITY=7.5 # and for no older architecture
MIN_FREE_GB=12     # 8 GB installed, and room to unpack
USE_CPU='To run on the CPU instead, set CUDA_VISIBLE_DEVICES="".'

ask_gpus() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>&1; }

# at_least VALUE MINIMUM, by their leading numbers.
at_least() { awk -v value="$1" -v minimum="$2" 'BEGIN { exit !(value + 0 >= minimum + 0) }'; }

# needs_cuda ARGUMENTS...: whether `rlvr run ARGUMENTS` will train with Unsloth and vLLM.
needs_cuda() {
    local answer
    case "${CUDA_VISIBLE_DEVICES-all}" in "" | -1) return 1 ;; esac
    case " $* " in *" --backend transformers "* | *" --backend=transformers "*) return 1 ;; esac
    if ! command -v nvidia-smi >/dev/null; then
        [ -e /dev/nvidia0 ] || return 1
        refuse "This machine has an NVIDIA GPU, but nvidia-smi is not on PATH. Install the driver's utilities. $USE_CPU"
    fi
    if ! answer=$(ask_gpus driver_version) || ! echo "$answer" | grep -q '^[0-9]'; then
        refuse "nvidia-smi is installed but finds no working GPU ($(echo "$answer" | head -n 1))." \
            "Reboot if the driver was just updated, or reinstall it. $USE_CPU"
    fi
}

# check_cuda_machine PYTHON
check_cuda_machine() {
    local driver capability headers free_gb
    driver=$(ask_gpus driver_version | grep '^[0-9]' | sed -n 1p)
    at_least "$driver" "$MIN_DRIVER" ||
        refuse "The NVIDIA driver is $driver, and CUDA 13 needs $MIN_DRIVER or newer. Upgrade the driver. $USE_CPU"

    capability=$(ask_gpus compute_cap | LC_ALL=C sort -n | tail -n 1) || true
    at_least "$capability" "$MIN_CAPABILITY" ||
        refuse "The GPU has compute capability $capability, and torch needs $MIN_CAPABILITY or more." \
            "Use a T4 or newer. $USE_CPU"

    # Triton compiles a small Python extension at run time, with $CC, gcc or clang.
    command -v "${CC:-gcc}" >/dev/null || { [ -z "${CC:-}" ] && command -v clang >/dev/null; } ||
        refuse "Triton needs a C compiler, and ${CC:-gcc} is not on PATH." \
            "Install one (apt-get install build-essential) or point CC at one."

    headers=$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [ -f "$headers/Python.h" ] ||
        refuse "Triton needs the Python headers, and $headers has no Python.h." \
            "Install them (apt-get install $(basename "$headers")-dev)."

    # An update of an existing CUDA install needs little room.
    [ ! -e "$ROOT/.venv/.installed-cuda" ] || return 0
    free_gb=$(df -Pk "$ROOT" | awk 'NR == 2 { print int($4 / 1048576) }')
    at_least "$free_gb" "$MIN_FREE_GB" ||
        refuse "The CUDA packages need $MIN_FREE_GB GB of disk, and $ROOT has $free_gb GB free." \
            "Free some space, or clone onto a larger disk."
}
