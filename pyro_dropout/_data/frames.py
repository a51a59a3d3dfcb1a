"""Other libraries' tables, and pandas' extension types, as plain frames or arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse


def plain_table(table: Any) -> Any:
    """Return a frame or an array with the table's names and gaps, or else the table as it is."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return _plain_pandas(table)
    if isinstance(table, np.ma.MaskedArray):
        return np.ma.filled(table.astype(float), np.nan)
    if hasattr(table, "detach"):  # a tensor, known without importing torch
        return table.detach().cpu().numpy()
    if type(table).__module__.startswith("polars."):
        return _from_polars(table)
    if hasattr(table, "to_pandas") and hasattr(table, "columns"):
        return _plain_pandas(table.to_pandas())
    # SciPy's sparse arrays of keys are mappings too.
    if isinstance(table, Mapping) and not issparse(table):
        return _plain_pandas(pd.DataFrame(table))
    return table


def _plain_pandas(table: Any) -> Any:
    if isinstance(table, pd.Series):
        return _plain_column(table) if _is_wrapped(table.dtype) else table
    if not any(map(_is_wrapped, set(table.dtypes))):
        return table
    columns = (_plain_column(column.reset_index(drop=True)) for _, column in table.items())
    plain = pd.DataFrame(dict(enumerate(columns)))
    return plain.set_axis(table.columns, axis=1).set_axis(table.index)


def _is_wrapped(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype | pd.SparseDtype)


def _plain_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype):
        return column.array.__arrow_array__().to_pandas().set_axis(column.index).rename(column.name)
    return column


def plain_labels(labels: pd.Index) -> pd.Index:
    """Return an index in the type of its values, however they are boxed or coded."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.RangeIndex):
        return labels
    values = _plain_column(pd.Series(labels.array))
    if not isinstance(values.dtype, np.dtype):
        values = values.astype(object).where(values.notna(), np.nan)
    return pd.Index(values.infer_objects(), name=labels.name)


def _from_polars(table: Any) -> Any:
    """Polars' own ``to_pandas`` needs pyarrow."""
    if hasattr(table, "collect"):
        table = table.collect()
    if hasattr(table, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in table.get_columns()})
    dtype, kind = table.dtype, table.dtype.base_type().__name__
    values = (table.cast(float) if kind.endswith("Int128") else table).to_numpy()
    if kind == "Enum":
        values = pd.Categorical(values, dtype.categories.to_list(), ordered=True)
    elif kind == "Categorical":
        values = pd.Categorical(values)
    elif kind == "Datetime" and dtype.time_zone:
        values = pd.DatetimeIndex(values, tz="UTC").tz_convert(dtype.time_zone)
    return pd.Series(values if values.ndim == 1 else list(values), name=table.name or None)
