"""Fits do not disturb each other, and survive copying and saving."""

import copy
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_array_equal

from pyro_dropout import DropoutClassifier, DropoutRegressor, load
from pyro_dropout._core import archive
from pyro_dropout.guides import UORGuide


def test_a_second_fit_changes_neither_the_first_nor_a_users_parameter(data):
    X, y = data
    with pyro.get_param_store().scope():
        pyro.param("weight", torch.tensor(3.0))
        first = DropoutRegressor().fit(X[:, :5], y)
        before = first.predict(X[:, :5])
        DropoutRegressor().fit(X[:, :8], -y)
        assert_array_equal(first.predict(X[:, :5]), before)
        assert pyro.param("weight").item() == 3


def generator_states():
    legacy = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().tolist(), legacy[1].tolist(), legacy[2], random.getstate()


def test_threads_agree_and_leave_the_generators_alone(data):
    def run(_):
        model = DropoutClassifier(random_state=5).fit(data[0], data[1] > 0)
        return np.r_[model.keep_prob_, model.predict_proba(data[0])[:, 1]]

    before = generator_states()
    alone = run(0)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(run, range(3)):
            assert_array_equal(result, alone)
    assert generator_states() == before


def test_copies_predict_the_same_in_a_new_process(data, tmp_path):
    X, y = data
    model = DropoutRegressor().fit(X, y)
    assert_array_equal(copy.deepcopy(model).predict_interval(X), model.predict_interval(X))
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    joblib.dump(model, tmp_path / "joblib")
    model.save(tmp_path / "pdo")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import sys, pickle, joblib, numpy as np, pyro_dropout; at = sys.argv[1] + '/'\n"
        "models = pickle.load(open(at + 'pickle', 'rb')), joblib.load(at + 'joblib')\n"
        "models += (pyro_dropout.load(at + 'pdo'),)\n"
        "np.save(at + 'out.npy', [m.predict_interval(np.load(at + 'X.npy')) for m in models])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), [model.predict_interval(X)] * 3)


@pytest.mark.filterwarnings("ignore:No single input")
def test_a_saved_model_comes_back_whole(data, rng, tmp_path):
    X = pd.DataFrame(data[0][:, :3], columns=["a", 7, ("c", 1)]).assign(
        twin=data[0][:, 0], kind=pd.cut(data[0][:, 3], 3), flag=rng.choice([True, False, None], 200)
    )
    y = np.array(["low", "mid", "high"])[np.digitize(data[1], [-1, 1])]
    prior = pd.Series(0.2, index=X.columns)
    model = DropoutClassifier(always_keep=[7], prior_keep=prior).fit(X, y)
    model.save(tmp_path / "model.pdo")
    loaded = load(tmp_path / "model.pdo")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_frame_equal(loaded.credible_sets(), model.credible_sets())
    assert loaded.select() == model.select() and loaded.prior_keep == prior.to_dict()
    assert_array_equal(loaded.fit(X, y).keep_prob_, model.keep_prob_)


def test_a_guide_function_is_saved_as_its_result(data, tmp_path):
    model = DropoutRegressor(guide=lambda model: UORGuide(model)).fit(*data)
    with pytest.warns(UserWarning, match="function cannot be saved"):
        model.save(tmp_path / "model.pdo")
    assert_array_equal(load(tmp_path / "model.pdo").predict(data[0]), model.predict(data[0]))


@pytest.mark.parametrize(
    ("kind", "message"), [("DropoutRegressor", "not hold a whole"), ("os.system", "does not know")]
)
def test_a_well_formed_file_with_the_wrong_content_is_refused(tmp_path, kind, message):
    archive.write(tmp_path / "model.pdo", kind, {"parameters": {}})
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "model.pdo")
