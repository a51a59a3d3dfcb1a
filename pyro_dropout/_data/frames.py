"""Other libraries' tables, as pandas' or NumPy's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse


def plain_table(table: Any) -> Any:
    """Return a frame or an array with the table's names and gaps, or else the table as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(float), np.nan)
    if hasattr(table, "detach"):  # a tensor, known without importing torch
        return table.detach().cpu().numpy()
    if hasattr(table, "to_pandas") and hasattr(table, "columns"):
        return table.to_pandas()
    # SciPy's sparse arrays of keys are mappings too.
    return pd.DataFrame(table) if isinstance(table, Mapping) and not issparse(table) else table
