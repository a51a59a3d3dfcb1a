"""Clusters are known in new rows, however a file has changed their labels."""

import numpy as np
import pandas as pd
import pytest

from pyro_dropout import DropoutRegressor

rng = np.random.default_rng(0)
SITE, X = rng.integers(30, size=200), pd.DataFrame({"a": rng.normal(size=200)})
Y = X["a"] + 2 * rng.normal(size=30)[SITE] + 0.3 * rng.normal(size=200)


def labelled(spell):
    return X.assign(site=list(map(spell, SITE)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{:03}".format, int),
        (int, "{}.0".format),
        (float, str),
        ("K\u00f6ln {}".format, " KO\u0308LN  {}".format),
    ],
)
def test_respelt_labels_give_the_same_predictions(old, new):
    model = DropoutRegressor(random_effects=["site"]).fit(labelled(old), Y)
    assert (model.predict(labelled(new)) == model.predict(labelled(old))).all()


def test_labels_that_differ_only_in_spelling_stay_apart_where_training_had_both():
    rows = labelled(lambda site: f"{'aA'[site % 2]}{site // 2}")
    assert DropoutRegressor(random_effects=["site"]).fit(rows, Y).score(rows, Y) > 0.95


def test_many_new_clusters_are_warned_of_and_a_few_are_not(recwarn):
    model = DropoutRegressor(random_effects=["site"]).fit(labelled(int), Y)
    model.predict(labelled(lambda site: site or 99))
    assert not recwarn
    with pytest.warns(UserWarning, match=f"{(SITE < 12).sum()} of the 200 rows have a 'site'"):
        model.predict(labelled(lambda site: site + 100 * (site < 12)))
