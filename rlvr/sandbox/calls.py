"""Calls from the tests' process to the candidate's, as one line of JSON each way. This runs inside the sandbox.

The candidate gains nothing by changing its own side. The tests' side builds only the plain types listed here, whatever
bytes it reads, so a value never carries code.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import json
import operator
import os
from _thread import RLock
from collections import Counter, OrderedDict, deque
from itertools import chain, islice

TYPE_CHECKING = False  # importing typing would slow every check
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

LINK = 10, 11
"""The file descriptors on which each process reads from the other, and writes to it."""
OBSTACLE = "\nThe tests cannot run in a separate process: "
"""This starts a line of output, which goes on to give the reason."""
MESSAGE_BYTES = 64 << 20
_NOT_PLAIN = b"not plain "


def _late(module: str, name: str) -> Callable[..., Any]:
    """A constructor whose module is imported only if it is needed."""
    return lambda *parts: operator.attrgetter(name)(importlib.import_module(module))(*parts)


# How to take a value apart, and how to build it from the parts.
_FIXED: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "builtins.int": (lambda value: [hex(value)], lambda digits: int(digits, 16)),  # decimal stops at 4,300 digits
    "builtins.float": (lambda value: [float.__float__(value)], float),
    "builtins.complex": (operator.attrgetter("real", "imag"), complex),
    "builtins.str": (lambda value: [str.__str__(value)], str),
    "builtins.bytes": (lambda value: [value.hex()], bytes.fromhex),
    "builtins.tuple": (iter, lambda *items: items),
    "builtins.frozenset": (iter, lambda *items: frozenset(items)),
    "builtins.range": (operator.attrgetter("start", "stop", "step"), range),
    "builtins.dict_keys": (iter, lambda *keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": (iter, lambda *values: dict(enumerate(values)).values()),
    "builtins.dict_items": (iter, lambda *items: dict(items).items()),
    "fractions.Fraction": (operator.attrgetter("numerator", "denominator"), _late("fractions", "Fraction")),
    "decimal.Decimal": (lambda value: [str(value)], _late("decimal", "Decimal")),
    "datetime.date": (lambda value: [value.isoformat()], _late("datetime", "date.fromisoformat")),
    "datetime.time": (lambda value: [value.isoformat()], _late("datetime", "time.fromisoformat")),
    "datetime.datetime": (lambda value: [value.isoformat()], _late("datetime", "datetime.fromisoformat")),
    "datetime.timedelta": (operator.attrgetter("days", "seconds", "microseconds"), _late("datetime", "timedelta")),
}
_MUTABLE: dict[str, type] = {
    f"{kind.__module__}.{kind.__name__}": kind for kind in (list, dict, set, bytearray, deque, Counter, OrderedDict)
}
_AS_IN_JSON = frozenset({type(None), bool, float, str})


def serve(function: Any) -> None:
    """The candidate's end."""
    link = _Link()
    iterators: list[Iterator[Any]] = []

    def lend(iterator: Iterator[Any]) -> int:
        iterators.append(iterator)
        return len(iterators) - 1

    link.send(b"loaded")
    while line := link.receive():
        exchange = Exchange()
        iterator, args, kwargs = exchange.unpack(line)
        try:
            result = function(*args, **kwargs) if iterator is None else tuple(islice(iterators[iterator], 1))
            reply = False, result
        except Exception as error:
            details = [each if isinstance(each, str | int | float | None) else str(each) for each in error.args]
            reply = True, ([kind.__name__ for kind in type(error).__mro__], details)
        try:
            link.send(exchange.pack(reply, lend))
        except NotPlain as error:
            link.send(_NOT_PLAIN + str(error).encode())


def run_tests(names: dict[str, Any], prompt: str, test: str, entry_point: str) -> None:
    """The tests' end. They get their own copy of the prompt's helpers, which the candidate cannot reach."""
    try:
        exec(compile(prompt, "<prompt>", "exec", dont_inherit=True), names)
        tests = compile(test, "<test>", "exec", dont_inherit=True)
    except Exception as error:
        _fail(f"the prompt or the tests do not load ({type(error).__name__}: {error})")
    candidate = _Candidate(vars(builtins) | names)

    def function(*args: Any, **kwargs: Any) -> Any:
        return candidate.call(None, args, kwargs)

    function.__name__ = entry_point
    names[entry_point] = function
    exec(tests, names)
    names["check"](function)


class _Candidate:
    def __init__(self, known: dict[str, Any]) -> None:
        self.link, self.lock = _Link(), RLock()
        classes = {name: kind for name, kind in known.items() if isinstance(kind, type)}
        self.errors = {name: kind for name, kind in classes.items() if issubclass(kind, Exception)}
        # StopIteration would end a `map` over the test cases as if all had passed.
        self.errors["StopIteration"] = RuntimeError
        if not self.link.receive():
            _fail()

    def call(self, iterator: int | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        exchange = Exchange()
        try:
            with self.lock:
                self.link.send(exchange.pack((iterator, args, kwargs)))
                line = self.link.receive()
            if line.startswith(_NOT_PLAIN):
                _fail(f"a result of type {line[len(_NOT_PLAIN) :].decode().strip()} is not a plain value")
            raised, value = exchange.unpack(line, self.borrow)
            error = self.error(*value) if raised else None
        except NotPlain as kind:
            _fail(f"an argument of type {kind} is not a plain value")
        except Exception:  # it has ended, or sent what no function could return
            _fail()
        if error is not None:
            raise error
        return value

    def borrow(self, iterator: int) -> Iterator[Any]:
        while item := self.call(iterator, (), {}):
            yield item[0]

    def error(self, lineage: list[str], details: list[Any]) -> Exception:
        """The nearest class that Python or the prompt defines. Its constructor may want other arguments."""
        kind = next(self.errors[name] for name in lineage if name in self.errors)
        error = kind.__new__(kind)
        error.args = tuple(details)
        return error


class _Link:
    def __init__(self) -> None:
        self.reader, self.writer = os.fdopen(LINK[0], "rb"), os.fdopen(LINK[1], "wb")

    def send(self, line: bytes) -> None:
        self.writer.write(line + b"\n")
        self.writer.flush()

    def receive(self) -> bytes:
        return self.reader.readline(MESSAGE_BYTES)


def _fail(obstacle: str = "") -> NoReturn:
    """End the process. Raising would not do, because a test that expects an exception would pass."""
    try:
        if obstacle:
            os.write(2, f"{OBSTACLE}{obstacle[:200]}\n".encode(errors="replace"))
    finally:
        os._exit(0)


class NotPlain(Exception):
    """Holds the name of a type that cannot cross."""


class Exchange:
    """The values of one call, there and back.

    Mutable containers are numbered, and keep their numbers on the way back. So shared and circular references
    survive, and what the candidate changes in an argument is changed in the tests' own.
    """

    def __init__(self) -> None:
        self.containers: list[Any] = []
        self.received: list[list[Any]] = []

    def pack(self, value: Any, lend: Callable[[Iterator[Any]], int] | None = None) -> bytes:
        """Only the candidate passes `lend`, which numbers an iterator. Only its values may be of a subclass."""
        places = {id(container): place for place, container in enumerate(self.containers)}

        def flat(value: Any) -> Any:
            kind: type = type(value)
            if kind in _AS_IN_JSON or (kind is int and value.bit_length() < 64):
                return value
            if name := _type_name(kind, bool(lend)):
                if name in _FIXED:
                    return [name, *map(flat, _FIXED[name][0](value))]
                if id(value) not in places:
                    places[id(value)] = len(self.containers)
                    self.containers.append(value)
                return ["container", places[id(value)]]
            if lend and hasattr(kind, "__next__"):
                return ["iterator", lend(value)]
            raise NotPlain(kind.__name__)

        root, contents = flat(value), []
        for place, container in enumerate(self.containers):  # which grows as it is read
            items, name = _items(container), _type_name(container.__class__, True)
            same = place < len(self.received) and _identical(items, self.received[place])
            contents.append([name, None if same else list(map(flat, items))])
        return json.dumps([root, contents], ensure_ascii=False).encode(errors="surrogatepass")

    def unpack(self, data: bytes, borrow: Callable[[int], Iterator[Any]] | None = None) -> Any:
        def built(node: Any) -> Any:
            if type(node) is not list and type(node) is not dict:
                return node
            name, *parts = node
            if name == "container":
                return self.containers[int(parts[0])]
            if name == "iterator" and borrow:
                return borrow(int(parts[0]))
            return _FIXED[name][1](*map(built, parts))

        root, contents = json.loads(data.decode(errors="surrogatepass"))
        self.containers += [_MUTABLE[name]() for name, _ in contents[len(self.containers) :]]
        for container, (_, items) in zip(self.containers, contents, strict=True):
            if items is not None:
                _refill(container, list(map(built, items)))
        self.received = list(map(_items, self.containers))
        return built(root)


@functools.cache
def _type_name(kind: type, or_base: bool) -> str | None:
    """The name under which a type may cross, or with `or_base` that of its nearest base class which may."""
    names = [f"{each.__module__}.{each.__name__}" for each in (kind.__mro__ if or_base else [kind])]
    return next((name for name in names if name in _FIXED or name in _MUTABLE), None)


def _items(container: Any) -> list[Any]:
    return list(chain.from_iterable(container.items()) if isinstance(container, dict) else container)


def _identical(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(items[::2], items[1::2], strict=True)))
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
