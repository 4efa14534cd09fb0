"""Loads `file.py:function`, and turns each way that can fail into a message with its fix."""

import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from rlvr.errors import UserError
from rlvr.files import digest, file_digest


@dataclass(frozen=True)
class UserFunction:
    name: str
    """The absolute path, a colon and the function's name."""
    digest: str
    function: Callable[..., Any]
    module: ModuleType

    def caller(self, required: int, optional: str | None, usage: str) -> Callable[..., Any]:
        """Call the function with `required` arguments, and one more if it asks for `optional`.

        A parameter with a default gets the extra argument only by name: `tolerance=0.01` keeps its value.
        """
        function, blanks = self.function, [None] * required
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in callables publish no signature
            return lambda *arguments: function(*arguments[:required])
        if inspect.iscoroutinefunction(function):
            raise UserError(f"{self.name} is async. Define it as a plain function: {usage}.")
        if optional in signature.parameters and _binds(signature, *blanks, **{str(optional): None}):
            return lambda *arguments: function(*arguments[:required], **{str(optional): arguments[required]})
        if _binds(signature, *blanks):
            return lambda *arguments: function(*arguments[:required])
        if optional and _binds(signature, *blanks, None):
            return function
        raise UserError(f"{self.name} takes {signature}. Define it as {usage}.")


def load_function(spec: str) -> UserFunction:
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise UserError(f"{spec!r} does not name a function. Write it as path/to/file.py:function.")
    path = Path(file).expanduser().resolve()
    try:
        source, source_digest = path.read_bytes(), file_digest(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path in {spec!r}.") from error
    module = _execute(path, source, source_digest)
    if not callable(function := getattr(module, name, None)):
        defined = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        fix = f"Name one that it defines: {', '.join(defined)}" if defined else "Define it there"
        raise UserError(f"{path} has no function {name!r}. {fix}.")
    return UserFunction(f"{path}:{name}", source_digest, function, module)


def describe(error: BaseException, file: str) -> str:
    """An exception in one line, with the line of the user's file that it came through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}: {error}"[:300] + (f" (line {lines[-1]})" if lines else "")


def _binds(signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _execute(path: Path, source: bytes, source_digest: str) -> ModuleType:
    """Run the file once for each version of it. No bytecode cache can stand in for what was hashed."""
    name = f"rlvr_user_{digest([str(path), source_digest])}"
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up by name
    module.__file__ = str(path)
    folder = str(path.parent)
    sys.path.insert(0, folder)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        cause = describe(error, str(path))
        raise UserError(f"{path} failed to load: {cause}. Fix the file so that Python can import it.") from error
    finally:
        # Siblings stay importable, but last, so that they cannot shadow a library imported later.
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)
    return module
