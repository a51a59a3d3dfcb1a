"""The built-in kinds of term against pandas, and a new kind from the table to the findings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyro_dropout import DropoutRegressor, Stream, load
from pyro_dropout._data.scaling import dense
from pyro_dropout._tables import columns, terms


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
    assert_allclose(dense(values), expected.to_numpy(float))


class Products(terms.Block):
    has_mask = has_slab = True

    def names(self, inputs):
        return [f"{inputs[a]} * {inputs[b]}" for a, b in self.parents]

    def values(self, filled, cells):
        return filled[:, self.parents[:, 0]] * filled[:, self.parents[:, 1]]


@pytest.mark.parametrize("form", [np.asarray, Stream])
@pytest.mark.parametrize("prior_keep", [None, 0.3])
def test_a_block_with_two_parents_has_a_mask_and_a_slab_of_its_own(
    form, prior_keep, monkeypatch, tmp_path
):
    pairs = [Products(np.array([[0, 1]])), Products(np.array([[2, 3], [3, 4]]))]
    monkeypatch.setattr(columns, "blocks_of", lambda *given: terms.blocks_of(*given) + pairs)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6))
    y = 3 * X[:, 0] * X[:, 1] + 0.4 * X[:, 5] + rng.normal(size=400)
    model = DropoutRegressor(guide="for", prior_keep=prior_keep).fit(form(X), y)
    model.save(tmp_path / "model.pdo")
    for fitted in (model, load(tmp_path / "model.pdo")):
        assert fitted.select() == [0, 1, 5]
        assert [0, 1] in fitted.credible_sets()["members"].tolist()
        assert fitted.term_names_[-3:] == ["x0 * x1", "x2 * x3", "x3 * x4"]
        assert_allclose(fitted.coef_[[0, 1, -3]], [0, 0, 3], atol=0.15)
        assert fitted.score(X, y) > 0.85
    masks = model.guide_.keep_prob()["z"]
    assert len(masks) == 8 and masks[:2].max() < 0.5 < masks[6]
    widths = model.model_.linear.slab.variance(0)[:, 0].sqrt()
    assert widths[-3] > 4 * widths[0]
