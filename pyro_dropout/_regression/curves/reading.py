"""What each input and pair adds to the predictor, in the user's units."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._data.design import Design, as_tensor
from pyro_dropout._data.workers import cut
from pyro_dropout._encoding.cells import Cells
from pyro_dropout._encoding.encoding import CLUSTER
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._regression.fitted import TableFit

#: A line is given at so many points, and each side of a pair at no more than so many.
_POINTS, _PAIR_POINTS = 101, 32

_CELLS_PER_PASS = 4_000_000

Key = tuple[int, ...]


def shape_prob(fit: TableFit) -> dict[Key, float]:
    """Return the probability of each curve and pair that has a mask, by its inputs."""
    sampled, first = fit.selection.sampled, fit.encoding.n_masks
    if not fit.encoding.columns.shapes:
        return {}
    prob = sampled.keep_prob if sampled else fit.lead.posterior.keep_prob()["z"].tolist()
    keys = (tuple(sorted(shape.inputs)) for shape in fit.encoding.columns.shapes)
    return dict(zip(keys, map(float, prob[first:]), strict=False))


def curve_prob(fit: TableFit) -> np.ndarray:
    prob = np.zeros(fit.encoding.columns.size)
    for inputs, own in shape_prob(fit).items():
        if len(inputs) == 1:
            prob[inputs] = own
    return prob


def interactions(fit: TableFit) -> pd.DataFrame:
    """Return the pairs by position: those likelier than not by size, and then by probability."""
    if fit.refusal:
        raise ValueError(fit.refusal)
    scale = fit.encoding.target.units.scale
    sizes = [] if fit.sizes is None else np.mean((fit.sizes * scale) ** 2, axis=1) ** 0.5
    found = zip(shape_prob(fit).items(), sizes, strict=True)
    rows = [(*inputs, prob, size) for (inputs, prob), size in found if len(inputs) == 2]
    rows.sort(key=lambda row: (row[2] <= 0.5, -row[3 if row[2] > 0.5 else 2]))
    table = pd.DataFrame(rows, columns=["first", "second", "probability", "size"])
    return table.astype({"first": int, "second": int, "probability": float, "size": float})


def _keys(fit: TableFit) -> tuple[list[Key], np.ndarray]:
    """Return all inputs and then the pairs, and each used term's place among them."""
    if not fit.mixture.is_linear:
        raise ValueError("A network is no sum of effects. Fit with effects='interactions' instead.")
    encoding, size = fit.encoding, fit.encoding.columns.size
    keys: list[Key] = [(j,) for j in range(size)]
    owner = encoding.columns.terms.input[encoding.used.index]
    for shape, span in zip(encoding.columns.shapes or (), encoding.spans, strict=True):
        if len(shape.inputs) == 2:
            owner[span] = len(keys)
            keys.append(tuple(sorted(shape.inputs)))
    return keys, owner


def parts(fit: TableFit, X: Any, keys: list[Key] | None = None) -> dict[Key, np.ndarray]:
    """Return what these inputs and pairs, or all, add to each row: ``(n_rows, k)`` for each."""
    (every, owner), encoding = _keys(fit), fit.encoding
    keys, numbers = every if keys is None else keys, encoding.cells(X, fit.owner)
    x = encoding.design(numbers)
    place = pd.Index(keys, tupleize_cols=False).get_indexer(pd.Index(every, tupleize_cols=False))
    terms = np.flatnonzero(place[owner] >= 0)
    weights = fit.weights()[0][terms] * encoding.target.units.scale
    cells = np.arange(len(terms)), place[owner[terms]]
    maps = [scipy.sparse.csr_array((own, cells), (len(terms), len(keys))) for own in weights.T]
    blocks = (_terms(x.rows(rows), terms) for rows in _runs(x))
    values = np.concatenate([np.stack([block @ own for own in maps], -1) for block in blocks])
    found = dict(zip(keys, values.swapaxes(0, 1), strict=True))
    if fit.random is not None and keys is every:
        rows = zip(encoding.shared, fit.random.spans, encoding.memberships(X, numbers), strict=True)
        for shared, span, (z, _) in rows:
            key: Any = (
                (shared.inputs[-1],)
                if shared.kind == "clusters"
                else f"({shared.name(encoding.columns)})"
            )
            found[key] = found.get(key, 0) + z @ fit.random_mean[span] * encoding.target.units.scale
    return found


def _runs(x: Design) -> list[slice]:
    return list(cut(slice(0, len(x)), max(_CELLS_PER_PASS // x.shape[1], 1)))


def _terms(x: Design, terms: np.ndarray) -> np.ndarray:
    return x.columns(as_tensor(terms)).double().numpy()


def contributions(fit: TableFit, X: Any) -> pd.DataFrame:
    found, columns, target = parts(fit, X), fit.encoding.columns, fit.encoding.target
    names = [
        key
        if isinstance(key, str)
        else columns.names[key[0]]
        if len(key) == 1
        else " * ".join(columns.texts[j] for j in key)
        for key in found
    ]
    values = np.stack(list(found.values()), -1)
    intercept = np.broadcast_to(target.units.undo(fit.weights()[1]), values.shape[:2])
    last = "intercept"
    while last in names:
        last = f"({last})"
    labels = pd.Index([*names, last], tupleize_cols=False)
    if values.shape[1] > 1:
        labels = pd.MultiIndex.from_product([target.outputs, labels], names=[target.axis, None])
    values = np.dstack([values, intercept]).reshape(len(values), -1)
    return pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, labels)


def positions(fit: TableFit, given: Any) -> Key:
    columns = fit.encoding.columns
    is_one = not isinstance(given, (list, tuple)) or given in (columns.labels or ())
    found = Roles(columns).positions("effect_curve", [given] if is_one else given)
    if not is_one and (len(found) != len(given) or len(found) not in (1, 2)):
        raise ValueError(f"effect_curve takes one input, or two different ones; got {given!r}.")
    return tuple(found)


def effect_curve(fit: TableFit, inputs: Key, level: float) -> pd.DataFrame:
    """Return an input's effect along its range, or a pair's own on a grid, from the draws."""
    check_fraction("level", level)
    (keys, owner), encoding, sampled = _keys(fit), fit.encoding, fit.selection.sampled
    columns, target = encoding.columns, encoding.target
    if fit.lacks:
        raise ValueError(fit.lacks)
    if CLUSTER in encoding.input_mask[list(inputs)]:
        raise ValueError("Clusters have no curve. Their effects are in contributions and to_arviz.")
    sides = [_points(fit, j, _POINTS if len(inputs) == 1 else _PAIR_POINTS) for j in inputs]
    grid = np.column_stack([side.ravel() for side in np.meshgrid(*sides, indexing="ij")])
    key = tuple(sorted(inputs))
    terms = np.flatnonzero(owner == (keys.index(key) if key in keys else -1))
    table = (
        scipy.sparse.csr_array(grid)
        @ scipy.sparse.eye_array(columns.size, format="csr")[list(inputs)]
    )
    x = encoding.design(Cells(columns, table.toarray() if columns.categories else table))
    values = _terms(x, terms)
    mean = values @ fit.weights()[0][terms]
    ends = np.full((2, *mean.shape), np.nan)
    if sampled is not None:
        draws = values @ sampled.reported(terms, np.random.default_rng(0))
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    # Where nearly all draws are 0, the mean lies outside their quantiles.
    found = mean, np.minimum(ends[0], mean), np.maximum(ends[1], mean)
    effect, lower, upper = np.stack(found) * target.units.scale
    size = effect.shape[1]
    sides_named = zip(
        ("first", "second") if inputs[1:] else ("value",), inputs, grid.T, strict=True
    )
    named = {name: columns.shown(j, own.repeat(size)) for name, j, own in sides_named}
    if size > 1:
        named[target.axis] = np.tile(target.outputs, len(grid))
    ends_named = {"effect": effect.ravel(), "lower": lower.ravel(), "upper": upper.ravel()}
    return pd.DataFrame(named | ends_named)


def _points(fit: TableFit, j: int, most: int) -> np.ndarray:
    """Return the levels, or the knots, between which a curve is straight, or else even steps."""
    columns = fit.encoding.columns
    if j in columns.categories:
        return np.arange(len(columns.categories[j]), dtype=float)
    low, high = columns.ranges[:, j]
    for shape in columns.shapes or ():
        if j in shape.inputs:
            knots = np.unique(shape.bases[shape.inputs.index(j)].knots.clip(low, high))
            count = len(knots) if most == _POINTS else min(len(knots), most)
            return knots[np.linspace(0, len(knots) - 1, count).round().astype(int)]
    return np.unique(np.linspace(low, high, most))
