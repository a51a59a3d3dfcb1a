import collections
import datetime
import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from pyro_dropout._core.archive import VERSION, read, write


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    elif isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert_same(list(a.flat), list(b.flat))
    else:
        assert repr(a) == repr(b)


def rewrite(path, **members):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | members
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.pdo"
    write(path, "Thing", {"w": np.arange(20.0)})
    return path


leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.dates(),
    hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=3)),
)
keys = st.text() | st.sampled_from(["type", "value"])
trees = st.recursive(
    leaves, lambda t: st.lists(t) | st.lists(t).map(tuple) | st.dictionaries(keys, t), max_leaves=8
)


@given(state=st.dictionaries(keys, trees, max_size=4))
def test_any_tree_comes_back(tmp_path_factory, state):
    path = tmp_path_factory.mktemp("archive") / "model.pdo"
    write(path, "Thing", state)
    assert_same(read(path), ("Thing", state))


def test_labels_come_back_with_their_types(tmp_path):
    labels = [
        *("01", 1, True, 2.5, float("nan"), -float("inf"), None, ("a", 1), ("b", 2)),
        *(np.str_("é"), np.float64(1), np.int8(3), np.bool_(True), np.datetime64("2024-02")),
        pd.Timestamp("2024-01-02 03:04:05.000000006"),
        pd.Timestamp("2024-07-01", tz="Europe/Paris"),
        pd.Timestamp("2024-07-01", tz="UTC"),
        datetime.datetime(2024, 1, 2, 3),
    ]
    state = {
        "mixed": np.fromiter(labels, dtype=object),
        "pairs": np.fromiter([("a", 1), ("b", 2)], dtype=object),
        "grid": np.array([["a", 1], [None, 2.0]], dtype=object),
        "empty": np.empty((0, 2), dtype=object),
    }
    write(tmp_path / "m", "Thing", state)
    assert_same(read(tmp_path / "m")[1], state)


@pytest.mark.parametrize(
    "value",
    [len, {1: 2}, {"a"}, np.array([object()]), np.ma.array([1]), collections.OrderedDict()],
)
def test_anything_else_is_refused_before_writing(saved, value):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match=r"Cannot save state\['guide'\]\[0\]"):
        write(saved, "Thing", {"guide": [value]})
    assert saved.read_bytes() == before


def test_a_cut_or_altered_file_never_loads_wrong_values(saved):
    whole = saved.read_bytes()
    for end in range(50, len(whole), 7):
        saved.write_bytes(whole[:end])
        with pytest.raises(ValueError, match="truncated or damaged"):
            read(saved)
    for at in range(len(whole)):
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = read(saved)
        except ValueError as error:
            assert str(error).startswith(str(saved))
        else:
            assert_same(loaded, ("Thing", {"w": np.arange(20.0)}))


def test_foreign_files(saved):
    rewrite(saved, **{"manifest.json": '{"name": "a browser extension"}'})
    npz = io.BytesIO()
    np.savez(npz, w=[1])
    for data in (saved.read_bytes(), npz.getvalue(), b"", b"a,b\n1,2\n", pickle.dumps({})):
        saved.write_bytes(data)
        with pytest.raises(ValueError, match="not a pyro-dropout model"):
            read(saved)


def test_a_newer_version_asks_for_an_upgrade(saved):
    rewrite(
        saved,
        **{"manifest.json": json.dumps({"format": "pyro-dropout", "version": VERSION + 1})},
    )
    with pytest.raises(ValueError, match=rf"version {VERSION + 1}.*upgrade"):
        read(saved)


def test_a_pickled_member_is_refused(saved):
    member = io.BytesIO()
    np.save(member, np.array([{"a": 1}]), allow_pickle=True)
    rewrite(saved, **{"arrays/0.npy": member.getvalue()})
    with pytest.raises(ValueError, match="damaged") as caught:
        read(saved)
    assert "allow_pickle" in str(caught.value.__cause__)
