"""Which masks the chains run over, where they cannot run over all."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse
import torch
from scipy.special import logit
from torch import Tensor

from pyro_dropout._data.design import Design, SparseDesign
from pyro_dropout._variational.sampling.working import Working

#: A column at least so correlated with a kept one is its stand-in: it may deserve its place.
MIN_CORRELATION = 0.5

#: The most columns for one output: in all, kept by the fit, and under one mask. The memory is
#: quadratic in the first, and the time cubic in the others.
MOST_COLUMNS, MOST_KEPT, LARGEST_MASK = 2000, 400, 200

#: Those limits shrink until a sweep takes at most so many operations. Thousands of doubtful words
#: would else take minutes.
_MOST_WORK = 1e8

#: The most columns times random effects.
MOST_CROSSED = 50_000_000

#: So many of the likeliest dropped masks are searched for an effect that the fit smeared.
_MOST_DIFFUSE = 100

_CELLS_PER_BLOCK = 2_000_000


class StandIns:
    """Correlations between masks: the largest in size between their columns."""

    def __init__(self, x: Design, groups: np.ndarray, row_weight: Tensor) -> None:
        self.x, self.groups, self.row_weight = x, groups, row_weight
        self.norms = x.column_squares(row_weight)[:, 0].sqrt().clamp(min=1e-150).cpu().numpy()
        self._order = np.argsort(groups, kind="stable")
        self._starts = np.searchsorted(groups[self._order], np.arange(-1, groups.max() + 2))
        self._found: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def columns(self, masks: Iterable[int]) -> np.ndarray:
        """Return the columns of some masks, in their order. The unmasked ones are number -1."""
        parts = [self._order[self._starts[mask + 1] : self._starts[mask + 2]] for mask in masks]
        return np.concatenate([self._order[:0], *parts])

    def sizes(self, masks: np.ndarray) -> np.ndarray:
        return self._starts[masks + 2] - self._starts[masks + 1]

    def of(self, masks: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each mask's stand-ins, itself among them, and their correlations with it."""
        new = self.columns(mask for mask in masks if mask not in self._found)
        found: dict[int, dict[int, float]] = {}
        fewest = 16 if isinstance(self.x, SparseDesign) else 128  # Each step is a pass over X.
        step = max(fewest, _CELLS_PER_BLOCK // self.x.shape[1])
        for start in range(0, len(new), step):
            columns = new[start : start + step]
            others, products = self._products(columns)
            sizes = abs(products) / self.norms[columns, None] / self.norms[others]
            groups = self.groups[others]
            for row, other in np.argwhere((sizes >= MIN_CORRELATION) & (groups >= 0)):
                near, mask = found.setdefault(self.groups[columns[row]], {}), groups[other]
                near[mask] = max(near.get(mask, 0), sizes[row, other])
        for mask in set(masks) - self._found.keys():
            near = {**found.get(mask, {}), **({mask: 2.0} if mask >= 0 else {})}
            self._found[mask] = np.array(list(near), dtype=int), np.array(list(near.values()))
        return [self._found[mask] for mask in masks]

    def _products(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that may be stand-ins of these, and their weighted products."""
        x, norms = self.x, self.norms
        if not isinstance(x, SparseDesign):
            products = x.cross_products(torch.tensor(columns, device=x.device), self.row_weight)
            return np.arange(len(norms)), products.T.cpu().numpy()
        weight = self.row_weight.cpu().numpy()
        if not hasattr(self, "_by_column"):
            self._by_column, self._sums = x.stored.T.tocsr(), weight @ x.stored
        chosen = self._by_column[columns]
        rows = np.unique(chosen.indices)
        raw = chosen[:, rows] @ scipy.sparse.diags_array(weight[rows]) @ x.stored[rows]
        left = np.column_stack([self._sums[columns], x.centre[columns]])
        right = np.stack([x.centre, self._sums - weight.sum() * x.centre])
        # Centring moves a correlation by no more than this, which rules out nearly all rare words.
        slack = abs(left / norms[columns, None]).max(0) @ abs(right) / norms
        sizes = abs(raw.data) / norms[raw.indices] / norms[columns].repeat(np.diff(raw.indptr))
        close = raw.indices[sizes + slack[raw.indices] >= MIN_CORRELATION]
        others = np.union1d(close, np.flatnonzero(slack >= MIN_CORRELATION))
        return others, raw[:, others].toarray() - left @ right[:, others]


def screen(
    working: Working,
    stand_ins: StandIns,
    *,
    near_only: bool,
    count: int | None = None,
    effort: float = 1.0,
) -> np.ndarray:
    """Return the masks to sample: the strongest kept, their stand-ins, and then the likeliest.

    They are chosen from the first `count`.
    """
    prob, outputs = working.keep_prob[:count], working.weight.shape[1]
    shrink = outputs ** (1 / 3)
    masks = _within_limits(working, stand_ins, prob, near_only, shrink)
    while outputs * _work(prob[masks], stand_ins.sizes(masks)) > effort * _MOST_WORK:
        shrink *= 1.2
        masks = _within_limits(working, stand_ins, prob, near_only, shrink)
    return masks


def _work(prob: np.ndarray, sizes: np.ndarray) -> float:
    """Return the operations of a sweep: its flips, times the cost of one."""
    kept = prob @ sizes
    return float(2 * prob * (1 - prob) @ sizes * kept * (sizes.sum() + 2 * kept))


def _within_limits(
    working: Working, stand_ins: StandIns, prob: np.ndarray, near_only: bool, shrink: float
) -> np.ndarray:
    sizes = stand_ins.sizes(np.arange(len(prob)))
    effects = working.clusters.z.shape[1] if working.clusters else 1
    room = min(MOST_COLUMNS / shrink, MOST_CROSSED / effects) - len(stand_ins.columns([-1]))
    strength = np.bincount(working.groups + 1, (working.weight**2).sum(1) * stand_ins.norms**2)[1:]
    kept = np.flatnonzero((prob > 0.5) & (sizes <= LARGEST_MASK))
    kept = kept[np.argsort(-strength[kept], kind="stable")]
    kept = kept[np.cumsum(sizes[kept]) <= MOST_KEPT / shrink]
    dropped = np.flatnonzero((prob <= 0.5) & (sizes <= LARGEST_MASK))
    dropped = dropped[np.argsort(-prob[dropped], kind="stable")]
    if not near_only and sizes[kept].sum() + sizes[dropped].sum() <= room:
        return np.union1d(kept, dropped)
    likeliest = dropped[:_MOST_DIFFUSE]
    likeliest = likeliest[logit(prob[likeliest]) > working.prior_log_odds[likeliest]]
    nearby = stand_ins.of([-1, *kept.tolist()])
    nearby += [
        pair for pair in stand_ins.of(likeliest.tolist()) if working.keep_prob[pair[0]].sum() > 0.5
    ]
    near, closeness = (np.concatenate(parts) for parts in zip(*nearby, strict=True))
    near = near[np.argsort(-closeness, kind="stable")]
    order = np.concatenate(
        [kept, near[np.isin(near, dropped)], dropped[: 0 if near_only else None]]
    )
    order = order[np.sort(np.unique(order, return_index=True)[1])]
    return np.sort(order[np.cumsum(sizes[order]) <= room])


def screening_notice(n_sampled: int, n_masks: int) -> str | None:
    if n_sampled == n_masks:
        return None
    return (
        f"The sampler ran over a screened set of {n_sampled:,} of the {n_masks:,} inputs or "
        "groups. The others keep the variational fit's probabilities, with no standard error. "
        "Intervals take their effects as known, and are too narrow for inputs that go with them."
    )
