import pytest

from pyro_dropout import DropoutRegressor, Stream


@pytest.mark.parametrize("period", [4, 5, 10])
def test_a_code_in_one_wave_of_a_streamed_panel_is_found(period, rng):
    X = rng.normal(50, 10, (2500, 3))
    y = X[:, 0] + rng.normal(size=2500)
    X[::period, 0] = 99999
    with pytest.warns(UserWarning, match="99999"):
        model = DropoutRegressor(guide="for").fit(Stream(X), y)
    assert model.coef_[0] == pytest.approx(1, abs=0.05)
