"""The two ways a command ends early without a bug of ours."""


class UserError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; the command exits 2."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work, and what was done is saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
