"""The verifiers, one to a module. To add one, define a `Verifier` in a new module here and name it in `BUILT_IN`."""

from collections.abc import Callable
from importlib import import_module

from rlvr.notices import UserError
from rlvr.rewards.verifier import CallOptions, Verifier
from rlvr.rewards.verifiers.choice import CHOICE
from rlvr.rewards.verifiers.custom import user_verifier
from rlvr.rewards.verifiers.number import NUMBER
from rlvr.rewards.verifiers.text import TEXT

BUILT_IN: dict[str, Callable[..., Verifier]] = {
    "number": lambda: NUMBER,
    "text": lambda: TEXT,
    "choice": lambda: CHOICE,
    # These two are imported on first use, which keeps `import rlvr.rewards` quick.
    "math": lambda: import_module(".math", __name__).math_verifier(),
    "code": lambda **options: import_module(".code", __name__).code_verifier(**options),
}
"""The names that --verifier takes. reasoning-gym's verifier is not among them, because it comes with its data."""


def load_verifier(
    name: object, call_options: CallOptions | None = None, *, sandboxed: bool = True, live_objects: bool = False
) -> Verifier:
    """`name` is a built-in verifier's name, `file.py:function` or a function. The keywords apply only to `code`."""
    if is_own(name):
        return user_verifier(name, call_options or CallOptions())
    if not isinstance(name, str) or name not in BUILT_IN:
        raise UserError(f"There is no verifier {name!r}. Set --verifier to {', '.join(BUILT_IN)} or file.py:function.")
    options = {"sandboxed": sandboxed, "live_objects": live_objects} if name == "code" else {}
    return BUILT_IN[name](**options)


def is_own(name: object) -> bool:
    """Whether it names the user's own code, and not something built in."""
    return callable(name) or ":" in str(name) or str(name).endswith(".py")
