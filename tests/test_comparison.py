"""`compare`, against scikit-learn's cross-validation and against sums done by hand."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import scipy.sparse
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from pyro_dropout import GLM, DropoutRegressor, compare
from pyro_dropout._evaluation.comparison import make_folds
from pyro_dropout.guides import FixedGuide, FORGuide

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 10))
Y = 2 * X[:, 0] + RNG.normal(size=200)


class Column(RegressorMixin, BaseEstimator):
    """Its log-density is a column of X, plus any offset, so that every sum is known."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y, offset=None):
        assert offset is None or len(offset) == len(y)
        return self

    def log_density(self, X, y, offset=0.0):
        return np.asarray(X)[:, self.column] + offset


def family(guide, likelihood="normal", **options):
    return lambda: (model := GLM(10, likelihood, **options), guide(model))


def test_elpd_and_paired_errors_equal_those_from_scikit_learns_predictions():
    labels, folds = np.where(Y > 0, "yes", "no"), KFold(4, shuffle=True, random_state=1)
    models = {"prior": DummyClassifier(), "logistic": LogisticRegression()}
    prior, logistic = (
        np.log(cross_val_predict(model, X, labels, cv=folds, method="predict_proba"))[
            np.arange(200), (Y > 0).astype(int)
        ]
        for model in models.values()
    )
    table = compare(models, X, labels, cv=folds)
    assert list(table.index) == ["logistic", "prior"]
    assert dict(table.loc["prior"]) == pytest.approx(
        {
            "elpd": prior.sum(),
            "se": prior.std(ddof=1) * 200**0.5,
            "elpd_per_row": prior.mean(),
            "elpd_diff": (prior - logistic).sum(),
            "dse": (prior - logistic).std(ddof=1) * 200**0.5,
        }
    )
    assert not hasattr(models["logistic"], "coef_")


def test_copies_of_a_row_in_one_group_add_no_precision():
    once = compare({"a": Column()}, X, Y).loc["a"]
    rows = np.repeat(np.arange(200), 4)
    copied = compare({"a": Column()}, X[rows], Y[rows], groups=rows.astype(str)).loc["a"]
    assert copied["se"] / copied["elpd"] == pytest.approx(once["se"] / once["elpd"])


@pytest.mark.parametrize(
    ("cv", "first"), [(RepeatedKFold(n_splits=2, random_state=0), 0), (TimeSeriesSplit(3), 50)]
)
def test_a_row_counts_once_if_it_is_ever_held_out(cv, first):
    elpd = compare({"a": Column()}, X, Y, cv=cv).loc["a", "elpd"]
    assert elpd == pytest.approx(X[first:, 0].sum())


def test_pipelines_and_offsets_follow_the_rows_of_a_shuffled_frame():
    frame = pd.DataFrame(X, index=RNG.permutation(200))
    doubled = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), Column(3))
    table = compare({"a": doubled}, frame, pd.Series(Y, frame.index), offset=-2 * X[:, 3])
    assert list(table.loc["a", ["elpd", "se"]]) == pytest.approx([0, 0])


@given(st.integers(2, 6), st.booleans(), st.booleans(), st.integers(0, 99))
def test_folds_hold_each_row_out_once_and_keep_groups_whole(cv, stratify, grouped, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.permutation(60) < 12, rng.permutation(60) // 5
    folds = make_folds(60, cv, labels if stratify else None, groups if grouped else None, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(60))
        if grouped:
            assert set(groups[train]).isdisjoint(groups[test])
        elif stratify:
            assert abs(labels[test].sum() - 12 / cv) < 1


@pytest.mark.parametrize("form", [torch.tensor, scipy.sparse.coo_matrix])
def test_guide_families_are_ranked_and_the_best_is_near_the_true_density(form):
    table = compare({"fixed": family(FixedGuide), "for": family(FORGuide)}, form(X), Y, cv=2)
    truth = dist.Normal(0.0, 1.0).log_prob(torch.tensor(Y - 2 * X[:, 0])).mean()
    assert table.loc["for", "elpd_per_row"] == pytest.approx(float(truth), abs=0.05)
    assert table.loc["fixed", "elpd_diff"] < -2 * table.loc["fixed", "dse"]


def test_a_hand_written_model_starts_each_fold_afresh_and_leaves_the_users_state():
    starts = []

    def model(x, y):
        if "slope" not in pyro.get_param_store():
            starts.append(len(x))
        slope = pyro.param("slope", torch.ones(2))
        z = pyro.sample("z", dist.Bernoulli(torch.full((2,), 0.5)).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal((z * slope * x).sum(-1), 1.0), obs=y)

    pyro.param("slope", torch.tensor(7.0))
    state = torch.get_rng_state()
    options = {"method": "score", "max_steps": 3, "tol": 0, "num_particles": 1}
    table = compare({"a": lambda: (model, FORGuide(model))}, X[:, :2], Y, cv=2, fit_options=options)
    assert np.isfinite(table.to_numpy()).all()
    assert len(starts) >= 2
    assert pyro.param("slope") == 7.0
    assert torch.equal(state, torch.get_rng_state())


def test_a_class_of_one_row_is_named_before_any_fitting(monkeypatch):
    labels = np.repeat(["common", "scarce", "unique"], [150, 49, 1])
    monkeypatch.delattr(LogisticRegression, "fit")
    with pytest.raises(ValueError, match=r"class 'unique' has too few rows \(1\)"):
        compare({"a": LogisticRegression()}, X, labels)
    with pytest.raises(ValueError, match="class 2 has too few"):
        compare({"a": family(FORGuide, "categorical", n_outputs=3)}, X, pd.factorize(labels)[0])


@pytest.mark.filterwarnings("error")
def test_a_class_of_two_rows_gives_a_finite_elpd():
    labels = np.repeat(["common", "scarce", "pair"], [150, 48, 2])
    assert compare({"a": DummyClassifier()}, X, labels).loc["a", "elpd_per_row"] > -0.7


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([Column()], {}, "must be a dict"),
        ({"a": LinearRegression()}, {}, "'a' has neither log_density"),
        ({"a": GLM(10)}, {}, "function returning"),
        ({"a": lambda: GLM(10)}, {}, "function returning"),
        ({"a": Column(), "b": DummyClassifier()}, {}, "Classifiers and regressors"),
        ({"a": Column()}, {"cv": 1}, "cv must be a whole number, 2 or more"),
        ({"a": Column()}, {"groups": np.arange(200) % 3}, "at least 5 groups; got 3"),
        ({"a": Column()}, {"groups": [1, 2]}, "inconsistent numbers"),
        ({"a": Column()}, {"groups": [None, *range(199)]}, "groups is missing in row 0"),
        ({"a": Column(99)}, {}, "While comparing 'a', on fold 1 of 5"),
    ],
)
def test_mistakes_are_named(models, options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        compare(models, X, Y, **options)


@pytest.mark.parametrize("asked", [False, True])
def test_an_offset_reaches_a_nested_pipelines_last_step_under_metadata_routing(asked):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(80, 2)), rng.normal(size=80)
    y = rng.poisson(np.exp(X[:, 0] + offset))
    model = DropoutRegressor(likelihood="poisson", guide="for")
    models = {"bare": model, "piped": make_pipeline(StandardScaler(), make_pipeline(model))}
    right = compare({"bare": model}, X, y, offset=offset, cv=2).elpd["bare"]
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=asked or None)
        found = compare(models, X, y, offset=offset, cv=2).elpd
    assert found.tolist() == pytest.approx([right, right], rel=1e-3)
