import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyro_dropout import DropoutClassifier, DropoutRegressor, load


@parametrize_with_checks([DropoutClassifier(), DropoutRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)  # Each check makes its own assertions.


def test_a_pipeline_in_a_grid_search(data):
    X, y = data[0][:, :3], data[0][:, 0] * data[0][:, 1] > 0
    pipeline = make_pipeline(PolynomialFeatures(), DropoutClassifier(guide="for"))
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}, cv=2).fit(X, y)
    assert search.best_params_ == {"polynomialfeatures__degree": 2} and search.best_score_ > 0.9


@pytest.mark.parametrize("options", [{}, {"importance_getter": "keep_prob_", "threshold": 0.5}])
def test_as_a_feature_selector(data, options):
    X = pd.DataFrame(data[0], columns=list("abcdefghij"))
    selector = SelectFromModel(DropoutRegressor(), **options).fit(X, data[1])
    assert selector.get_feature_names_out().tolist() == ["a"]


def test_a_failed_fit_leaves_the_last_one_whole(data):
    X, y = data
    model = DropoutRegressor(guide="for").fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(np.full((200, 3), np.inf), y)
    assert (model.predict(X) == before).all()


def test_a_subclass_with_its_own_arguments_fits_and_saves(tmp_path):
    class Quick(DropoutClassifier):
        def __init__(self, folder=None):
            super().__init__(guide="for", checkpoint=folder)
            self.folder = folder

        def get_params(self, deep=True):
            return {"guide": self.guide}

    X = np.random.default_rng(0).normal(size=(50, 2))
    model = Quick(tmp_path / "run").fit(X, X[:, 0] > 0)
    model.save(tmp_path / "model.pdo")
    assert load(tmp_path / "model.pdo").predict_proba(X) == pytest.approx(model.predict_proba(X))
