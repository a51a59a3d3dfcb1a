"""From the user's X and y to a `Task`, for a table in memory and for a stream alike."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_dropout._core.notices import held_back, warn
from pyro_dropout._data.design import Stream, as_tensor
from pyro_dropout._data.scaling import Scaling
from pyro_dropout._data.survival import are_lives, doubt_about_copies
from pyro_dropout._data.workers import Workers
from pyro_dropout._encoding.columns import Columns, as_table
from pyro_dropout._encoding.encoding import ALWAYS, CLUSTER, NEVER, Encoding
from pyro_dropout._encoding.groupings import Grouping, learn_grouping, learn_groupings
from pyro_dropout._encoding.layout import Layout, find_clock, is_auto, many_labels
from pyro_dropout._encoding.roles import Roles
from pyro_dropout._encoding.rows import per_row, read_weights
from pyro_dropout._encoding.scaling import UsedTerms
from pyro_dropout._encoding.survey import SINGLE_PRECISION_CELLS, Survey, survey
from pyro_dropout._encoding.targets import Target
from pyro_dropout._encoding.task import Task
from pyro_dropout._encoding.terms import Terms
from pyro_dropout._encoding.times import index_times
from pyro_dropout._gaussian.clusters import Clusters
from pyro_dropout._gaussian.screen import LARGEST_MASK, MOST_CROSSED
from pyro_dropout.likelihoods import Likelihood

_FEWEST_TIMES, _MOST_STRATA, _FEWEST_EVENTS = 3, 200, 4

_Coded = list[tuple[Grouping, np.ndarray]]

#: Curves and pairs get so many columns at most, half as many in a stream, and fewer where they
#: would pass so many cells, dense or sparse. With room for under the least number there are none.
MOST_SHAPED, _LEAST_SHAPED, _SHAPED_CELLS = 2000, 100, (250_000_000, 25_000_000)

#: A dense table always gets so many. Beyond those cells they are made anew for each pass.
_FEWEST_DENSE = 250


@dataclass(frozen=True)
class Encoder:
    """The arguments of an estimator that bear on its table, and whether it has the sampler."""

    likelihood: str | Likelihood
    classifies: bool
    fit_intercept: bool = True
    feature_groups: Any = None
    always_keep: Any = None
    prior_keep: Any = None
    device: str = "cpu"
    workers: Workers = field(default_factory=Workers)
    random_effects: Any = None
    drift: Any = None
    is_network: bool = False
    is_sampled: bool = True
    strata: Any = None

    def encode(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> tuple[Encoding, Task]:
        """Check the data and the arguments about columns, before any fitting."""
        X = X if isinstance(X, Stream) else as_table(X)
        X, weight = self._with_amounts(X), read_weights(sample_weight, X.shape[0])
        with held_back() as doubts:
            target, outcomes = Target.learn(y, weight, self.likelihood, self.classifies)
        given, strata = target.given(y, outcomes, trials), self._strata(X, weight, outcomes)
        if "start" in given:
            given["stratum"] = strata[0][1].clip(min=0) if strata else np.zeros(len(weight))
        named, labels = self._groupings(X, weight)
        aside = sorted({j for grouping, _ in named + labels + strata for j in grouping.inputs})
        seen = outcomes[:, 0] * (weight > 0)
        lives = [own for own in named + labels if "start" in given and are_lives(own[1], seen)]
        apart = {j for own, _ in lives + strata for j in own.inputs}
        labels = [own for own in labels if own[0].inputs[0] not in apart]
        index = index_times(X) if is_auto(self.drift) else (None, False)
        further: list[Any] = [*given.values(), *(codes for _, codes in named + labels)]
        further += [index[0]] * (index[0] is not None)
        if offset is not None:
            further.append(per_row("offset", offset, len(weight)))
        table = survey(
            X, np.column_stack([outcomes, *further]), weight, self.workers, aside, target
        )
        layout = self._layout(X, weight, table, index, target.likelihood.n_outputs)
        for parts, found in [(layout.given, named), (layout.labels, labels)]:
            parts += (layout.clusters(own, codes[table.cells.order]) for own, codes in found)
        if not (self.drift is None or is_auto(self.drift)):
            layout.given.append(layout.drift())
        layout.given.sort(key=lambda part: -part.prior.count)
        columns, weight, counts = table.columns, table.weight, table.weight > 0
        for own, codes in lives:
            if not named:
                columns.notices.note("Left out: no label has more than one event.", own.inputs[0])
            if copies := doubt_about_copies(own.name(columns), codes, seen):
                doubts.append(UserWarning(copies))
                # A level for each life would fit its time exactly, and grow without end.
                layout = replace(layout, seeks_clusters=False, seeks_drift=False)
        for doubt in doubts:
            columns.notices.note(str(doubt))
            warn(str(doubt))
        columns.summarise(table.statistics)
        roles = Roles(columns)
        masks = roles.masks(self.feature_groups, self.always_keep)
        prior = roles.prior(self.prior_keep, masks)

        values = table.outcomes[:, : len(target.names)]
        shift = np.zeros(len(weight)) if offset is None else table.outcomes[:, -1]
        centred = self.fit_intercept or _implies_intercept(table)
        given = dict(zip(given, table.outcomes[:, len(target.names) :].T, strict=False))
        taken = {name: own[counts] for name, own in given.items()}
        target.standardise(values[counts], shift[counts], weight[counts], centred, **taken)
        used = UsedTerms.learn(table.statistics, centred, self._among(columns.terms, masks))
        used = _without_redundant(table, used, masks, centred)
        if self.likelihood == "auto" and not self.is_network:
            target.expect_quickly(float(weight.sum()), len(used))
        encoding = Encoding(
            columns, used, target, _numbered(table, used, masks), offset is not None
        )

        encoding.input_mask[[j for own, _ in named + strata for j in own.inputs]] = CLUSTER
        for encoding.strata, _ in strata:
            text = f"Each of the {encoding.strata.count:,} strata has a baseline of its own."
            columns.notices.note(text, encoding.strata.inputs[-1])
        encoding.shared = [part.shared for part in layout.given]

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
            layout=layout,
            clusters=Clusters.of([part[1:] for part in layout.given]) if layout.given else None,
            given={name: as_tensor(own[:, None].copy()).to(device) for name, own in given.items()},
        )

    def _with_amounts(self, X: Any) -> Any:
        """Whole numbers that are the times, or always kept, are no identifiers by any name."""
        if not isinstance(X, pd.DataFrame):
            return X
        roles = Roles(Columns(X.shape[1], list(X.columns), np.zeros(0)))
        given = {
            "always_keep": self.always_keep,
            "drift": None if is_auto(self.drift) else self.drift,
        }
        named = [
            j for name, own in given.items() if own is not None for j in roles.positions(name, own)
        ]
        whole = [X.columns[j] for j in named if pd.api.types.is_integer_dtype(X.dtypes.iloc[j])]
        return X.astype(dict.fromkeys(whole, float)) if whole else X

    def _strata(self, X: Any, weight: np.ndarray, y: np.ndarray) -> _Coded:
        """Return none, or the combinations of all columns in `strata`."""
        names = list(X.columns) if isinstance(X, pd.DataFrame) else None
        columns = Columns(X.shape[1], names, np.zeros(0))
        if self.strata is None or not (inputs := Roles(columns).positions("strata", self.strata)):
            return []
        if isinstance(X, Stream):
            raise ValueError("strata needs a table in memory, not a Stream.")
        grouping, codes = learn_grouping(X, columns, inputs, [], weight)
        for row in np.flatnonzero(codes >= len(grouping.levels)):
            raise ValueError(f"The stratum {grouping.name(columns)!r} is missing in row {row}.")
        if grouping.count > min(_MOST_STRATA, max(weight @ (y[:, 0] > 0) / _FEWEST_EVENTS, 2)):
            raise ValueError(
                f"{grouping.name(columns)!r} makes {grouping.count:,} strata. There may be "
                f"{_MOST_STRATA}, with {_FEWEST_EVENTS} events each on average. Pass it to "
                "random_effects instead."
            )
        return [(grouping, codes)]

    def _groupings(self, X: Any, weight: np.ndarray) -> tuple[_Coded, _Coded]:
        """Return those that `random_effects` names, and those that "auto" sets aside."""
        names = list(X.columns) if isinstance(X, pd.DataFrame) else None
        roles = Roles(columns := Columns(X.shape[1], names, np.zeros(0)))
        if not is_auto(self.random_effects):
            given = () if self.random_effects is None else self.random_effects
            return learn_groupings(given, X, columns, weight), []
        if not (self.is_sampled and (many := many_labels(X, weight))):
            return [], []
        masks = roles.masks(self.feature_groups, self.always_keep)
        alone = [j for j in many if masks[j] >= 0 and (masks == masks[j]).sum() == 1]
        return [], [learn_grouping(X, columns, [j], [], weight) for j in alone]

    def _layout(
        self, X: Any, weight: np.ndarray, table: Survey, index: tuple[Any, bool], n_outputs: int
    ) -> Layout:
        cells, seeks = table.cells, (is_auto(self.random_effects), self.drift is not None)
        if isinstance(X, Stream) and not (self.drift is None or is_auto(self.drift)):
            raise ValueError("drift needs a table in memory, not a Stream.")
        clock = find_clock(self.drift, cells, index)
        order = np.arange(len(weight)) if cells.order is None else cells.order
        times = clock.read(X, cells)[order] if clock else 1.0 * order
        if clock and len(np.unique(times[~np.isnan(times)])) < _FEWEST_TIMES:
            if not is_auto(self.drift):
                raise ValueError(f"drift needs {_FEWEST_TIMES} different times in {self.drift!r}.")
            clock, times = None, 1.0 * order
        return Layout(
            X,
            weight,
            cells,
            table.total,
            table.weight,
            n_outputs,
            times,
            table.alike,
            *seeks,
            clock,
        )

    def _among(self, terms: Terms, masks: np.ndarray) -> np.ndarray:
        """Return `UsedTerms.among`. Networks, and levels that are always kept, do without."""
        is_level = (terms.kinds() == "level") & (masks[terms.input] >= 0) & (not self.is_network)
        sizes = np.bincount(terms.input, is_level)[terms.input]
        return np.where(is_level & (sizes > 1) & (sizes <= LARGEST_MASK), terms.input, -1)


def room_for_shapes(encoding: Encoding, task: Task) -> int:
    """Return how many columns the curves and pairs may take: 0 if there is too little room."""
    most = MOST_SHAPED / task.likelihood.n_outputs**0.5
    if task.clusters is not None:
        most = min(most, max(MOST_CROSSED / 2 / task.clusters.z.shape[1], _LEAST_SHAPED))
    if isinstance(task.cells.table, Stream):
        return int(most / 2)
    room = _shaped_cells(encoding, task) / len(task.y)
    room = room if task.cells.is_sparse else max(room, _FEWEST_DENSE)
    return int(min(most, room)) * (room >= _LEAST_SHAPED)


def _shaped_cells(encoding: Encoding, task: Task) -> int:
    return _SHAPED_CELLS[task.cells.is_sparse] * 4 // _least_precision(encoding.target)().nbytes


def with_blocks(
    encoding: Encoding, task: Task, columns: Columns, rows: np.ndarray
) -> tuple[Encoding, Task]:
    """Add the further blocks that are new in `columns`, centred on these rows, in their scale."""
    shapes, old, weight = (
        columns.further[len(encoding.columns.further) :],
        encoding.used,
        task.weight,
    )
    if not shapes:
        return replace(encoding, columns=columns), task
    inputs, share = np.unique([j for s in shapes for j in s.inputs]), weight.cpu().numpy()[rows]
    values = dict(zip(inputs.tolist(), task.cells.values(rows, inputs).T, strict=True))
    centre = (
        np.concatenate([share @ s.at(*(values[j] for j in s.inputs)) for s in shapes]) / share.sum()
    )
    ones = np.ones(len(centre))
    used = UsedTerms(
        np.append(old.index, np.arange(len(encoding.columns.terms), len(columns.terms))),
        Scaling(np.append(old.scaling.centre, centre), np.append(old.scaling.scale, ones)),
        np.append(old.deviation, ones),
        np.append(old.mostly_zero, ones == 0),
        np.append(old.among, np.full(len(ones), -1)),
    )
    encoding = replace(encoding, columns=columns, used=used)
    is_large = len(task.y) * len(used) >= SINGLE_PRECISION_CELLS
    least = _least_precision(encoding.target) if is_large else np.float64
    # Shapes may pass their room a little, and should not cease to be held for that.
    most = 1.2 * _shaped_cells(encoding, task) + len(task.y) * len(old)
    x = replace(task.cells, columns=columns).design(used, least, most_held=most)
    return encoding, replace(
        task,
        x=x.to(task.x.device),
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
