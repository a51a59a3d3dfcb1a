import pytest


@pytest.fixture
def data(rng):
    """X is standard normal, 200 x 10, and y = 2 x0 + noise."""
    X = rng.normal(size=(200, 10))
    return X, 2 * X[:, 0] + rng.normal(size=200)
