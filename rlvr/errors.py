"""The ways a command ends early without a bug of ours."""

CACHE_TOO_SMALL = ("no available memory", "kv cache is needed")
"""How vLLM says that its share of the GPU leaves no room for sequences."""
_MEMORY_SIGNS = (
    "out of memory",
    "can't allocate memory",
    "cublas_status_alloc_failed",
    "free memory on device",
    *CACHE_TOO_SMALL,
)


class UserError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; the command exits 2."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and what was done is saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def is_out_of_memory(error: BaseException) -> bool:
    """By the message, since vLLM and Unsloth raise torch's error again as a ValueError or RuntimeError."""
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _MEMORY_SIGNS)
