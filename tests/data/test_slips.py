"""Files that are valid, and yet say something other than what their author meant."""

import json

import pytest

from rlvr.data import Layout, Rows, load_test
from rlvr.data.running_text import read_text
from rlvr.errors import UserError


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


CUT = {
    "alone": "question,answer,notes\nb,1,000\n",
    "beside short rows": "question,answer,notes\na,5\nb,1,250\n",
    "beside notes": "question,answer,notes\na,5,easy\nb,12,500\nc,1,250\n",
    "beside empty notes": "question,answer,notes\na,5,\nb,1,250\n",
    "with its trailing comma": "question,answer,level\na,5,1\nb,1,250,\n",
    "under a padded header": "question,answer,,\na,5,,\nb,1,250,\n",
    "still short": "question,answer,level,notes\na,5,1,x\nb,1,250\n",
    "in a column of numbers": "question,answer,level\na,5,2\nb,1,000\nc,6,3\n",
    "in an optional column of numbers": "question,answer,level\na,5,2\nb,1,250\nc,6\n",
    "a price": "question,answer,notes\na,5,x\nb,$1,250.50\n",
    "with a unit": "question,answer,notes\na,5,x\nb,1,250 km\n",
    "a million": "question,answer,source,notes\na,5,x,y\nb,2,500,000\n",
    "a decimal comma": "question,answer,notes\na,5,x\nc,6\nb,2,5\n",
    "in the question": "question,answer,notes\na,5,x\nWhat is 5 + 1,250,1255\n",
    "in prose": "question,answer,notes\na,5\nc,6\nAnn has 3, and buys 4. How many?,7\n",
}


@pytest.mark.parametrize("name", CUT)
def test_a_cell_cut_at_a_comma_is_refused(write, name):
    with pytest.raises(UserError, match=r"row \d: .* may be one cell"):
        pairs(write("a.csv", CUT[name]))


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


STRAY = '"Hi has how many letters?\t2\nSum?\t3\nIn cm, 5"\t12.7\n'


@pytest.mark.parametrize(
    "rows", [STRAY, "a\t1\n" * 300 + STRAY, STRAY.replace("Sum", "\nSum"), 'a\t"1\nb\t2"\n', 'a\t1\t"\nb\t2\t"\n']
)
def test_a_stray_quote_that_joins_rows_of_a_tsv_is_refused(write, rows):
    header = "question\tanswer" + "\tnotes" * (rows.partition("\n")[0].count("\t") - 1)
    with pytest.raises(UserError, match=r"row \d+ has a quote that joins \d lines"):
        pairs(write("a.tsv", f"{header}\n{rows}"))


def test_in_a_csv_it_draws_a_warning(write, capsys):
    pairs(write("a.csv", 'question,answer\n"a,1\nb,2\nc 5",3\n'))
    assert "row 2 has a quote that joins 3 lines" in capsys.readouterr().err


def test_a_quoted_cell_may_hold_tabs_and_lines(write):
    question = "What does it give?\ndef f():\n\treturn 1"
    assert pairs(write("a.tsv", f'question\tanswer\n"{question}"\t1\n')) == [(question, "1")]


LATEX = [
    *(r"\frac{1}{2}", r"\binom{5}{2}", r"2 \times 3", r"\text{east}", r"\theta", r"\rho", r"\nabla f", r"\beta"),
    *(r"\left(1\right)", r"\sqrt{2}", r"\underline{3}", r"\(x\)", r"5\%", r"\{1\}", r"$x\ne0$", r"$\nu$"),
    *(r"$n \to 1$", r"\frac{\tan x}{\nu}", r"x \notin A", r"\begin{cases}1\end{cases}"),
]


@pytest.mark.parametrize("latex", LATEX)
def test_latex_with_one_backslash_reads_as_with_two(write, latex, capsys):
    assert pairs(write("a.jsonl", f'{{"question": "Is it\\n{latex}?", "answer": "{latex}"}}')) == [
        (f"Is it\n{latex}?", latex)
    ]
    assert capsys.readouterr().err.count("line 1 has LaTeX with one backslash") == 1


def test_it_is_repaired_across_read_blocks_and_beside_correct_latex(write, monkeypatch):
    monkeypatch.setattr("rlvr.data.json_records._BLOCK", 7)
    row = r'{"question": "\\frac{\"a\"}{\pi} \u00e9", "answer": 1.10}'
    assert pairs(write("a.json", f"[{row}, {row}]")) == [(r'\frac{"a"}{\pi} é', "1.10")] * 2


@pytest.mark.parametrize(
    "text",
    [
        *LATEX,
        *("d) 4\ne) 5", "It is $5 \ne) $6", "Let\ni = 0\nu = 1", "x = 1\neq = Eq(x, 1)", "if a:\n\top = 2", "a\tb"),
        *("$$\nu + v = 2\n$$", "x + y = 3\nu + v = 2", "One.\r\nTwo.\nothing", "\\pi \ne 1"),
        *("there\nexists a number\nless than 5", "$a$ is\nparallel to $b$", "lo = 0\nmid = 1"),
    ],
)
def test_correct_json_is_left_alone(write, text, capsys):
    assert pairs(write("a.jsonl", [{"question": f"So {text}.", "answer": 1}])) == [(f"So {text}.", "1")]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("latex", [r"x \neq 0", r"\tan x", r"\nu", r"\pi.\nu = 3", r"\begin{matrix}1\\2\end{matrix}"])
def test_a_backslash_with_two_readings_is_refused(write, latex):
    with pytest.raises(UserError, match=r"line 2: .* LaTeX or as an escape.*twice"):
        pairs(write("a.jsonl", f'{{"question": "a", "answer": 1}}\n{{"question": "b", "answer": "{latex}"}}'))


def test_running_text_keeps_its_form_feeds(write):
    assert list(read_text(str(write("a.jsonl", json.dumps({"text": "end\fnext\n"}))))) == ["end\fnext\n"]


@pytest.mark.parametrize("gold", ["\frac{1}{2}", "2\times3", "\text{east}", "\boxed{1}"])
def test_a_gold_that_python_has_unescaped_is_refused(gold):
    with pytest.raises(UserError, match=r"row 1.*raw string"):
        load_test(Rows([{"question": "q", "answer": gold}]))
