import gzip

import pytest

from rlvr.data.readers import text
from rlvr.notices import UserError


def read(path, encoding=None):
    with text.open_text(path, encoding) as file:
        return file.read()


def table(question):
    return f"question,answer\n{question},1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("question", ["plain", "Да", "é", "a\xa0b", "中文", "😀"])
def test_unicode_is_read_in_silence(write, capsys, question, encoding):
    assert read(write("a.csv", table(question), encoding)) == table(question)
    assert not capsys.readouterr().err


LEGACY = [("café", "cp1252"), ("Łódź", "cp1250"), ("Сколько будет?", "koi8-r"), ("小明有15个苹果", "gbk")]


@pytest.mark.parametrize(("question", "encoding"), LEGACY)
def test_a_code_page_is_refused_with_both_fixes(write, question, encoding):
    with pytest.raises(UserError, match=r"Save it as UTF-8.*--encoding"):
        read(write("a.csv", table(question), encoding))


@pytest.mark.parametrize(("question", "encoding"), [*LEGACY, ("日本語", "iso2022_jp")])
def test_a_code_page_is_read_once_it_is_named(write, question, encoding):
    assert read(write("a.csv", table(question), encoding), encoding) == table(question)


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_named_code_page_does_not_garble_a_unicode_file(write, saved):
    assert read(write("a.csv", table("Łódź"), saved), "cp1250") == table("Łódź")


def test_one_stray_byte_in_utf_8_is_refused_with_its_place(write):
    with pytest.raises(UserError, match=r"not utf-8, at .*caf\\xe9"):
        read(write("a.txt", "Zürich\n".encode() * 10_000 + b"caf\xe9 au lait"))


def test_an_unfinished_gzip_file_is_refused(tmp_path):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress(b"plain\n" * 100)[:-10])
    with pytest.raises(UserError, match="cannot be read: Compressed file ended"):
        read(path)
