"""What pandas notes in a Parquet file about its frame, beyond Arrow's own types.

``to_pandas`` does not apply these notes to categories of numbers, and fails on them where the
columns are labelled by categories or periods, as after a pivot.
"""

from typing import Any

import pandas as pd


def know_pandas_types() -> None:
    """Until pandas has set up its engine, Arrow reads periods as integers, intervals as records."""
    pd.DataFrame().to_parquet(engine="pyarrow")


def category_columns(schema: Any) -> list[str]:
    """Arrow restores a category only if its levels are text, but pandas notes the rest."""
    import pyarrow as pa

    noted = (schema.pandas_metadata or {}).get("columns", [])
    names = {column.get("field_name") for column in noted if column["pandas_type"] == "categorical"}
    return [f.name for f in schema if f.name in names or pa.types.is_dictionary(f.type)]


def index_columns(schema: Any) -> list[str]:
    """The columns that pandas or Dask made of a frame's index."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = ("__index_level_", "__null_dask_index__")
    return [name for name in schema.names if name in noted or name.startswith(unnamed)]


def named_ranges(schema: Any) -> dict[str, range]:
    """An index of evenly spaced numbers, such as years, is noted and not stored."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in noted
        if isinstance(index, dict) and index["name"] is not None
    }
