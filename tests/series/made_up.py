"""Series with known dynamics."""

import numpy as np
import pandas as pd


def noise(length, size, seed=0):
    return np.random.default_rng(seed).normal(size=(length, size))


def simulate(coefs, shocks):
    """Run y_t = sum_k coefs[k] @ y_{t-1-k} + shock_t, on the last two axes of `shocks`."""
    values = np.array(shocks, dtype=float)
    for t in range(len(coefs), values.shape[-2]):
        for k, matrix in enumerate(coefs):
            values[..., t, :] += values[..., t - 1 - k, :] @ np.transpose(matrix)
    return values


#: Orders follow themselves, sales follow orders two periods later, and rain stands apart.
SHOP = np.zeros((2, 3, 3))
SHOP[0, 0, 0], SHOP[1, 1, 0] = 0.6, 0.7


def shop(length=160, seed=0):
    index = pd.period_range("2000-01", periods=length, freq="M", name="month")
    values = 50 + simulate(SHOP, noise(length, 3, seed))
    return pd.DataFrame(values, index, ["orders", "sales", "rain"])


def promoted(length=120, seed=0):
    """The shop, and two inputs of which "offer" lifts sales by 3."""
    series = shop(length, seed)
    exog = pd.DataFrame(noise(length, 2, seed + 1) + 5, series.index, ["offer", "heat"])
    return series.assign(sales=series["sales"] + 3 * exog["offer"]), exog


#: What each month adds to the log of the seasonal series, from January on.
MONTHLY = np.array([-2, -3, 0, 0, 0, 2, 4, 4, 1, -1, -4, -1]) / 20


def travellers(length=144, seed=0):
    """Two growing series with one season and no link, from March on."""
    index = pd.period_range("2000-03", periods=length, freq="M", name="month")
    logs = 5 + (0.01 + 0.02 * noise(length, 2, seed)).cumsum(0) + MONTHLY[index.month - 1, None]
    return pd.DataFrame(np.exp(logs), index, ["air", "rail"])
