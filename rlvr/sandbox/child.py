"""The program that runs inside the sandbox: it limits itself, then runs the job on its stdin.

It is handed to a bare interpreter as source text, so it imports only the standard library.
Its stdout carries two reports and nothing else: `ready` once the limits hold, and the job's token
once the last source has run to its end. No exit code and nothing the job prints can stand for those.

The job comes in two parts. The first may ask for a peer: a second process, forked before the other part is read,
so that neither those sources nor the token are ever in its memory.
"""

import marshal
import os
import resource
import signal
import site
import struct
import sys
import types

# System call numbers, as (x86_64, aarch64).
ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
CLONE = (56, 220)
REFUSED = {
    # New processes. The C library answers a missing clone3 with clone, whose flags a filter can read.
    "fork": (57, None),
    "vfork": (58, None),
    "clone3": (435, 435),
    # Leaving the process group that the parent kills.
    "setpgid": (109, 154),
    "setsid": (112, 157),
    # Memory that the address-space limit does not count, including a tmpfs in a namespace of its own.
    "memfd_create": (319, 279),
    "msgget": (68, 186),
    "shmget": (29, 194),
    "unshare": (272, 97),
    # Another process's memory and files.
    "pidfd_getfd": (438, 438),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    # The user's kernel keyrings, which no namespace hides.
    "add_key": (248, 217),
    "keyctl": (250, 219),
    "request_key": (249, 218),
}


def main() -> None:
    setup = read_part()
    for name, source in setup["modules"].items():
        module = sys.modules[name] = types.ModuleType(name)
        exec(source, vars(module))
    if setup["peer"] and not fork_peer(setup["link"]):
        try:
            confine(setup["limits"])
            run(setup["peer"])
        finally:
            os._exit(0)

    job = read_part()
    report = os.dup(1)
    confine(setup["limits"])
    os.write(report, b"ready\n")
    try:
        run(job["sources"])
        os.write(report, job["token"].encode())
    finally:
        os._exit(0)  # without waiting for the job's threads and exit handlers


def read_part() -> dict:
    """Read one part of the job, unbuffered, so that nothing of the next part is read with it."""
    return marshal.loads(marshal.load(os.fdopen(0, "rb", buffering=0, closefd=False)))


def fork_peer(link: tuple[int, int]) -> int:
    """Fork, and leave each process with its ends of two pipes on the descriptors in `link`."""
    if sys.platform == "linux":
        set_dumpable = 4
        prctl("to close a process to its peer", set_dumpable, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a sandbox's first process gets only the signals that it handles
    down, up = os.pipe(), os.pipe()
    peer = os.fork()
    ends = (up[0], down[1]) if peer else (down[0], up[1])
    for end, descriptor in zip(ends, link, strict=True):
        os.dup2(end, descriptor)
    for end in (*down, *up):
        os.close(end)
    return peer


def confine(limits: dict[str, int]) -> None:
    """Apply the limits. The process also loses the job on its stdin, and the report on its stdout."""
    empty, writer = os.pipe()
    os.close(writer)
    os.dup2(empty, 0)
    os.close(empty)
    os.dup2(2, 1)
    forbid_new_processes()
    limit_resources(limits)
    site.setquit()


def run(sources: list[str]) -> None:
    # Not named __main__, so that a demonstration under the usual guard stays unrun.
    module = sys.modules["solution"] = types.ModuleType("solution")
    for source in sources:
        exec(compile(source, "<solution>", "exec"), vars(module))
    sys.stdout.flush()


def seccomp_program(column: int, architecture: int) -> bytes:
    """A classic BPF filter that fails the refused calls, and any clone that is not a thread, with ENOSYS."""
    load, if_equal, if_at_least, if_bits, give = 0x20, 0x15, 0x35, 0x45, 0x06
    number_offset, architecture_offset, flags_offset = 0, 4, 16
    x32_calls, clone_thread = 0x40000000, 0x10000
    allow, refuse = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x00050026)

    # Each step is (operation, steps to skip if true, steps to skip if false, operand).
    steps = [(load, 0, 0, architecture_offset), (if_equal, 1, 0, architecture), refuse]
    steps += [(load, 0, 0, number_offset), (if_at_least, 0, 1, x32_calls), refuse]
    for numbers in REFUSED.values():
        if (number := numbers[column]) is not None:
            steps += [(if_equal, 0, 1, number), refuse]
    steps += [(if_equal, 0, 3, CLONE[column]), (load, 0, 0, flags_offset), (if_bits, 1, 0, clone_thread)]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, refuse, allow])


def forbid_new_processes() -> None:
    """Use seccomp where possible, because the kernel exempts root from RLIMIT_NPROC."""
    machine = os.uname().machine
    if sys.platform != "linux" or machine not in ARCHITECTURES:
        if os.getuid() == 0:
            sys.exit(f"root's processes cannot be limited on {sys.platform} {machine}; run as another user")
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        return
    import ctypes

    program = seccomp_program(*ARCHITECTURES[machine])
    buffer = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    prctl("a seccomp filter", no_new_privileges, 1)
    prctl("a seccomp filter", set_seccomp, filter_mode, ctypes.addressof(header))


def prctl(purpose: str, option: int, first: int, second: int = 0) -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        sys.exit(f"the kernel refused {purpose}: {os.strerror(ctypes.get_errno())}")


def limit_resources(limits: dict[str, int]) -> None:
    wanted = {
        resource.RLIMIT_CPU: limits["cpu_seconds"],
        resource.RLIMIT_FSIZE: limits["scratch_bytes"],
        resource.RLIMIT_NOFILE: 64,
        resource.RLIMIT_CORE: 0,
    }
    if sys.platform != "darwin":  # macOS rejects any useful limit on address space
        wanted[resource.RLIMIT_AS] = limits["memory_bytes"]
    for kind, value in wanted.items():
        ceiling = resource.getrlimit(kind)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(kind, (value, value))


if __name__ == "__main__":
    main()
