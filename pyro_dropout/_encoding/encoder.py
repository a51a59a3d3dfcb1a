"""From the user's X and y to a `Task`, for a table in memory and for a stream alike."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch

from pyro_dropout._core.notices import warn
from pyro_dropout._data.design import Stream, as_tensor
from pyro_dropout._data.scaling import Scaling, varies
from pyro_dropout._data.workers import Workers
from pyro_dropout._encoding.columns import as_table
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER, NEVER, Encoding
from pyro_dropout._encoding.groupings import Grouping, learn_groupings
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._encoding.rows import per_row, read_weights
from pyro_dropout._encoding.scaling import UsedTerms
from pyro_dropout._encoding.shapes import Shape
from pyro_dropout._encoding.survey import SINGLE_PRECISION_CELLS, Survey, survey
from pyro_dropout._encoding.targets import Target
from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.clusters import Clusters
from pyro_dropout._gaussian.screen import MOST_CROSSED
from pyro_dropout.likelihoods import Likelihood

_START_VARIANCE = 0.2

#: Curves and pairs get so many columns at most, half as many in a stream, and fewer where they
#: would pass so many cells, dense or sparse. With room for under the least number they are refused.
MOST_SHAPED, _LEAST_SHAPED, _SHAPED_CELLS = 2000, 100, (100_000_000, 25_000_000)


@dataclass(frozen=True)
class Encoder:
    """The arguments of an estimator that bear on its table."""

    likelihood: str | Likelihood
    classifies: bool
    fit_intercept: bool = True
    feature_groups: Any = None
    always_keep: Any = None
    prior_keep: Any = None
    device: str = "cpu"
    workers: Workers = field(default_factory=Workers)
    random_effects: Any = None
    is_network: bool = False

    def encode(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> tuple[Encoding, Task]:
        """Check the data and the arguments about columns, before any fitting."""
        X = X if isinstance(X, Stream) else as_table(X)
        weight = read_weights(sample_weight, X.shape[0])
        target, outcomes = Target.learn(y, weight, self.likelihood, self.classifies)
        groupings: list[Grouping] = []
        if self.random_effects is not None:
            groupings, codes = learn_groupings(self.random_effects, X, weight)
            outcomes = np.column_stack([outcomes, codes])
        aside = sorted({j for grouping in groupings for j in grouping.inputs})
        if offset is not None:
            outcomes = np.column_stack([outcomes, per_row("offset", offset, len(weight))])
        table = survey(X, outcomes, weight, self.workers, aside, len(target.names))
        columns, weight, counts = table.columns, table.weight, table.weight > 0
        columns.summarise(table.statistics)
        roles = Roles(columns)
        masks = roles.masks(self.feature_groups, self.always_keep)
        prior = roles.prior(self.prior_keep, masks)

        values = table.outcomes[:, : len(target.names)]
        shift = np.zeros(len(weight)) if offset is None else table.outcomes[:, -1]
        centred = self.fit_intercept or _implies_intercept(table)
        target.standardise(values[counts], shift[counts], weight[counts], centred)
        used = UsedTerms.learn(table.statistics, centred)
        used = _without_redundant(table, used, masks, centred)
        if self.likelihood == "auto" and not self.is_network:
            target.expect_quickly(float(weight.sum()), len(used))
        encoding = Encoding(
            columns, used, target, _numbered(table, used, masks), offset is not None
        )

        encoding.input_mask[aside], encoding.groupings = CLUSTER, groupings
        codes = table.outcomes[:, len(target.names) :][:, : len(groupings)].astype(int)

        device = torch.empty(0, device=self.device).device  # With its index, as tensors report it.
        x = table.design(used, _least_precision(target))
        return encoding, Task(
            x=x.to(device),
            y=as_tensor(target.to_model(values)).to(device),
            sample_weight=None if (weight == 1).all() else as_tensor(weight).to(device),
            offset=None if offset is None else encoding.offset(shift, len(x), device),
            likelihood=target.likelihood,
            groups=as_tensor(encoding.groups).to(device),
            slabs=as_tensor(encoding.slabs),
            prior_keep=None if prior is None else as_tensor(_by_mask(prior, encoding)),
            fit_intercept=centred,
            mostly_zero=2 * used.mostly_zero.sum() > len(used),
            cells=table.cells,
            clusters=_clusters(table, encoding, codes) if groupings else None,
        )


def _clusters(table: Survey, encoding: Encoding, codes: np.ndarray) -> Clusters:
    """Set the scales of the slopes' inputs, and return the random effects at their start."""
    columns, designs, starts = table.columns, [], []
    for grouping, own in zip(encoding.groupings, codes.T, strict=True):
        values = table.cells.values(np.arange(len(own)), np.array(grouping.slopes, dtype=int))
        for j, column in zip(grouping.slopes, values.T, strict=True):
            if len(columns.categories.get(j, ())) > 2 or not varies(column.min(), column.max()):
                raise ValueError(
                    f"A random slope needs a number that varies, or two levels; "
                    f"{columns.names[j]!r} is neither."
                )
        centre = np.average(values, 0, table.weight) if grouping.slopes else np.zeros(0)
        spread = (table.weight @ (values - centre) ** 2 / table.weight.sum()) ** 0.5
        grouping.scaling = Scaling(centre, spread)
        designs.append(grouping.design(own, grouping.factors(values)))
        start = _START_VARIANCE * np.eye(1 + len(centre))
        starts.append(np.tile(start, (encoding.target.likelihood.n_outputs, 1, 1)))
        text = f"Random effects for {grouping.count:,} clusters."
        if nameless := grouping.count - len(grouping.levels):
            text += f" Missing in {nameless:,} of the rows: each counts as a cluster of its own."
        columns.notices.note(text, grouping.inputs[-1])
    counts = [grouping.count for grouping in encoding.groupings]
    return Clusters(scipy.sparse.hstack(designs, format="csr"), counts, starts)


def room_for_shapes(encoding: Encoding, task: Task) -> int:
    """Return how many columns the curves and pairs may take, or refuse."""
    most = MOST_SHAPED / task.likelihood.n_outputs**0.5
    if task.clusters is not None:
        most = min(most, max(MOST_CROSSED / 2 / task.clusters.z.shape[1], _LEAST_SHAPED))
    if isinstance(task.cells.table, Stream):
        return int(most / 2)
    cells = _SHAPED_CELLS[task.cells.is_sparse] * 4 // _least_precision(encoding.target)().nbytes
    if cells < _LEAST_SHAPED * len(task.y):
        raise ValueError(
            f"Curves take at most {cells // _LEAST_SHAPED:,} distinct rows of a table like this "
            f"in memory, and it has {len(task.y):,}. Pass a Stream, a sample or effects='linear'."
        )
    return int(min(most, cells / len(task.y)))


def with_shapes(
    encoding: Encoding, task: Task, shapes: list[Shape], rows: np.ndarray
) -> tuple[Encoding, Task]:
    """Add curves and pairs to a table. They are centred on these rows, and keep their scale."""
    columns, old, weight = replace(encoding.columns, shapes=shapes), encoding.used, task.weight
    if not shapes:
        return replace(encoding, columns=columns), task
    inputs, share = np.unique([j for s in shapes for j in s.inputs]), weight.cpu().numpy()[rows]
    values = dict(zip(inputs.tolist(), task.cells.values(rows, inputs).T, strict=True))
    centre = (
        np.concatenate([share @ s.at(*(values[j] for j in s.inputs)) for s in shapes]) / share.sum()
    )
    ones = np.ones(len(centre))
    used = UsedTerms(
        np.append(old.index, np.arange(columns.terms.n_plain, len(columns.terms))),
        Scaling(np.append(old.scaling.centre, centre), np.append(old.scaling.scale, ones)),
        np.append(old.deviation, ones),
        np.append(old.mostly_zero, ones == 0),
    )
    encoding = replace(encoding, columns=columns, used=used)
    is_large = len(task.y) * len(used) >= SINGLE_PRECISION_CELLS
    least = _least_precision(encoding.target) if is_large else np.float64
    return encoding, replace(
        task,
        x=replace(task.cells, columns=columns).design(used, least).to(task.x.device),
        groups=as_tensor(encoding.groups).to(task.x.device),
        slabs=as_tensor(encoding.slabs),
        variance=as_tensor(encoding.variance),
    )


def _least_precision(target: Target) -> Any:
    """Large counts make the bound so steep that single precision is too coarse for it."""
    return np.float64 if target.likelihood.link == "log" else np.float32


def _implies_intercept(table: Survey) -> bool:
    """Whether a constant term or a category asks for an intercept that the arguments do not.

    Uncentred, every column would look like a copy of the constant, and a baseline would be zero.
    """
    columns, low, high = table.columns, table.statistics.low, table.statistics.high
    found = [*columns.terms.input[(low == high) & (high != 0)].tolist(), *columns.categories]
    if found:
        text = "It implies an intercept, so one is fitted, and reported in intercept_."
        columns.notices.note(text, found[0])
        name = columns.names[found[0]]
        warn(f"fit_intercept=False, but {name!r} is a constant or a category. {text}")
    return bool(found)


def _without_redundant(
    table: Survey, used: UsedTerms, masks: np.ndarray, centred: bool
) -> UsedTerms:
    """Leave out each always-kept term that earlier ones determine. Its effect has no meaning."""
    columns, terms = table.columns, table.columns.terms
    is_kept = masks[terms.input[used.index]] < 0
    if not 1 < is_kept.sum() < np.count_nonzero(table.weight) - centred:
        return used
    x, counted = table.design(used.subset(is_kept), np.float64), as_tensor(table.weight > 0)
    products = x.cross_products(torch.arange(x.shape[1]), counted.double()).numpy()
    size, stays = products.diagonal().copy(), np.ones(len(used), dtype=bool)
    for term, place in enumerate(np.flatnonzero(is_kept)):
        stays[place] = products[term, term] > 1e-10 * size[term]
        if stays[place]:
            products -= np.outer(products[term], products[term] / products[term, term])
    names = [] if stays.all() else columns.term_names()
    for term in used.index[~stays]:
        text = f"{names[term]!r} is redundant among the always_keep columns, and gets no effect."
        columns.notices.caution(text, int(terms.input[term]))
    columns.notices.warn()
    return used.subset(stays)


def _numbered(table: Survey, used: UsedTerms, masks: np.ndarray) -> np.ndarray:
    """Number the inputs' masks from 0, leaving out those that cover no term of the model."""
    terms, is_used = table.columns.terms, np.zeros(len(masks), dtype=bool)
    is_used[terms.input[used.index]] = True
    numbers = np.where(is_used, ALWAYS, NEVER)
    is_masked = is_used & (masks >= 0)
    numbers[is_masked] = np.unique(masks[is_masked], return_inverse=True)[1]
    return numbers


def _by_mask(prior: np.ndarray, encoding: Encoding) -> np.ndarray:
    numbers, first = np.unique(encoding.input_mask, return_index=True)
    return prior[first[numbers >= 0]]
