"""Files that are valid, and yet say something other than what their author meant."""

import json

import pytest

from rlvr.data import Layout, RowsInMemory, load_test
from rlvr.data.choices import load_questions
from rlvr.data.columns import Template
from rlvr.data.pairs import read_pairs
from rlvr.data.readers import read_records
from rlvr.data.readers.text import ReadOptions
from rlvr.data.tables import read_text
from rlvr.notices import UserError


def pairs(path, **layout):
    return [(problem.question, problem.answer) for problem in load_test(str(path), Layout(**layout)).test]


@pytest.mark.parametrize("answer", ["1,250", "1.250", "-12,500", "€1,250", "1,250 kg"])
@pytest.mark.parametrize("other", ["7", r"\frac{1}{2}"])
def test_a_doubtful_number_among_semicolons_is_refused(write, answer, other):
    with pytest.raises(UserError, match=r"row 3: the answer .* two ways.*--decimal"):
        pairs(write("a.csv", f"question;answer\na;{other}\nb;{answer}\n"))


@pytest.mark.parametrize(("decimal", "answer"), [("comma", "1.250"), ("point", "1,250")])
def test_the_decimal_setting_is_the_way_out(write, decimal, answer):
    assert pairs(write("a.csv", "question;answer\na;1,250\n"), decimal=decimal) == [("a", answer)]


def test_in_another_table_it_stays_with_a_note(write, capsys):
    assert pairs(write("a.tsv", "question\tanswer\na\t1,250\n")) == [("a", "1,250")]
    assert '"1,250" is not read as a decimal mark' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "answers"),
    [
        ('question,answer,notes\na,5\nb,"1,000"\n', ["5", "1,000"]),
        ('question,answer,notes\na,5\nb,"1","000"\n', ["5", "1"]),
        ("question,answer,id\na,5,99\nb,1,100\n", ["5", "1"]),
        ("question,answer,id\na,5,101\nb,1,102\n", ["5", "1"]),
        ("question,answer,id\na,5,001\nb,1,002\n", ["5", "1"]),
        ("question,answer,solution\na,5,Count.\nb,60,120 / 2 = 60\n", ["5", "60"]),
        ("question,answer,notes\na,yes\nWhat is 100 + 20,120\n", ["yes", "120"]),
        ("id,question,answer\n1,a,5\n2,120 people leave. How many left?,120\n", ["5", "120"]),
    ],
)
def test_neighbouring_numbers_are_not_taken_for_one(write, content, answers):
    assert [answer for _, answer in pairs(write("a.csv", content))] == answers


def test_a_full_row_may_end_in_two_equal_numbers(write):
    path = write("a.csv", 'question,answer,completion\na,5,"It is 5, I think."\nb,120,120\nc,7,So 7.\n')
    assert [answer for _, answer in pairs(path)] == ["5", "120", "7"]


def cells(path):
    return [list(record.fields.values()) for record in read_records(path, ReadOptions(["question", "answer"]))]


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("question,answer\na ,    return 1\n", ["a ", "    return 1"]),
        ('question, answer\na, "    return 1, 2"\n', ["a", "    return 1, 2"]),
        ("question , answer\na        ,  1\n", ["a", "1"]),
        ("question,answer \na,    return 1 \n", ["a", "    return 1"]),
        ('question,answer\r\n"a\r\nb\rc",1\r\n', ["a\r\nb\rc", "1"]),
        ('question\tanswer\n"a\t1\nb"\t2\n', ["a\t1\nb", "2"]),
    ],
)
def test_a_cell_is_as_written_unless_the_header_is_padded_too(write, content, row):
    assert cells(write("a.csv", content)) == [row]


def test_a_single_column_is_not_split_at_what_its_cells_hold(write):
    assert cells(write("a.csv", "question\nx = 1; y = 2\nu = 3; v = 4\n")) == [["x = 1; y = 2"], ["u = 3; v = 4"]]


def test_the_separator_is_found_under_unknown_names(write):
    assert cells(write("a.csv", "Frage, kurz;Antwort\nx;2,5\ny;3\nz;4\n")) == [["x", "2,5"], ["y", "3"], ["z", "4"]]


@pytest.mark.parametrize("question", ["sum", "Total"])
def test_only_the_last_row_of_a_table_can_be_its_totals(write, question):
    assert pairs(write("a.csv", f"question,answer\n{question},1\nb,2\n"))[0] == (question, "1")
    assert pairs(write("a.jsonl", [{"question": question, "answer": 1}])) == [(question, "1")]


def test_json_holds_no_spreadsheet_errors(write):
    assert pairs(write("a.jsonl", [{"question": "a", "answer": "#N/A"}])) == [("a", "#N/A")]


def test_a_quoted_cell_may_hold_tabs_and_lines(write):
    question = "What does it give?\ndef f():\n\treturn 1"
    assert pairs(write("a.tsv", f'question\tanswer\n"{question}"\t1\n')) == [(question, "1")]


LATEX = [
    *(r"\frac{1}{2}", r"\binom{5}{2}", r"2 \times 3", r"\text{east}", r"\theta", r"\rho", r"\nabla f", r"\beta"),
    *(r"\left(1\right)", r"\sqrt{2}", r"\underline{3}", r"\(x\)", r"5\%", r"\{1\}", r"$x\ne0$", r"$\nu$"),
    *(r"$n \to 1$", r"\frac{\tan x}{\nu}", r"x \notin A", r"\begin{cases}1\end{cases}"),
]


@pytest.mark.parametrize("latex", [r"\frac{1}{2}", r"2\times3", r"\text{east}", r"\boxed{1}", r"x \neq 0", r"\sqrt{2}"])
@pytest.mark.parametrize("row", ['{"question": "%s", "answer": 1}', '{"question": "a", "answer": "%s"}'])
def test_latex_with_one_backslash_is_refused(write, latex, row):
    with pytest.raises(UserError, match=r"line 2.*each backslash of LaTeX twice"):
        pairs(write("a.jsonl", '{"question": "a", "answer": 1}\n' + row % latex))


@pytest.mark.parametrize(
    "text",
    [
        *LATEX,
        *("d) 4\ne) 5", "It is $5 \ne) $6", "Let\ni = 0\nu = 1", "x = 1\neq = Eq(x, 1)", "if a:\n\top = 2", "a\tb"),
        *("$$\nu + v = 2\n$$", "x + y = 3\nu + v = 2", "One.\r\nTwo.\nothing", "\\pi \ne 1"),
        *("a) US$4\ne) US$5", "Australia\tau", "1\tan apple", "a\text", "one\ftwo", "x\tbar"),
        *("there\nexists a number\nless than 5", "$a$ is\nparallel to $b$", "lo = 0\nmid = 1"),
    ],
)
def test_correct_json_is_left_alone(write, text, capsys):
    assert pairs(write("a.jsonl", [{"question": f"So {text}.", "answer": 1}])) == [(f"So {text}.", "1")]
    assert not capsys.readouterr().err


def test_running_text_keeps_its_form_feeds(write):
    assert list(read_text(str(write("a.jsonl", json.dumps({"text": "end\fnext\n"}))))) == ["end\fnext\n"]


@pytest.mark.parametrize(
    ("row", "layout"),
    [
        ({"question": "q", "answer": "\frac{1}{2}"}, Layout()),
        ({"question": "2\times3", "answer": 6}, Layout()),
        ({"messages": [{"role": "user", "content": "\alpha?"}], "answer": 6}, Layout()),
        ({"sum": "2\times3", "answer": 6}, Layout(template=Template("Work out {sum}"))),
    ],
    ids=["gold", "question", "chat", "template"],
)
def test_latex_that_python_has_unescaped_is_refused(row, layout):
    with pytest.raises(UserError, match=r"row 1.*raw string"):
        load_test(RowsInMemory([row]), layout)


def test_so_is_an_option_or_a_prompt_for_the_judge():
    with pytest.raises(UserError, match=r"row 1.*start of \\frac"):
        load_questions(RowsInMemory([{"question": "q", "choices": ["1", "\frac{1}{2}"], "answer": "A"}]), "test")
    with pytest.raises(UserError, match=r"row 1.*start of \\theta"):
        read_pairs(RowsInMemory([{"prompt": "\theta?"}]))


@pytest.mark.parametrize("read", [load_test, read_pairs])
def test_broken_latex_in_alpacas_input_is_refused(read):
    with pytest.raises(UserError, match=r'row 1: "input".*start of \\frac'):
        read(RowsInMemory([{"instruction": "Simplify.", "input": "\frac{2}{4}", "output": "0.5"}]))
