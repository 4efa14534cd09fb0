"""Input that the first release read one way in silence, though it can be read two ways."""

from rlvr.console import warn
from rlvr.errors import UserError


def doubt(message: str, reader: int) -> None:
    """Refuse it, unless a run of that release needs the problems that it was trained on."""
    if reader > 1:
        raise UserError(message)
    warn(f"this run reads its data as the first release did, and a new run would not. {message}")
