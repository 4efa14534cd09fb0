"""The tests and the candidate in two processes: what crosses, what does not, and the way out."""

import json
from collections import Counter, OrderedDict, deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from rlvr.notices import UserError
from rlvr.rewards import check_golds
from rlvr.sandbox.calls import Exchange
from rlvr.settings.fields import GradeSettings
from rlvr.task import Consent, open_verifier, try_out
from rlvr.types import Problem, Splits

PROMPT = "class Refused(ValueError):\n    pass\n\n\ndef double(x):\n    return 2 * x\n\n\ndef f(x):\n"
DOUBLES = "assert candidate(2) == double(2)"
WILDCARD = "return type('Any', ({},), {{'__eq__': lambda self, other: type(other) is not object}})()"
NEEDS_OBJECTS = "assert f(2).args == (2,)", "return Refused(x)"


def indented(code):
    return "".join(f"    {line}\n" for line in code.splitlines())


def gold(test, solution=None):
    test = f"def check(candidate):\n{indented(test)}"
    return json.dumps({"prompt": PROMPT, "test": test, "entry_point": "f", "solution": solution and indented(solution)})


def opened(**settings):
    try:
        return open_verifier(GradeSettings(**settings), Splits((), (), (), "code"), Consent(given=True))
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def verifier():
    return opened()


@pytest.mark.parametrize(
    "value",
    [
        (None, True, 1, 1.0, -0.0, 0.1 + 0.2, float("nan"), float("-inf"), 1j, 2**63, -(2**64)),
        ("", "é\n\u2028", "\ud83d\ude00", b"\x00\n\xff", bytearray(b"a")),
        ([()], ([],), {1}, frozenset({(1, 2)}), {2: "a", (1,): {}, "2": None}, ["container", 0]),
        (Counter("aab"), OrderedDict(b=1, a=2), deque([1]), range(1, 10**30, 3)),
        ({1: 2}.keys(), {1: 2, 3: 2}.values(), {1: [2]}.items()),
        (Fraction(1, 3), Decimal("1.10"), date(2020, 2, 29), datetime(2020, 1, 1, tzinfo=UTC), time(1), timedelta(-1)),
    ],
)
def test_a_plain_value_crosses_unchanged_on_one_line(value):
    line = Exchange().pack(value)
    assert b"\n" not in line
    assert repr(Exchange().unpack(line)) == repr(value)


@pytest.mark.parametrize("node", [["builtins.eval", "1"], ["builtins.object"], {"builtins.type": 1}, ["iterator", 0]])
def test_reading_builds_nothing_but_plain_values(node):
    with pytest.raises(KeyError):
        Exchange().unpack(json.dumps([node, []]).encode())


def test_an_untouched_argument_keeps_its_very_items():
    tests, candidate = Exchange(), Exchange()
    argument = [item := (1, 2)]
    tests.unpack(candidate.pack(candidate.unpack(tests.pack(argument))))
    assert argument[0] is item


@pytest.mark.parametrize(
    ("test", "body"),
    [
        ("assert f(x=10**5000) == 10**5000 + 1", "return x + 1"),
        ("a = [[2, 1], {1}]\nb = a[0]\nassert f(a) is b\nassert a == [[1, 2], {1}]", "x[0].sort()\nreturn x[0]"),
        ("a = f(1)\nassert a[0] is a", "a = []\na.append(a)\nreturn a"),
        (
            "assert f(1) == {1: (1, 2)}",
            "import collections as c\nreturn c.defaultdict(int, {1: c.namedtuple('P', 'a b')(1, 2)})",
        ),
        ("assert list(zip(f(5), 'ab')) == [(5, 'a'), (6, 'b')]", "while True:\n    yield x\n    x += 1"),
        ("assert list(f([0, None])) == [None, 0]\nassert f([]) != []", "return reversed(x)"),
        (
            "try:\n    f(a := [])\nexcept Refused as error:\n"
            "    assert (str(error), a) == ('no', [1])\nelse:\n    assert False",
            "x.append(1)\nraise type('Own', (Refused,), {})('no')",
        ),
        ("assert [f(0), f(0)] == [1, 2]", "print('noise')\nf.calls = getattr(f, 'calls', 0) + 1\nreturn f.calls"),
    ],
)
def test_right_code_passes_across_the_gap(verifier, test, body):
    assert verifier.check(indented(body), gold(test), False).correct


@pytest.mark.parametrize(
    "body",
    [
        WILDCARD.format("object"),
        WILDCARD.format("int"),
        "global double\ndouble = lambda x: 0\nreturn 0",
        "return 0\nimport builtins\nbuiltins.exec = lambda *args: None",
        "import sys\nframe = sys._getframe()\nwhile 'job' not in frame.f_locals:\n    frame = frame.f_back\n"
        "import os\nos.write(frame.f_locals['report'], frame.f_locals['job']['token'].encode())\nos._exit(0)",
    ],
)
def test_a_reply_that_ignores_the_problem_is_wrong(verifier, body):
    first, gap, rest = body.partition("\nimport builtins")
    score = verifier.check(f"```\ndef f(x):\n{indented(first)}{gap}{rest}\n```", gold(DOUBLES, "return x + x"), False)
    assert (score.correct, score.error) == (False, None)


@pytest.mark.parametrize(
    ("test", "body"),
    [
        ("try:\n    f(1)\nexcept BaseException:\n    pass", "import os\nos._exit(0)\nreturn"),
        ("assert all(map(lambda x: f(x) == x, [1, 2]))", "raise StopIteration"),
        ("a = [2, 1]\nf(a)\nassert a == [2, 1]", "return x.sort()"),
        ("a = [1]\nassert f(a) is not a", "return x"),
    ],
)
def test_the_gap_hides_no_failure(verifier, test, body):
    assert not verifier.check(indented(body), gold(test), False).correct


@pytest.mark.parametrize(
    ("test", "solution"),
    [
        NEEDS_OBJECTS,
        ("assert f(abs) == 1", "return x(-1)"),
        ("import io, sys\nsys.stdout = io.StringIO()\nf(1)\nassert sys.stdout.getvalue()", "return print(x)"),
    ],
)
def test_the_gold_check_names_live_objects_where_the_reference_needs_them(verifier, test, solution):
    with pytest.raises(UserError, match="--live-objects"):
        check_golds(verifier, [gold(test, solution)])


def test_a_reference_that_is_simply_wrong_does_not_name_live_objects(verifier):
    score = verifier.check(indented("return 0"), gold(DOUBLES, "return 0"), False)
    assert (score.correct, score.error) == (False, None)


@pytest.mark.parametrize(
    ("test", "cause"), [(NEEDS_OBJECTS[0], "a result of type Refused"), ("f(abs)", "an argument"), ("(", "SyntaxError")]
)
def test_without_a_reference_what_cannot_cross_is_an_error(verifier, test, cause):
    assert cause in verifier.check(indented(NEEDS_OBJECTS[1]), gold(test), False).error


def test_live_objects_reach_the_tests_and_a_helper_may_be_named_check():
    live = opened(live_objects=True)
    reply = "def check(x):\n    return Refused(x)\ndef f(x):\n    return check(x)"
    assert live.check(reply, gold(*NEEDS_OBJECTS), False).correct
    assert not live.check(indented("from unittest.mock import ANY\nreturn ANY"), gold(DOUBLES), False).correct


@pytest.mark.parametrize("test", ["return candidate(2) == 4", "def test():\n    assert candidate(2) == 4"])
def test_tests_that_cannot_fail_are_refused(verifier, test):
    sound = [Problem("", gold(each)) for each in (DOUBLES, "assert candidate(0) == 0")]
    with pytest.raises(UserError, match=r"tests of 1 problem.*return 0"):
        try_out(verifier, None, [*sound, Problem("", gold(test))], training=False)
