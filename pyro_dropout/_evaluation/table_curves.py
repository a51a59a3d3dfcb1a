"""A fit's likely curves and pairs beside its data, for the report and the command."""

from typing import Any

import numpy as np
import pandas as pd

from pyro_dropout._data.cells import as_days
from pyro_dropout._evaluation.curve_words import describe_curve, describe_pair
from pyro_dropout._regression.curves import reading
from pyro_dropout._regression.fitted import TableFit

#: So many curves are described, and so many pairs.
_MOST = 12

#: The words leave out this share of the rows at either end.
_TAIL = 0.01


def likely_shapes(
    fit: TableFit, X: Any, level: float, residuals: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Return those likelier than not, the largest first. Of several outputs, each has its largest.

    Each has its `inputs` and their `names`, `prob`, `size` (and as `moves` in the model's units),
    `output` (None if there is one only), `table` from `effect_curve`, the inputs' `data` in these
    rows, and `words`. Given `residuals`, a curve also has the data's `heights`.
    """
    if fit.refusal or not (prob := reading.shape_prob(fit)):
        return []
    encoding, columns, target = fit.encoding, fit.encoding.columns, fit.encoding.target
    sizes = dict(zip(prob, fit.sizes, strict=True))
    likely = sorted((key for key in prob if prob[key] > 0.5), key=lambda key: -sizes[key].max())
    keys = [key for size in (1, 2) for key in [key for key in likely if len(key) == size][:_MOST]]
    if not keys:
        return []
    cells, added, found = encoding.cells(X, fit.owner), reading.parts(fit, X, keys), []
    for key in keys:
        k, table = int(sizes[key].argmax()), reading.effect_curve(fit, key, level)
        values = cells.values(np.arange(X.shape[0]), np.array(key)).T
        data = pd.DataFrame({j: columns.shown(j, own) for j, own in zip(key, values, strict=True)})
        table, own = table.iloc[k :: len(sizes[key])], added[key][:, k]
        if len(key) == 1:
            along = table["value"].to_numpy()
            days = as_days(table["value"]) if key[0] in columns.dates else along
            low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
            inner = (low <= days) & (days <= high)
            inner |= inner.sum() <= 2
            dates = data[key[0]].set_axis(values[0]) if key[0] in columns.dates else None
            words: Any = describe_curve(days[inner], table["effect"].to_numpy()[inner], dates)
        else:
            words = describe_pair(data, own)
        found.append(
            {
                "inputs": key,
                "names": [columns.texts[j] for j in key],
                "prob": prob[key],
                "size": float(own.std()),
                "moves": float(own.std() / np.resize(target.units.scale, k + 1)[k]),
                "output": str(target.outputs[k]) if len(sizes[key]) > 1 else None,
                "table": table,
                "data": data,
                "heights": None if residuals is None else own + residuals[:, k],
                "words": words,
            }
        )
    return sorted(found, key=lambda shape: -shape["size"])
