import gzip
import json

import pytest

from rlvr.data import load_test
from rlvr.data.readers import read_records, text
from rlvr.data.readers.csv import csv_rows
from rlvr.data.readers.text import ReadOptions
from rlvr.notices import UserError

PAIRS = [
    ("Zoë has 3 pens, and buys 4.\nHow many?", "7"),
    ('What is "half" of 5 €?', "2.50"),
    ("Bond?", "007"),
]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
BODY = '"Zoë has 3 pens, and buys 4.\nHow many?"{0}7\n"What is ""half"" of 5 €?"{0}2.50\nBond?{0}007\n'
CSV = "question,answer\n" + BODY.format(",")
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COLUMNS = {name: [row[name] for row in ROWS] for name in ("question", "answer")}


def pairs(path):
    return [(problem.question, problem.answer) for problem in load_test(str(path)).test]


SAVED_FORMS = {
    "plain.csv": CSV,
    "UPPER.CSV": CSV,
    "packed.csv.gz": CSV,
    "crlf.csv": CSV.replace("\n", "\r\n").replace("\r\nHow", "\nHow"),
    "cr.csv": CSV.replace("\n", "\r").replace("\rHow", "\nHow"),
    "semicolons.csv": "question;answer\n" + BODY.format(";"),
    "declared.csv": "sep=~\nquestion~answer\n" + BODY.format("~"),
    "tabs.tsv": "question\tanswer\n" + BODY.format("\t"),
    "tabs.txt": "question\tanswer\n" + BODY.format("\t"),
    "header.csv": " Question , FINAL ANSWER\n" + BODY.format(", "),
    "empty-rows.csv": "\n,\n" + CSV.replace("Bond", ",,\n  \nBond") + "\n\n",
    "title.csv": "Quiz one,\nExported,today\n\n" + CSV,
    "fenced.csv": f"```csv\n{CSV}```\n",
    "joined.csv": CSV.replace("Bond", "\ufeffquestion,answer\nBond"),
    "decomposed.csv": CSV.replace("ë", "e\u0308"),
    "plain.jsonl": LINES,
    "packed.jsonl.gz": LINES,
    "no-suffix": LINES,
    "lines.json": LINES.replace("\n", "\r\n\r\n"),
    "fenced.jsonl": f"```json\n// by hand\n{LINES}```",
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "log.json": json.dumps({"eval": {"task": "t"}, "reductions": [{"scorer": "s", "samples": []}], "samples": ROWS}),
    "commented.json": json.dumps(ROWS, indent=2).replace("},\n", "},\n  // checked\n"),
    "by-id.json": json.dumps({f"id{n}": row for n, row in enumerate(ROWS)}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "table.parquet": ROWS,
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_every_saved_form_gives_the_same_problems(write, name):
    assert pairs(write(name, SAVED_FORMS[name])) == PAIRS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_are_recognised(write, encoding):
    assert pairs(write("a.csv", CSV, encoding)) == pairs(write("a.jsonl", LINES, encoding)) == PAIRS


def test_json_numbers_stay_as_written(write):
    numbers = ["1.10", "9007199254740993", "1e3", "-0", "9" * 5000]
    path = write("a.jsonl", "".join(f'{{"question": "q", "answer": {number}}}\n' for number in numbers))
    assert [answer for _, answer in pairs(path)] == numbers


def test_single_precision_parquet_numbers_gain_no_digits(tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"question": ["q"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet") == [("q", "0.1")]


def test_unquoted_tsv_keeps_its_quote_marks(write):
    path = write("a.tsv", 'question\tanswer\n"Hi" has how many letters?\t2\nAnd 5" in cm?\t12.7\n')
    assert pairs(path) == [('"Hi" has how many letters?', "2"), ('And 5" in cm?', "12.7")]


def test_skipped_rows_are_reported(write, capsys):
    pairs(write("a.csv", "Quiz\n" + CSV))
    assert "row 2 is the header; skipped 1 row above it" in capsys.readouterr().err


def test_rows_are_numbered_as_a_spreadsheet_shows_them(write):
    path = write("a.csv", 'one,"two\nlines"\n\nthree,4\n')
    assert [(row.where, row.cells) for row in csv_rows(path)] == [
        (f"{path}, row 1", ["one", "two\nlines"]),
        (f"{path}, row 3", ["three", "4"]),
    ]


def test_padding_columns_are_left_out_unless_they_hold_something(write):
    records = read_records(write("a.csv", "q,a,,\nx,1,,\ny,2,,checked\n"), ReadOptions(["q", "a"]))
    assert [list(record.fields.values()) for record in records] == [["x", "1"], ["y", "2", "", "checked"]]


def test_a_header_of_unknown_names_is_found_below_a_title(write):
    records = read_records(write("a.csv", "Pairs,,\nleft,right,winner\na,b,1\nc,d,2\n"), ReadOptions())
    assert [record.get("Winner") for record in records] == ["1", "2"]


def test_json_rows_know_their_line(write):
    path = write("a.jsonl", [{"text": "😀\u2028" * n, "n": n} for n in range(9)])
    assert [(record.where, record.get("n")) for record in read_records(path, ReadOptions())] == [
        (f"{path}, line {n + 1}", str(n)) for n in range(9)
    ]


FAULTS = {
    "gap.csv": ("question,answer\na,1\nb,\n", 'row 3: "answer" is empty'),
    "comma.csv": ("question,answer\na,1\nb,2,5\n", "row 3 has 3 cells"),
    "quote.csv": ('question,answer\na,1\n"b,2\nc,3\n', "row 3 has a quote that is never closed"),
    "twice.csv": ("question,answer,Answer\na,1,2\n", "two columns named"),
    "headerless.csv": ("What is 1 + 1?,2\nAnd 2 + 2?,4\n", "add a header row"),
    "formula.csv": ("question,answer\na,#DIV/0!\n", "row 2 holds the spreadsheet error"),
    "total.csv": ("question,answer\na,1\nTotal,1\n", 'row 3 is a "Total" row'),
    "empty.csv": ("", "has no problems"),
    "cyrillic.csv": ("question,answer\nСколько будет?,1\n".encode("cp1251"), "Save it as UTF-8"),
    "book.xlsx": (b"PK\x03\x04....", "not a readable Excel workbook"),
    "book.xls": (b"\xd0\xcf\x11\xe0" + bytes(range(32)) * 9, "Save a spreadsheet as .xlsx"),
    "broken.jsonl": (LINES + '{"question": "a", answer: 1}\n', "line 4 is not valid JSON"),
    "twice.jsonl": ('{"question": "a", "answer": 1, "answer": 2}', "key 'answer' twice"),
    "nan.jsonl": (LINES + '{"question": "a", "answer": NaN}', 'line 4: "answer" is empty'),
    "renamed.jsonl": (LINES + '{"question": "a", "label": 1}', 'line 4: "answer" is empty or missing'),
    "surrogate.jsonl": ('{"question": "\\ud83d", "answer": 1}', "half of a"),
    "list.jsonl": ('{"question": "a", "answer": [1, 2]}', "not one piece of text"),
    "cut.json": (json.dumps(ROWS)[:-1], "not valid JSON.*Expecting"),
    "packed.jsonl": (gzip.compress(str(list(range(1000))).encode()), "unpack it"),
    "lists.json": (json.dumps({"easy": ROWS, "hard": ROWS}), "easy, hard.*lists.json:easy"),
    "either.json": (json.dumps(ROWS[0] | {"shots": ROWS}), "not clear where its rows are"),
    "quote.tsv": ('question\tanswer\n"a"\t"1"\n"b"\t"2"\n"c"\t"3\n', "row 4 has a quote that is never closed"),
    "pointer.jsonl": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "cut.parquet": (b"PAR1 and no more", "not a readable Parquet"),
    "deep.json": ("[" * 100_000, "nested deeper"),
    "nested.jsonl": ('{"a":' * 60 + "1" + "}" * 60 + "\n{}", "nested deeper"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_its_file(write, name):
    content, message = FAULTS[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        pairs(write(name, content))


def test_a_list_of_rows_can_be_named(write):
    path = write("a.json", json.dumps({"easy": ROWS[:1], "hard": ROWS[1:]}))
    assert pairs(f"{path}:hard") == PAIRS[1:]
    with pytest.raises(UserError, match="Its lists are: easy, hard"):
        pairs(f"{path}:medium")


@pytest.mark.parametrize(
    ("name", "more"), [("a.json", {"tests": [{"n": 1}]}), ("a.jsonl", {"shots": ROWS})], ids=["json", "jsonl"]
)
def test_a_lone_row_is_not_taken_for_the_list_that_it_holds(write, name, more):
    assert pairs(write(name, json.dumps(ROWS[0] | more))) == PAIRS[:1]


def test_a_lone_chat_is_one_row(write):
    row = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    assert [record.fields for record in read_records(write("a.jsonl", [row]), ReadOptions())] == [row]


def test_an_oversized_file_is_refused_before_its_first_row(write):
    path = write("a.jsonl", ROWS)
    with path.open("ab") as file:
        file.truncate(text.FILE_BYTES + 1)
    with pytest.raises(UserError, match="more than the limit"):
        next(read_records(path, ReadOptions()))


def test_the_size_limit_counts_unpacked_text(write, monkeypatch):
    monkeypatch.setattr(text, "FILE_BYTES", 5000)
    path = write("a.jsonl.gz", ROWS * 200)
    assert path.stat().st_size < 5000
    with pytest.raises(UserError, match="more than the limit"):
        list(read_records(path, ReadOptions()))
    assert len(list(read_records(path, ReadOptions(any_size=True)))) == 600
