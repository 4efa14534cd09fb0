"""The one exception that means "your input, not our bug"."""


class UserError(Exception):
    """A mistake the user can fix. The message names the cause and the fix; the command exits 2."""
