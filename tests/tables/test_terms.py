"""The built-in kinds of term against pandas."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyro_dropout._data.scaling import dense
from pyro_dropout._encoding import columns


@given(st.lists(st.sampled_from(["number", "gaps", "category"]), min_size=1, max_size=5))
def test_terms_are_pandas_dummies_in_order_and_then_the_flags(kinds):
    rng = np.random.default_rng(0)
    made = {
        "number": lambda: rng.normal(size=30),
        "gaps": lambda: np.where(np.arange(30) % 7, rng.normal(size=30), np.nan),
        "category": lambda: rng.permutation(list("a" * 20 + "bc" * 5)),
    }
    X = pd.DataFrame({f"c{j}": made[kind]() for j, kind in enumerate(kinds)})
    own = [
        pd.get_dummies(X[[name]], prefix_sep=" = ", drop_first=True)
        if kind == "category"
        else X[[name]].fillna(X[name].median())
        for name, kind in zip(X, kinds, strict=True)
    ]
    flags = X.isna().loc[:, X.isna().any()].add_suffix(" is missing")
    expected = pd.concat([*own, flags], axis=1)
    learned, values = columns.Columns.learn(X, np.ones(30))
    assert learned.term_names() == list(expected)
    assert_allclose(dense(learned.expand(values)), expected.to_numpy(float))
