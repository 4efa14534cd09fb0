import zipfile
from datetime import datetime, time

import pytest
from openpyxl import Workbook

from rlvr.data import Layout, load_splits, load_test
from rlvr.data.columns import Template
from rlvr.data.overlap.corpus import read_corpus
from rlvr.data.readers import text
from rlvr.notices import UserError

HEADER = ["question", "answer"]


@pytest.fixture
def book(tmp_path):
    """Saves sheets of rows. A cell may be a pair of a value and its number format."""

    def book(name="a.xlsx", **sheets):
        workbook = Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "hidden" else "visible"
            for number, row in enumerate(rows, 1):
                for column, given in enumerate(row, 1):
                    value, style = given if isinstance(given, tuple) else (given, "General")
                    sheet.cell(number, column, value).number_format = style
        workbook.save(tmp_path / name)
        return tmp_path / name

    return book


def rewritten(path, *changes):
    """As another program would have saved it."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new in changes:
        [name] = [name for name in members if old in members[name]]
        members[name] = members[name].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def answers(path, **layout):
    return [problem.answer for problem in load_test(str(path), Layout(**layout)).test]


def test_a_sheet_reads_as_its_csv_does(book, write):
    rows = [["Quiz"], [], [None, *HEADER, "level"], [None, "Zoë,\nhow many?", 7, 1], [], [None, "Bond?", "007", 2]]
    found = load_test(str(book(Quiz=rows))).test
    assert found == load_test(str(write("a.csv", 'question,answer\n"Zoë,\nhow many?",7\nBond?,007\n'))).test
    assert found[1].row["level"] == 2
    assert found[1].origin.where.endswith("a.xlsx, sheet Quiz, row 6")


def test_cells_read_as_they_were_typed(book):
    cells = {
        "0.3": 0.1 + 0.2,
        "0": 0,
        "0.0000001": 1e-7,
        "1.125": 1.125,
        "1250": (1250, "#,##0"),
        "2.345": (2.345, '"$"0.00'),
        "7%": (0.07, "0%"),
        "100%": (1, "0%"),
        "12.5%": (0.125, "0.00%"),
        "1/3": (1 / 3, "# ?/?"),
        "007": (7, "000"),
        "true": True,
        "2:15": (time(2, 15), "h:mm"),
        "2024-03-04": (datetime(2024, 3, 4), r"yyyy\-mm\-dd"),
    }
    assert answers(book(Quiz=[HEADER, *(["q", cell] for cell in cells.values())])) == list(cells)


def test_a_superscript_stays_an_exponent(book):
    """Excel keeps text in a table of shared strings, which `openpyxl` does not write."""
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    path = rewritten(
        book(Quiz=[HEADER, ["q", 0]]),
        (b't="n"', b't="s"'),
        (b"</Types>", b'<Override PartName="/xl/strings.xml" ContentType="%s"/></Types>' % kind),
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(
            "xl/strings.xml",
            '<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><r><t>10</t></r>'
            '<r><rPr><vertAlign val="superscript"/></rPr><t>2</t></r></si></sst>',
        )
    assert answers(path) == ["10^{2}"]


def test_a_superscript_in_an_inline_string_is_refused(book):
    from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock

    power = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "2"))
    with pytest.raises(UserError, match="superscript or subscript in an inline string"):
        answers(book(Quiz=[HEADER, ["q", power]]))


def test_a_number_is_never_read_with_a_decimal_comma(book):
    assert answers(book(Quiz=[HEADER, ["a", 1.125], ["b", "2,5"]])) == ["1.125", "2.5"]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ((datetime(2025, 3, 4), "d-mmm"), "date or time 2025-03-04.*3/4.*as Text"),
        ((datetime(1932, 1, 1), "mmm-yy"), "date or time"),
        ((datetime(2025, 3, 4), "mm/dd/yy"), "date or time"),
        ("=1+1", "formula with no saved value"),
        (12345678901234567890, "15 digits"),
        ("#DIV/0!", "spreadsheet error"),
        (None, "empty"),
    ],
)
def test_a_cell_that_lost_what_was_typed_is_refused_where_it_is_used(book, cell, words):
    path = book(Quiz=[[*HEADER, "other"], ["a", 1, cell]])
    assert answers(path) == ["1"]
    with pytest.raises(UserError, match=f"row 2.*{words}"):
        answers(path, answer_column="other")
    with pytest.raises(UserError, match=f"row 2.*{words}"):
        answers(path, template=Template("{other}"))


def test_a_formula_gives_its_saved_value(book):
    assert answers(rewritten(book(Quiz=[HEADER, ["a", "=1+1"]]), (b"<v />", b"<v>2</v>"))) == ["2"]


def test_a_saved_zero_counts_only_if_it_was_calculated(book):
    path = rewritten(book(Quiz=[HEADER, ["a", "=1-1"]]), (b"<v />", b"<v>0</v>"))
    with pytest.raises(UserError, match="no saved value"):
        answers(path)
    assert answers(rewritten(path, (b'fullCalcOnLoad="1"', b""))) == ["0"]


def test_rows_beyond_the_declared_size_are_read(book):
    path = book(Quiz=[HEADER, ["a", 1], ["b", 2]])
    assert answers(rewritten(path, (b'ref="A1:B3"', b'ref="A1:B2"'))) == ["1", "2"]


def test_the_one_sheet_with_a_table_is_read(book, capsys):
    assert answers(book(About=[["By Ann", "2025"]], Quiz=[HEADER, ["a", 1]], hidden=[HEADER], Empty=[])) == ["1"]
    assert "not reading the sheet About, the sheet hidden." in capsys.readouterr().err


def test_one_of_several_has_to_be_named(book):
    path = book(Easy=[HEADER, ["a", 1]], Hard=[HEADER, ["b", 2]])
    assert answers(f"{path}:Hard") == ["2"]
    with pytest.raises(UserError, match=r"several sheets.*a\.xlsx:Easy"):
        answers(path)
    with pytest.raises(UserError, match=r'no sheet "Middle".*Easy, Hard'):
        answers(f"{path}:Middle")


def test_sheets_may_be_splits(book):
    splits = load_splits(str(book(Test=[HEADER, ["a", 1]], Train=[HEADER, ["b", 2]])))
    assert [each.question for each in (*splits.train, *splits.test)] == ["b", "a"]


def test_in_a_folder_a_workbook_gives_way_to_its_export(book, write):
    book("test.xlsx", Quiz=[HEADER, ["a", 1]])
    folder = write("train.csv", "question,answer\nb,2\n").parent
    assert answers(folder) == ["1"]
    write("test.csv", "question,answer\na,3\n")
    assert answers(folder) == ["3"]


def test_a_corpus_has_every_cell_of_every_sheet(book):
    assert [each.text for each in read_corpus(book(One=[["a", "b"]], hidden=[["c"]]))] == ["a", "b", "c"]


def test_the_size_limit_counts_the_unpacked_workbook(book, monkeypatch):
    path = book(Quiz=[HEADER, ["a", 1]])
    monkeypatch.setattr(text, "FILE_BYTES", path.stat().st_size)
    with pytest.raises(UserError, match="more than the limit"):
        answers(path)
