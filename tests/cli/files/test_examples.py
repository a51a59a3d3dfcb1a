import numpy as np
import pandas as pd
import pytest

from pyro_dropout._cli.files import options
from pyro_dropout._cli.files.examples import for_fit, for_predict, identifiers

N = 60


def frame(**columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=N), "Status": cycle("good", "bad")} | columns)


def cycle(*values):
    return [values[i % len(values)] for i in range(N)]


@pytest.mark.parametrize("numbers", [np.linspace(0, 1, N), cycle(0, 1)])
def test_a_stray_word_is_named_with_its_line_in_the_file(table, numbers):
    data = frame(age=np.array(numbers, dtype=object), note=cycle("two\nlines", "one"))
    data.loc[4, "age"] = "unknown"
    content = "Title\n\n" + data.to_csv(index=False)
    with pytest.raises(ValueError, match=r"line 10: 'unknown'.*'age'.*--missing 'unknown'"):
        for_fit(table(content), "Status")
    age = for_fit(table(content, missing=("unknown",)), "Status").X["age"]
    assert list(np.flatnonzero(age.isna())) == [4]


def test_a_measurement_that_is_mostly_a_word_is_still_named(table):
    with pytest.raises(ValueError, match="line 2: '<LOD'"):
        for_fit(table(frame(lead=["<LOD"] * 40 + list(np.arange(20) / 7))), "Status")


@pytest.mark.parametrize("levels", [("1", "2", "3", "4+"), ("01", "02", "10")])
def test_digits_become_categories_only_with_a_notice(table, levels):
    read = table(frame(code=cycle(*levels)))
    assert for_fit(read, "Status").X["code"].tolist() == cycle(*levels)
    assert "Read 'code' as categories" in read.notices.texts()[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", np.arange(N) * 7 + 1000),
        ("customer", np.arange(N) + 1),
        ("Unnamed: 0", np.arange(N)[::-1]),
        ("email", [f"user{i}@example.org" for i in range(N)]),
        ("ticket", [f"A/{i}" if i % 3 == 0 else i for i in range(N)]),
        ("comment", [f"It was {i % 50} out of ten" for i in range(N)]),
        ("blank", ""),
        ("source", "survey"),
    ],
)
def test_columns_that_cannot_be_inputs_are_left_out_with_a_notice(table, name, values):
    read = table(frame(**{name: values}))
    assert list(for_fit(read, "Status").X) == ["x"]
    assert read.notices.texts()[0].startswith(f"Left out {name!r}")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("paid", np.arange(N) * 7),
        ("year", np.arange(N) + 1950),
        ("ID", np.linspace(0, 1, N)),
        ("sales to date", cycle(45296, 45328)),
    ],
)
def test_measurements_that_resemble_ids_are_kept(table, name, values):
    np.testing.assert_array_equal(for_fit(table(frame(**{name: values})), "Status").X[name], values)


def test_options_overrule_the_inferred_kinds(table):
    read = table(frame(dose=np.arange(N), ward=cycle(3, 5, 8)))
    X = for_fit(read, "Status", number=["DOSE"], category=["ward"], ignore=["x"]).X
    assert X.to_dict("list") == {"dose": list(range(N)), "ward": cycle("3", "5", "8")}


def test_rows_with_no_target_are_counted_and_the_rest_stay_aligned(table):
    data = frame(Status=cycle("good", "", "bad", "n/a"), row=np.arange(N))
    read = table(data)
    examples = for_fit(read, "Status")
    assert examples.X.to_dict("list") == {"x": data["x"][::2].tolist()}
    assert examples.y.tolist() == data["Status"][::2].tolist()
    assert read.notices.texts()[0] == "Left out 30 rows with no 'Status', the first on line 3."


def test_the_target_is_found_in_any_case_or_the_nearest_is_offered(table):
    assert for_fit(table(frame()), "STATUS").y.name == "Status"
    assert for_fit(table(frame(net_pay=np.arange(N))), "Net Pay").y.name == "net_pay"
    with pytest.raises(ValueError, match=r"no column 'Statis'.*Did you mean 'Status'"):
        for_fit(table(frame()), "Statis")
    with pytest.raises(ValueError, match="'Status' or 'status'"):
        for_fit(table(frame(status=1)), "STATUS")


@pytest.mark.parametrize(
    ("name", "values", "task", "inferred", "labels"),
    [
        ("y", (-1, 1), None, "classification", (-1, 1)),
        ("y", (0.5, 1.5), None, "classification", ("0.5", "1.5")),
        ("y", ("01", "02", "03"), None, "classification", ("01", "02", "03")),
        ("y", (0, 1, 2), None, "regression", (0, 1, 2)),
        ("y", (0, 1, 2), "classification", "classification", (0, 1, 2)),
        ("species", (0, 1, 2), None, "classification", (0, 1, 2)),
        ("y", (0, 1), "regression", "regression", (0, 1)),
        ("y", ("None", "-", "mild"), None, "classification", ("None", "-", "mild")),
    ],
)
def test_the_task(table, name, values, task, inferred, labels):
    examples = for_fit(table(frame(**{name: cycle(*values)})), name, task=task)
    assert (examples.task, examples.y.tolist()) == (inferred, cycle(*labels))


def test_a_words_spellings_are_joined_but_genotypes_are_not(table):
    read = table(frame(Status=["BAD", "bad.", *cycle("good", "bad")[2:]], g=cycle("AA", "Aa")))
    examples = for_fit(read, "Status")
    assert set(examples.y) == {"good", "bad"}
    assert set(examples.X["g"]) == {"AA", "Aa"}
    assert "read 'BAD', 'bad.' as 'bad'" in read.notices.texts()[0]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_LEVELS", 9, "'shop' has 10 levels.*limit of 9"),
        ("MAX_CELLS", 500, "60 rows x 11 columns and category levels.*limit of 500.*'shop'"),
        ("MAX_CLASSES", 1, "limit of 1 classes"),
    ],
)
def test_limits_are_named(table, monkeypatch, limit, value, message):
    monkeypatch.setattr(options, limit, value)
    with pytest.raises(ValueError, match=message):
        for_fit(table(frame(shop=cycle(*"abcdefghij"))), "Status")


def test_new_rows_are_read_as_the_kinds_of_the_fit(table):
    levels = {"code": ["01", "1", "x"], "zip": ["02134"], "size": [1, 2], "member": [False, True]}
    read = table("MEMBER,extra,zip,code,size,flag,x\nTRUE,a,2134,01,2.0,true,\n,b,99,1,1,False,\n")
    X = for_predict(read, ["x", "flag", *levels], levels)
    assert X.pop("x").isna().all()
    assert X.to_dict("list") == {
        "flag": [1, 0],
        "code": ["01", "1"],
        "zip": ["02134", "99"],
        "size": [2, 1],
        "member": [True, None],
    }


def test_new_rows_never_match_by_position_or_turn_numbers_to_text(table):
    with pytest.raises(ValueError, match=r"lacks 2 columns.*'a', 'b'"):
        for_predict(table("c,d\n1,2\n"), ["a", "b"], {})
    with pytest.raises(ValueError, match="lacks 'A'"):
        for_predict(table("a,d\n1,2\n"), ["a", "A"], {})
    with pytest.raises(ValueError, match="line 2: 'high'"):
        for_predict(table("a,b\nhigh,2\n"), ["a", "b"], {})


def test_ids_are_copied_as_written(table):
    read = table("user_id,x,name\n00123456789012345678,1,a\n")
    assert identifiers(read, ["x"], []).to_dict("list") == {"user_id": ["00123456789012345678"]}
    assert list(identifiers(read, ["x"], ["name,x"])) == ["name", "x"]
