"""The table estimators with hidden layers, on small problems whose truth is known."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.exceptions import ConvergenceWarning

from pyro_dropout import DropoutClassifier, DropoutRegressor, Stream, load
from pyro_dropout._variational.adam import Adam

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

DATA = Path(__file__).parents[1] / "data"
ONE_START = {"hidden_layer_sizes": (12,), "max_steps": 500, "guide": "for"}


def regressor(**options):
    return DropoutRegressor(**{**ONE_START, "noise": "constant", **options})


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def funnel(n_rows, seed):
    """A V in x0 and a slope in x1, with noise that grows along x1; four columns do nothing."""
    x = np.random.default_rng(seed).uniform(-2, 2, size=(n_rows, 6))
    noise = 0.2 * np.exp(0.7 * x[:, 1])
    y = 2 * abs(x[:, 0]) + x[:, 1] + noise * normal(n_rows, seed=seed + 1)
    return 90 + 5 * x, 1000 + 30 * y, 30 * noise


def run(plain, x):
    with torch.no_grad():
        return plain(torch.tensor(np.asarray(x)).to(plain[0].weight)).numpy()


@pytest.fixture(scope="module")
def fitted():
    return DropoutRegressor(hidden_layer_sizes=(16,), max_steps=800).fit(*funnel(500, 0)[:2])


def test_the_default_keeps_the_true_inputs_and_few_units(fitted):
    assert (fitted.keep_prob_ > 0.5).tolist() == [True, True, False, False, False, False]
    (units,) = fitted.unit_keep_prob_
    assert units.shape == (16,) and 2 <= (units > 0.5).sum() < 16
    assert fitted.summary()["keep_prob"].tolist() == fitted.keep_prob_.tolist()
    assert fitted.converged_


def test_intervals_cover_and_follow_the_noise(fitted):
    x, y, noise = funnel(500, 10)
    lower, upper = fitted.predict_interval(x, level=0.9)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.06)  # 4 errors.
    width, loud = upper - lower, noise > np.median(noise)
    assert width[loud].mean() > 1.5 * width[~loud].mean()
    best = np.mean(-np.log(noise) - 0.5 * np.log(2 * np.pi * np.e))
    assert fitted.log_density(x, y).mean() == pytest.approx(best, abs=0.2)


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("far", [0, 180])
def test_intervals_widen_away_from_the_data(fitted, column, far):
    x = np.full((2, 6), 90.0)
    x[1, column] = far
    lower, upper = fitted.predict_interval(x)
    assert upper[1] - lower[1] > 2 * (upper[0] - lower[0])


def test_absurd_inputs_give_finite_predictions(fitted):
    x = funnel(3, 2)[0] * 1e6
    assert np.isfinite([fitted.predict(x), *fitted.predict_interval(x)]).all()


def test_select_and_credible_sets_refuse_and_say_why(fitted):
    for method in (fitted.select, fitted.credible_sets):
        with pytest.raises(ValueError, match="local optima"):
            method()


def test_the_export_is_the_mean_mask_in_the_users_units(fitted):
    x, y, _ = funnel(500, 0)
    standardised = torch.tensor((x - x.mean(0)) / x.std(0))
    mean_mask = fitted._fit_record.members[0].posterior.predict(standardised, method="mean_mask")
    expected = y.mean() + y.std() * mean_mask.numpy()[:, None]
    whole, small = (fitted.to_sequential(threshold=value) for value in (0, 0.2))
    np.testing.assert_allclose(run(whole, x), expected, atol=1e-4 * y.std())
    np.testing.assert_allclose(run(small, x), expected, atol=1e-2 * y.std())
    assert small[0].out_features < whole[0].out_features == 16
    assert {type(part) for part in small} == {torch.nn.Linear, torch.nn.ReLU}


def test_copies_predict_and_export_the_same(fitted, tmp_path):
    x, y, _ = funnel(5, 3)
    fitted.save(tmp_path / "net.pdo")
    for copy in (load(tmp_path / "net.pdo"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.log_density(x, y), fitted.log_density(x, y))
        np.testing.assert_array_equal(copy.unit_keep_prob_, fitted.unit_keep_prob_)
        np.testing.assert_array_equal(run(copy.to_sequential(), x), run(fitted.to_sequential(), x))


def test_a_network_saved_in_format_1_still_predicts_the_same():
    model = load(DATA / "network-format-1.pdo")
    known = pd.read_csv(DATA / "network-format-1.csv")
    x = known[["a", "b", "c"]]
    np.testing.assert_allclose(run(model.to_sequential(), x)[:, 0], known["mean_mask"], rtol=1e-5)
    # Torch does not promise the same draws for ever, so these allow for Monte Carlo error.
    lower, upper = model.predict_interval(x)
    found = np.column_stack([model.predict(x), lower, upper])
    width = (known["upper"] - known["lower"]).to_numpy()[:, None]
    assert (abs(found - known[["mean", "lower", "upper"]].to_numpy()) < 0.03 * width).all()


def test_units_change_nothing_and_a_far_centre_needs_double_precision():
    x = normal(150, 3)
    y = abs(x[:, 0]) + 0.2 * normal(150, seed=1)
    moved = x * [1e4, 1, 1] + [1e11, 0, 0]
    state = torch.get_rng_state()
    first, second = regressor().fit(x, y), regressor().fit(moved, 1e-6 * y)
    np.testing.assert_allclose(first.keep_prob_, second.keep_prob_, atol=0.01)
    np.testing.assert_allclose(first.predict(x), 1e6 * second.predict(moved), atol=0.05)
    with pytest.warns(UserWarning, match="float64"):
        second.to_sequential()
    plain = second.to_sequential(dtype=torch.float64)
    np.testing.assert_allclose(1e6 * run(plain, moved), run(first.to_sequential(), x), atol=0.05)
    assert torch.equal(state, torch.get_rng_state())


def test_pruning_leaves_one_network_with_fewer_units():
    x = normal(300, 2)
    y = np.sin(2 * x[:, 0]) + x[:, 1] ** 2 + 0.1 * normal(300, seed=1)
    free, pruned = (regressor(hidden_layer_sizes=40, prune=p).fit(x, y) for p in (False, True))
    plain = pruned.to_sequential()
    assert plain[0].out_features < free.to_sequential()[0].out_features
    assert pruned.score(x, y) > 0.9
    assert np.mean((run(plain, x)[:, 0] - pruned.predict(x)) ** 2) < 1e-3 * y.var()


@pytest.mark.parametrize("options", [{"hidden_layer_sizes": (12, 8)}, {"per_weight": True}])
def test_a_classifier_learns_an_interaction_in_an_untidy_table(options):
    x = normal(400, 4)
    side = np.where(x[:, 1] > 0, "left", "right")
    table = pd.DataFrame({"a": x[:, 0], "side": side, "noise": x[:, 2], "dose": x[:, 3], "one": 1})
    labels = np.where(x[:, 0] * x[:, 1] > 0, "agree", "differ")
    table.loc[:9, "noise"] = np.nan
    settings = {**ONE_START, "guide": "ensemble", "always_keep": ["dose"], **options}
    model = DropoutClassifier(**settings, prior_keep=[0.6, 0.5, 0.4, 0.5, 0.5]).fit(table, labels)
    assert model.score(table, labels) > 0.93
    assert (model.keep_prob_ > 0.5).tolist() == [True, True, False, True, False]
    assert model.to_sequential()[0].in_features == len(model.term_names_)


def test_three_classes_in_rings_from_sparse_rows():
    x = normal(300, 2)
    labels = np.digitize(np.hypot(*x.T), [0.9, 1.5])
    model = DropoutClassifier(**ONE_START, activation="tanh").fit(scipy.sparse.csr_array(x), labels)
    np.testing.assert_allclose(model.predict_proba(x).sum(1), 1, rtol=1e-5)
    assert np.mean(run(model.to_sequential(), x).argmax(1) == labels) > 0.85


def test_several_targets_each_in_its_own_units():
    x = normal(300, 3)
    truth = np.column_stack([abs(x[:, 0]), 1e3 * x[:, 1]])
    model = regressor(noise="input").fit(x, truth + [0.1, 100] * normal(300, 2, seed=1))
    for predicted in (model.predict(x), run(model.to_sequential(), x)):
        assert ((predicted - truth).std(0) < [0.1, 100]).all()


@pytest.mark.parametrize(("likelihood", "level"), [("poisson", 0), ("negative_binomial", 15)])
def test_counts_with_an_exposure(likelihood, level):
    x, offset = normal(300, 2), normal(300, seed=1)
    rate = np.exp(level + abs(x[:, 0]) + offset)
    counts = np.random.default_rng(2).poisson(rate)
    model = regressor(likelihood=likelihood).fit(x, counts, offset=offset)
    assert np.log(model.predict(x, offset=offset) / rate).std() < 0.2
    assert abs(run(model.to_sequential(), x)[:, 0] + offset - np.log(rate)).mean() < 0.2


def test_rows_count_by_their_weights():
    x = normal(300, 2)
    x, y = np.vstack([x, x]), np.repeat([0, 4], 300) + np.tile(abs(x[:, 0]), 2)
    model = regressor(batch_size=100).fit(x, y, sample_weight=np.repeat([3, 1], 300))
    assert (model.predict(x) - abs(x[:, 0])).mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("options", [{"guide": "uor"}, {"guide": "fixed", "occam": False}])
def test_tied_and_fixed_rates(options):
    x = normal(200, 2)
    model = regressor(**options).fit(x, abs(x[:, 0]) + 0.2 * normal(200, seed=1))
    assert model.keep_prob_[0] == model.keep_prob_[1]
    assert model.score(x, abs(x[:, 0])) > 0.5
    assert model.to_sequential()[0].out_features == 12


@pytest.mark.parametrize("spread", [1, 0], ids=["noise", "constant"])
def test_without_signal_the_collapse_is_reported(spread):
    x, y = normal(200, 10), 5 + spread * normal(200, seed=1)
    with pytest.warns(ConvergenceWarning, match="collapsed.*linear model"):
        model = regressor(noise="auto").fit(x, y)
    np.testing.assert_allclose(model.predict(x), y.mean(), atol=0.01)
    assert not model.keep_prob_.any() and not model.unit_keep_prob_[0].any()
    lower, upper = model.predict_interval(x[:1], level=0.6827)
    assert (upper - lower) / 2 == pytest.approx(y.std(), abs=0.02)


def test_heavy_tails_are_not_taken_for_signal():
    y = np.random.default_rng(1).standard_t(2, size=200)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        model = regressor(likelihood="student_t", max_steps=400).fit(normal(200, 3), y)
    assert not model.keep_prob_.any()


def test_a_faint_but_certain_effect_is_not_taken_for_a_collapse():
    x = normal(200, 2)
    counts = np.random.default_rng(1).poisson(np.exp(8 + 0.1 * abs(x[:, 0])))
    model = regressor(likelihood="poisson", max_steps=400).fit(x, counts)
    assert model.keep_prob_[0] > 0.5 and model.score(x, counts) > 0.8


def test_a_network_with_no_gain_is_reported_but_kept_if_its_predictions_vary(monkeypatch):
    # Real tables reach this state only in a narrow band of sizes, at about 30 rows.
    monkeypatch.setattr("pyro_dropout._regression.network_start.Starts._baseline", lambda _: 1e4)
    x = normal(100, 2)
    with pytest.warns(ConvergenceWarning, match="no better than a constant"):
        model = regressor(max_steps=300).fit(x, abs(x[:, 0]) + 0.2 * normal(100, seed=1))
    assert model.score(x, abs(x[:, 0])) > 0.8


def test_an_interrupted_fit_on_a_stream_resumes_where_it_was(tmp_path, monkeypatch):
    x = normal(60, 2)
    step, taken = Adam.__call__, []

    def interrupt(self, *args):
        taken.append(self.taken)
        if len(taken) == 20:
            raise KeyboardInterrupt
        step(self, *args)

    with pytest.warns(ConvergenceWarning, match="too few"):
        whole = regressor(max_steps=30).fit(Stream(x), abs(x[:, 0]))
        model = regressor(max_steps=30, checkpoint=tmp_path)
        monkeypatch.setattr(Adam, "__call__", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(Stream(x), abs(x[:, 0]))
        model.fit(Stream(x), abs(x[:, 0]))
    assert taken[20] > 0
    np.testing.assert_allclose(model.predict(x), whole.predict(x), atol=1e-5)


def test_too_few_steps_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_steps=3 is too few"):
        model = regressor(max_steps=3, method="score").fit(normal(20, 2), normal(20))
    assert not model.converged_


def test_divergence_from_every_start_says_what_to_change(monkeypatch):
    monkeypatch.setattr("pyro_dropout._regression.network_start.STEP_SIZE", 1e6)
    with pytest.raises(FloatingPointError, match=r"diverged from every start.*try"):
        regressor(guide="ensemble").fit(normal(20, 2), normal(20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prune": True, "guide": "uor"}, "keep probability for each unit"),
        ({"fit_intercept": False}, "fit_intercept"),
        ({"hidden_layer_sizes": (4, -1)}, "hidden_layer_sizes"),
        ({"noise": "input", "likelihood": "student_t"}, "likelihood='normal'"),
    ],
)
def test_a_bad_combination_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(normal(20, 2), normal(20))


def test_what_a_linear_model_lacks_and_bad_export_arguments(fitted):
    linear = DropoutRegressor(guide="for").fit(normal(20, 2), normal(20))
    assert not hasattr(linear, "unit_keep_prob_")
    with pytest.raises(ValueError, match="for networks"):
        linear.to_sequential()
    for options in ({"threshold": 2}, {"dtype": torch.int64}):
        with pytest.raises(ValueError, match=next(iter(options))):
            fitted.to_sequential(**options)
