import csv
import io
import json
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlvr.data import load_test, read_corpus
from rlvr.data.formats import read_records
from rlvr.errors import UserError

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150
)
cells = st.text(st.sampled_from('ab1 é€,;|\t"\n\\{['), min_size=1, max_size=12).map(str.strip).filter(bool)
tables = st.lists(st.fixed_dictionaries({"question": cells, "answer": cells}), min_size=1, max_size=6)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
fragments = st.sampled_from(
    [
        *(b"question,answer\n", b'{"question":', b',"answer":', b'"a"', b"2,5", b"####", b"null", b"sep=;\n"),
        *(b"\xff\xfe", b"\x1f\x8b", b"PAR1", *(bytes([byte]) for byte in b'{}[]",;\t\r\n\\\0\xe9')),
    ]
)


@seeded
@given(tables, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.sampled_from([0, 1]), encodings)
def test_any_table_survives_csv(write, rows, separator, line_end, quoting, encoding):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["question", "answer"], delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    try:
        records = list(read_records(write("a.csv", text.getvalue(), encoding), ["question", "answer"]))
    except UserError as error:  # Such a cell of a TSV is also what a stray quote makes of two rows.
        assert separator == "\t" and "a quote that joins" in str(error)
        assert all(any(mark in cell for row in rows for cell in row.values()) for mark in "\t\n")
    else:
        assert [record.fields for record in records] == rows


@seeded
@given(tables, st.booleans(), st.sampled_from([None, 2]), st.integers(1, 40), encodings)
def test_any_table_survives_json_at_any_block_size(write, monkeypatch, rows, array, indent, block, encoding):
    monkeypatch.setattr("rlvr.data.json_records._BLOCK", block)
    text = "\n".join(json.dumps(value, indent=indent) for value in ([rows] if array else rows))
    assert [record.fields for record in read_records(write("a.json", text, encoding))] == rows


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
