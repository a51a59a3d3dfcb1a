"""Text comes back as it was written, or is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout._cli.files.layout import read_table

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
WESTERN = ["é", "Ã", "—", "½", "ÅÄÖ", "°C", "µg/m³", "€5", "™", "***", "#DIV/0!", "1.5"]
OTHER = ["上海", "Москва", "ગુજરાત", "😀", "★★★", "Łódź"]


@given(data=st.data(), encoding=st.sampled_from([*UNICODE, "cp1252"]))
def test_tiny_and_messy_tables_keep_their_letters(tmp_path_factory, data, encoding):
    words = st.sampled_from(WESTERN if encoding == "cp1252" else WESTERN + OTHER)
    cells = data.draw(st.lists(words, min_size=1, max_size=4)) * data.draw(st.sampled_from([1, 99]))
    path = tmp_path_factory.mktemp("text") / "t.csv"
    path.write_bytes(("x,y\n" + "".join(f"{cell},1\n" for cell in cells)).encode(encoding))
    assert read_table(path).cells("x") == cells


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", WESTERN + OTHER)
def test_utf16_with_no_mark_is_read_or_asks_for_its_name(table, encoding, word):
    data = f"x,y\n{word},1\n".encode(encoding)
    assert table(data, encoding=encoding).cells("x") == [word]
    if max(word) <= "\xff":
        assert table(data).cells("x") == [word]
    else:
        with pytest.raises(ValueError, match="--encoding"):
            table(data)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_late_letter_settles_the_encoding(table, encoding):
    read = table(("x,y\n" + "plain,1\n" * 20_000 + "café,2\n").encode(encoding))
    assert read.cells("x")[-1] == "café"
    assert ("Windows-1252" in " ".join(read.notices.texts())) == (encoding == "cp1252")


def test_a_cell_that_names_an_encoding_has_no_say(table):
    assert table("x,y\ncharset=cp1252,1\né,2\n").cells("x")[-1] == "é"


@pytest.mark.parametrize("padding", range(1, 5))
def test_padding_with_zeros_is_not_utf16(table, padding):
    assert table("x,y\né,1\nb,2\n" + "\0" * padding).cells("x") == ["é", "b"]


@pytest.mark.parametrize("value", ["1", "12"])
def test_another_encoding_is_not_taken_for_utf16_at_any_length(table, value):
    with pytest.raises(ValueError, match=r"line 2.*--encoding"):
        table(f"a,b\n{value},\u3000\n".encode("shift_jis"))


def test_a_named_encoding_is_the_only_one_tried(table):
    assert table("x\né\n", encoding="cp1252").cells("x") == ["Ã©"]
    with pytest.raises(ValueError, match="line 2: the text is not utf-8"):
        table("x\né\n".encode("cp1252"), encoding="utf-8")
    with pytest.raises(ValueError, match="not a known text encoding"):
        table("x\n1\n", encoding="klingon")
