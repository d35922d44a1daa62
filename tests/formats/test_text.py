"""Bytes become the text that was saved, whatever the compression and the encoding."""

import bz2
import gzip
import io
import lzma

import pytest

import pgm
from pgm.formats.text import opened

WORDS = ["Größe", "café", "sí", "niño", "€", "µg", "°C", "œuf", "“x”", "É", "+AGE-", "~{x~}"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def text_of(source, encoding=None):
    with opened(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
        return "".join(file.text(encoding))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("form", ["{},b\r\n1,2\r\n", "x;y\n1;{}", "variable a {{ {}, no }}\n"])
def test_a_short_file_keeps_its_letters(form, encoding):
    for text in map(form.format, WORDS):
        assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [(1 << 20) - 1, 3 << 20])
def test_one_accent_late_in_a_large_file(before, encoding):
    text = ("1,2\n" * before)[:before] + "é\n3,4\n"
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_content_decides_the_compression(tmp_path, pack, name):
    (tmp_path / name).write_bytes(pack("é,b\n".encode()))
    assert text_of(tmp_path / name) == "é,b\n"
    with (tmp_path / name).open("rb") as stream:
        assert text_of(stream) == "é,b\n"
        assert not stream.closed


@pytest.mark.parametrize(
    ("word", "declared", "used"),
    [
        ("жара", "windows-1251", "cp1251"),
        ("łąka", "ISO-8859-2", "iso-8859-2"),
        ("日本", "Shift_JIS", "shift_jis"),
        ("sí", "ISO-8859-1", "utf-8"),
        ("sí", "UTF-8", "cp1252"),
    ],
)
def test_an_xml_header_counts_unless_the_file_was_saved_otherwise(word, declared, used):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<a>{word}</a>\n'
    assert text_of(text.encode(used)) == text


def test_a_bad_byte_in_utf_8_is_refused_by_its_line():
    with pytest.raises(pgm.FormatError, match="line 3: this is not utf-8"):
        text_of("a\né\n".encode() + "é\nb\n".encode("cp1252"))


def test_a_given_encoding_holds():
    assert text_of("ж\n".encode("cp1251"), "cp1251") == "ж\n"
    with pytest.raises(pgm.FormatError, match="line 2: this is not utf-8"):
        text_of("a\né\n".encode("cp1252"), "utf-8")
    with pytest.raises(pgm.DataError, match="no text encoding 'hex'"):
        text_of(b"a", "hex")
