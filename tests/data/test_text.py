import gzip

import pytest

from rlvr.data import text
from rlvr.errors import UserError


def read(path):
    with text.open_text(path) as file:
        return file.read()


def table(question):
    return f"question,answer\n{question},1\n"


@pytest.mark.parametrize("question", ["café", "5 €", "£5", "90°", "it’s", "3 × 4 ÷ 2", "Wie groß?", "¿Cuántos años?"])
def test_a_short_windows_1252_file_is_read(write, question):
    assert read(write("a.csv", table(question), "cp1252")) == table(question)


def test_reading_windows_1252_draws_a_warning(write, capsys):
    read(write("a.csv", table("café"), "cp1252"))
    assert "reading it as Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("question", ["plain", "Да", "é", "a\xa0b", "½ + ¼", "√2", "中文", "😀"])
def test_unicode_is_read_in_silence(write, capsys, question, encoding):
    assert read(write("a.csv", table(question), encoding)) == table(question)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_far_into_a_file_is_read(write, encoding):
    assert read(write("long.txt", "plain\n" * 400_000 + "café\n", encoding)).endswith("\ncafé\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("sample", range(200, 204))
def test_the_sample_may_end_inside_a_character(write, monkeypatch, sample, encoding):
    monkeypatch.setattr(text, "SAMPLE_BYTES", sample)
    content = "plain words " * 5 + "😀" * 100
    assert read(write("a.txt", content, encoding)) == content


def test_utf_8_past_the_sample_is_read(write, monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_BYTES", 100)
    assert read(write("a.txt", "plain\n" * 100 + "café")).endswith("\ncafé")


def test_windows_1252_past_the_sample_is_refused_with_its_place(write, monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_BYTES", 100)
    with pytest.raises(UserError, match=r"not utf-8, at .*caf\\xe9.*Save it as UTF-8"):
        read(write("a.txt", "plain\n" * 100 + "café au lait", "cp1252"))


@pytest.mark.parametrize(
    ("question", "encoding"),
    [
        ("Сколько будет?", "cp1251"),
        ("Сколько будет два плюс два?", "koi8-r"),
        ("Πόσο κάνει δύο και δύο;", "cp1253"),
        ("小明有15个苹果", "gbk"),
    ],
)
def test_other_code_pages_are_refused(write, question, encoding):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        read(write("a.csv", table(question), encoding))


def test_an_unfinished_gzip_file_is_refused(tmp_path):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"plain\n" * 100)[:-10])
    with pytest.raises(UserError, match="damaged or unfinished gzip"):
        read(path)
