"""Which cells of a series are codes or slips, such as 99999, and no part of its history."""

import numpy as np
import pandas as pd

from pyro_dropout._data.extremes import usual_range

#: So many times beyond the usual range, a spike is no sale or holiday.
_ABSURD = 25.0


def find_codes(values: np.ndarray) -> np.ndarray:
    """Mark the cells of ``(time, columns)`` that cannot be real.

    Series do have real shocks. So an extreme cell must also repeat another one to the last digit,
    or be absurdly far out and gone by the next period.
    """
    extreme, absurd = np.zeros((2, *values.shape), bool)
    for j, column in enumerate(values.T):
        if usual := usual_range(column, np.ones(len(column))):
            extreme[:, j] = usual.excludes(column)
            absurd[:, j] = usual._replace(reach=_ABSURD * usual.reach).excludes(column)
    around = np.pad(extreme, ((1, 1), (0, 0)))
    codes = absurd & ~around[:-2] & ~around[2:]
    codes[extreme] |= pd.Index(values[extreme]).duplicated(keep=False)
    return codes
