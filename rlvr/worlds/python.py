"""`--tools python`: the model's code, run in the sandbox as a notebook runs a cell."""

from collections.abc import Callable

from rlvr.rewards.sandbox import Sandbox
from rlvr.worlds.tools import RESULT_CHARACTERS

# Even parsing happens inside the sandbox.
_CELL = """
def run(code):
    import ast, sys, traceback, types

    sys.stdout.reconfigure(line_buffering=True)  # so that what was printed outlives a limit
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    names = vars(module)
    try:
        tree = ast.parse(code, "<code>")
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<code>", "exec"), names)
        if last and (value := eval(compile(ast.Expression(last.value), "<code>", "eval"), names)) is not None:
            print(repr(value))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is names]
        cause = str(error) or ("the code passed its memory limit" if isinstance(error, MemoryError) else "")
        print(f"Error: {type(error).__name__}: {cause}" + (f" (line {lines[-1]})" if lines else ""))
"""
_GAP = "\n…\n"


def python_in(sandbox: Sandbox) -> Callable[[str], str]:
    def python(code: str) -> str:
        """Run Python and return what it prints. Only the standard library is there, and each call starts afresh."""
        outcome = sandbox.execute([_CELL, f"run({code!r})"])
        said = outcome.output.rstrip()
        if not outcome.finished:
            cause = f"passed its limit of {outcome.limit}" if outcome.limit else "ended the interpreter"
            said = f"{said}\nError: the code {cause}.".lstrip("\n")
        return _without_middle(said) or "The code printed nothing."

    return python


def _without_middle(text: str) -> str:
    """The end holds the result or the error."""
    half = (RESULT_CHARACTERS - len(_GAP)) // 2
    return text if len(text) <= RESULT_CHARACTERS else text[:half] + _GAP + text[-half:]
