"""One small table, saved in many ways, must always read the same."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyro_dropout._cli.files import options, source
from pyro_dropout._cli.files.examples import for_fit
from pyro_dropout._cli.files.layout import read_table
from pyro_dropout._cli.files.options import ReadOptions

HEADER = ["Größe", "income", "town", "y"]
ROWS = [[i / 8 - 1, 1000.5 + 731 * i, ["Köln", "St, Malo"][i % 2], i % 3 + 0.25] for i in range(14)]


def written(separator=",", number=str, **dialect):
    out = io.StringIO()
    rows = [[number(c) if isinstance(c, float) else c for c in row] for row in ROWS]
    csv.writer(out, delimiter=separator, lineterminator="\n", **dialect).writerows([HEADER, *rows])
    return out.getvalue()


def zipped(text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("table.csv", text)
    return out.getvalue()


def old_tar(data):
    """With no magic word, only the header's checksum tells a tar file."""
    header = data[:148] + b" " * 8 + data[156:257] + bytes(255)
    return header[:148] + b"%06o\0 " % sum(header) + header[156:] + data[512:]


def tarred(files, mode="w:gz", **options):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode, **options) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def workbook(cover=False, **where):
    out = io.BytesIO()
    with pd.ExcelWriter(out, engine="openpyxl") as book:
        if cover:
            pd.DataFrame({"Read me": ["About"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame(ROWS, columns=HEADER).to_excel(book, sheet_name="Data", index=False, **where)
    return out.getvalue()


CLEAN = written()
TOP, BODY = CLEAN.split("\n", 1)
GERMAN = str.maketrans(".,", ",.")
FORMS = {
    "clean": CLEAN,
    "tabs": written("\t"),
    "pipes": written("|"),
    "spaces": written(" "),
    "semicolons": written(";"),
    "decimal commas": written(";", lambda x: str(x).replace(".", ",")),
    "quoted decimal commas": written(",", lambda x: str(x).replace(".", ",")),
    "thousands commas": written(",", lambda x: f"{x:,}"),
    "thousands points": written(";", lambda x: f"{x:,}".translate(GERMAN)),
    "thousands spaces": written(";", lambda x: f"{x:_}".translate({95: 0x202F, 46: 44})),
    "accounting": written(",", lambda x: f"$({-x:,})" if x < 0 else f"${x:,}"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponents": written(",", lambda x: f"{x:E}"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "padded": written(";", quoting=csv.QUOTE_ALL).replace(";", " ; "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": written("\t").encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 3),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2 -1": bz2.compress(CLEAN.encode(), 1),
    "tar": tarred({"t.csv": CLEAN.encode()}, "w", format=tarfile.GNU_FORMAT),
    "tar.gz": tarred({"t.csv": CLEAN.encode()}),
    "tar from before ustar": old_tar(tarred({"t.csv": CLEAN.encode()}, "w")),
    "tar.gz from macOS": tarred({"a/._t.csv": b"\0\5\26\7", "a/t.csv": CLEAN.encode()}),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey;;;\n;;;\n" + written(";"),
    "export details": "Exported,2024-01-05\nRows,14\n# by the survey tool\n" + CLEAN,
    "group names": "Person,,Place,\n" + CLEAN,
    "repeated group names": "Person,Person,Place,Place\n" + CLEAN,
    "sep line": "sep=;\n" + written(";"),
    "units": f"{TOP}\nm,EUR,,kg\n{BODY}",
    "one unit": f"{TOP}\n,,,kg\n{BODY}",
    "one unit for an input": f"{TOP}\nm,,,\n{BODY}",
    "units of pure numbers": f"{TOP}\n1,EUR,-,kg\n{BODY}",
    "blank rows": f"\n{TOP}\n\n ,,,\n{BODY}\n  \n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the body": TOP + "\n" + BODY.replace("\n", ",\n"),
    "totals": CLEAN + "Total,80528,,16.5\n",
    "totals in any language": CLEAN + "Yhteensä,80528,,16.5\n",
    "footnote": CLEAN + "\nSource: the 2024 survey\n",
    "repeated header": CLEAN.replace("\n0.0,", f"\n{TOP}\n0.0,"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "pandas index": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
    "R row names": TOP + "".join(f'\n"{i}",{r}' for i, r in enumerate(BODY.splitlines(), 1)),
    "parquet": pd.DataFrame(ROWS, columns=HEADER).to_parquet(),
    "excel": workbook(),
    "excel in a zip": zipped(workbook()),
    "excel in a tar.gz": tarred({"t.xlsx": workbook()}),
    "excel with a cover and margins": workbook(cover=True, startrow=2, startcol=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(table, form):
    examples = for_fit(table(FORMS[form]), "y")
    frame = examples.X.assign(y=examples.y)
    assert list(frame.columns) == HEADER
    assert frame.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("form", "notice"),
    [
        ("windows-1252", "Windows-1252"),
        ("title", "line 3 as the header"),
        ("units", "line 2: it holds units"),
        ("totals", "line 16, a summary row"),
        ("decimal commas", "decimal comma"),
        ("excel with a cover and margins", "sheet 'Data', not 'Notes'"),
    ],
)
def test_what_was_inferred_is_said(table, form, notice):
    read = table(FORMS[form])
    for_fit(read, "y")
    assert notice in " ".join(read.notices.texts())


@pytest.mark.parametrize("n_rows", [1, 2, 30])
@pytest.mark.parametrize("units", [",,kg", "m,,", "(m),,", "m,text,kg"])
def test_a_row_of_units_is_skipped_however_few_rows_follow(table, units, n_rows):
    read = table(f"x,town,y\n{units}\n" + "".join(f"{i}.5,Rome,{i}\n" for i in range(n_rows)))
    assert read.skipped.tolist() == [2] and len(read) == n_rows


@pytest.mark.parametrize("units", [",EUR", "yyyy-mm-dd,EUR"])
def test_the_unit_of_a_single_series_is_skipped(table, units):
    read = table(f"day,y\n{units}\n" + "".join(f"2024-01-{i},{i}\n" for i in range(10, 30)))
    assert read.numbers("y").tolist() == list(range(10, 30))


def test_a_word_beside_a_one_is_no_unit(table):
    read = table("x,y\nlow,1\n" + "".join(f"{i}.5,{i % 2}\n" for i in range(20)))
    with pytest.raises(ValueError, match="line 2: 'low'"):
        read.numbers("x")


def test_a_word_beside_a_date_is_no_unit(table):
    read = table(
        "day,y\n2024-01-01,closed\n" + "".join(f"2024-01-{i},{i}\n" for i in range(10, 30))
    )
    with pytest.raises(ValueError, match="line 2: 'closed'"):
        read.numbers("y")


def test_a_clean_file_needs_no_notice(table):
    read = table(CLEAN)
    for_fit(read, "y")
    assert read.notices.texts() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (bz2.compress(b""), "is empty"),
        (TOP, "header and no rows"),
        (BODY, "line 1: these look like values"),
        (CLEAN + "1,2,St, Malo,3\n", "line 16: 5 cells under a header of 4. Put quotes"),
        (CLEAN + "1,20", "line 16: 2 cells under a header of 4"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3: a quote is never closed"),
        ("a,b\n1,2,5\n3,4,5\n6,7,5\n", "line . ?:"),
        (FORMS["gzip"][:-20], "truncated"),
        (FORMS["tar"][:600], "truncated"),
        (tarred({"a.csv": b"a\n1\n", "b.csv": b"b\n2\n"}), "an archive of 2 files"),
        (FORMS["excel"][:-200], "truncated"),
        (FORMS["parquet"][:-20], "truncated"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"\.xls"),
        (b"\x28\xb5\x2f\xfd\x81\x8d", "Zstandard"),
        (b"7z\xbc\xaf\x27\x1c\x81", "7-Zip"),
        (bytes(range(1, 128)) * 3, "not a text file"),
        ('[{"a": 1}]', "JSON"),
        ("a,b\n1,\u3000\n".encode("shift_jis"), "line 2.*--encoding"),
    ],
    ids=lambda value: str(value)[-25:] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_its_cause(table, content, message):
    with pytest.raises(ValueError, match=message):
        table(content)


def test_options_settle_what_cannot_be_inferred(table):
    assert table("я\nщи\n".encode("cp1251"), encoding="cp1251").cells("я") == ["щи"]
    assert list(table("a:b\n1:2\n", separator=":").columns) == ["a", "b"]
    assert list(table("x,y\n7,3\n1,2\n", header=2).columns) == ["7", "3"]
    assert list(table(workbook(cover=True), sheet="notes").columns) == ["Read me"]
    with pytest.raises(ValueError, match="sheets are 'Data'"):
        table(workbook(), sheet="Date")


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        ("0,1,2\n5,3,1\n4,4,2\n", ["0", "1", "2"], 2),
        ("kind,400,402,404,406,408\na,1,3,2,5,4\nb,2,1,3,1,2\n", None, 2),
        ("a,b\n\nred,big\nblue,small\nred,small\nblue,big\n", ["a", "b"], 4),
        ("a,,c\n1,7,3\n4,7,6\n", ["a", "column 2", "c"], 2),
        ("a,a,c\n1,2,3\n4,5,6\n", ["a", "a (2)", "c"], 2),
        ("# a,b\n1,2\n4,5\n", ["a", "b"], 2),
        ("Source,Eurostat\nUnit,EUR\n\ndate,gdp\n2020,1\n2021,2\n2022,2\n", ["date", "gdp"], 3),
        ("rating,x\ngood,1\naverage,2\n", None, 2),
        ("id,a,b\nr1,NA,NA\nr2,1,2\nr3,3,4\nr4,,\n", None, 4),
        ("sales\n1,5\n2,25\n3\n", ["sales"], 3),
        ('say\tx\n"so\t1\nit goes"\t2\n"a" b\t3\n', ["say", "x"], 3),
        ("food\n" + "a" * 251 + "mustard\n", ["food"], 1),  # where a tar file has "ustar"
        ("town\nSan Jose\nNew York\n", ["town"], 2),
        ("a,b,c\n1,2\n1,3\n1,2,3\n4,5\n", None, 4),
    ],
)
def test_no_row_or_name_is_lost(table, content, columns, rows):
    read = table(content)
    assert list(read.columns) == (columns or content.split("\n")[0].split(","))
    assert len(read) == rows


@given(
    cells=st.lists(st.text('ab é,;"\t\n|', max_size=6), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t"),
)
def test_any_quoted_text_survives(tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("text") / "t.csv"
    pd.DataFrame({"x": 0.5, "text": cells, "z": 2}).to_csv(path, sep=separator, index=False)
    assert read_table(path).cells("text") == [cell.strip() for cell in cells]


@pytest.mark.parametrize("form", ["clean", "gzip", "parquet", "excel"])
def test_too_many_cells_are_refused(table, monkeypatch, form):
    monkeypatch.setattr(options, "MAX_CELLS", 40)
    with pytest.raises(ValueError, match="limit of 40 cells"):
        table(FORMS[form])


def test_text_is_refused_before_it_is_parsed(table, monkeypatch):
    monkeypatch.setattr(options, "MAX_CELLS", 40)
    with pytest.raises(ValueError, match="limit of 40 cells"):
        table(CLEAN.replace("Köln", "too,many", 1))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zipped])
def test_too_many_bytes_are_refused(table, monkeypatch, pack):
    monkeypatch.setattr(options, "MAX_BYTES", 10**6)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        table(pack(b"a,b\n" * 300_000))


@pytest.mark.parametrize("form", ["parquet", "excel"])
def test_a_missing_extra_is_named(table, monkeypatch, form):
    monkeypatch.setattr(source, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=rf"pyro-dropout\[{form}\]"):
        table(FORMS[form])


def test_typed_numbers_ignore_the_decimal_mark_of_text(tmp_path):
    frame = pd.DataFrame({"typed": [1.234, 2.345, 3.456], "text": ["1,5", "2,5", "1.000,5"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    read = read_table(tmp_path / "t.xlsx", ReadOptions())
    np.testing.assert_array_equal(read.numbers("typed"), frame["typed"])
    np.testing.assert_array_equal(read.numbers("text"), [1.5, 2.5, 1000.5])


def test_parquet_keeps_its_numbered_categories_and_its_durations(table):
    seconds = [1.5, np.nan, 90, 7]
    frame = pd.DataFrame({"shop": pd.Categorical([3, 1, 2, 1]), "y": [0.5, 2, 1, 4]})
    frame["wait"] = pd.to_timedelta(seconds, unit="s")
    X = for_fit(table(frame.to_parquet()), "y").X
    assert X["shop"].tolist() == ["3", "1", "2", "1"]
    np.testing.assert_array_equal(X["wait"], seconds)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("cell", ["2", "22", "2\0", "22\0"])
@pytest.mark.parametrize("more", [0, 300])
def test_a_tiny_file_or_a_stray_zero_is_not_taken_for_utf_16(encoding, end, cell, more, tmp_path):
    (tmp_path / "t.csv").write_bytes(
        end.join(["a,é", f"1,{cell}", *["3,4"] * more, ""]).encode(encoding)
    )
    table = read_table(tmp_path / "t.csv")
    assert (list(table.columns), table.numbers("é")[0]) == (["a", "é"], int(cell.strip("\0")))
