import csv
import io
import json
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlvr.data import load_test
from rlvr.data.overlap.corpus import read_corpus
from rlvr.data.readers import read_records
from rlvr.data.readers.text import ReadOptions
from rlvr.notices import UserError

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150
)
pieces = st.sampled_from(
    [*"x1 é€,;|\t\"'\r\n\\{[#", "\r\n", "\ne) ", "\tau", "\\frac", "120,120", "```", "//", "\ufeff"]
)
cells = st.lists(pieces, max_size=8).map("".join)
NAMES = ["question", "answer", "notes"]
rows = st.fixed_dictionaries(dict.fromkeys(NAMES, cells) | {"answer": cells.filter(str.strip)})
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | cells | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(cells, inner, max_size=3),
    max_leaves=5,
)
json_rows = st.fixed_dictionaries({"question": cells, "answer": cells, "notes": values})
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
fragments = st.sampled_from(
    [
        *(b"question,answer\n", b'{"question":', b',"answer":', b'"a"', b"2,5", b"####", b"null", b"sep=;\n"),
        *(b"\xff\xfe", b"\x1f\x8b", b"PAR1", *(bytes([byte]) for byte in b'{}[]",;\t\r\n\\\0\xe9')),
    ]
)


@seeded
@given(
    st.lists(rows, min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["a.csv", "a.tsv"]),
    encodings,
)
def test_whatever_csv_writes_is_read_back(write, table, separator, quoting, name, encoding):
    text = io.StringIO()
    writer = csv.DictWriter(text, NAMES, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows(table)
    assert [
        record.fields for record in read_records(write(name, text.getvalue(), encoding), ReadOptions(NAMES))
    ] == table


@seeded
@given(
    st.lists(json_rows, min_size=1, max_size=4),
    st.sampled_from(["lines", "array", "object"]),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
    encodings,
)
def test_whatever_json_writes_is_read_back(write, table, shape, indent, escaped, encoding):
    documents = {"lines": table, "array": [table], "object": [{"version": 1, "data": table}]}[shape]
    text = "\n".join(json.dumps(each, indent=indent, ensure_ascii=escaped) for each in documents)
    assert [record.row for record in read_records(write("a.json", text, encoding), ReadOptions(NAMES))] == table


@seeded
@given(
    st.lists(fragments | st.binary(max_size=4), max_size=25),
    st.sampled_from(["csv", "json", "parquet", "txt"]),
)
def test_any_bytes_give_problems_or_a_user_error(write, pieces, suffix):
    path = write(f"a.{suffix}", b"".join(pieces))
    with suppress(UserError):
        problems = load_test(str(path)).test
        assert problems and all(problem.question and problem.answer for problem in problems)
    with suppress(UserError):
        assert list(read_corpus(path))
