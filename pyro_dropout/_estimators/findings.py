"""What a fitted table estimator says about its inputs."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from pyro_dropout._core.checks import check_fraction
from pyro_dropout._core.notices import warn
from pyro_dropout._estimators.encoding import ALWAYS, NEVER, Encoding
from pyro_dropout._selection import Selection, control_fdr

#: With no signal at all, the dense fit gets a little over half of the weight.
HIGH_DENSE_WEIGHT = 0.7

_RATIOS = {
    "bernoulli": "odds_ratio",
    "categorical": "odds_ratio",
    "poisson": "rate_ratio",
    "negative_binomial": "rate_ratio",
}


class Findings:
    """`select`, `credible_sets` and `summary`."""

    keep_prob_: np.ndarray
    dense_weight_: float
    _encoding: Encoding
    _selection: Selection
    #: Why the keep probabilities are no evidence about the inputs, or None where they are.
    _refusal: str | None

    def select(self, fdr: float = 0.1) -> list[Any]:
        """Return the inputs that matter, with an expected share of false ones of at most `fdr`.

        They come in the table's order: names for a DataFrame, and else positions. Each is likelier
        to matter than not, and a group counts as one finding. `always_keep` columns are in the
        list, but do not count towards `fdr`.
        """
        positions = self._selected(fdr)
        self._warn_if_dense()
        if not (self._encoding.input_mask[positions] >= 0).any() and self._sets(0.95):
            warn(
                "No single input stands out, because correlated ones share their probability. "
                "See credible_sets() for groups of which one matters."
            )
        return self._names(positions)

    def credible_sets(self, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each finding of the form "one of these inputs matters".

        Returns
        -------
        DataFrame
            ``members``, a list with the likeliest first; ``coverage``, the probability that the
            set holds the effect, at least `level`; and ``purity``, the least absolute correlation
            between two members. Sets with a purity under 0.5 are left out.
        """
        table = self._sets_table(level)
        return table.assign(members=pd.Series(map(self._names, table["members"]), dtype=object))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each input's keep probability, and its effect if it is kept.

        Returns
        -------
        DataFrame
            Indexed by input, in the table's order: ``keep_prob``; ``effect``, per unit of the
            input, with the interval ``lower`` to ``upper``; their exponentials as ``odds_ratio``
            or ``rate_ratio``, where those apply; and ``note``, on what was done to the input.
            An input with levels or missing cells has a row for each ``term``, and there is a row
            for each ``class`` or ``target`` where there are several. A class's effect is against
            the average of all classes. Networks have no effects, and fits that `select` refuses
            have no intervals.
        """
        check_is_fitted(self)
        check_fraction("level", level)
        columns, target = self._encoding.columns, self._encoding.target
        table = pd.DataFrame({"input": np.arange(columns.size)})
        if self._selection.effect.size:
            table = self._effects(level).drop(columns="spread")
            if not (columns.categories or columns.flagged):
                del table["term"]
            table = table.rename(
                columns={"output": "target" if target.classes is None else "class"}
            )
            if ratio := _RATIOS.get(target.likelihood):
                with np.errstate(over="ignore"):
                    ratios = np.exp(table[["effect", "lower", "upper"]].to_numpy())
                table[[ratio, f"{ratio}_lower", f"{ratio}_upper"]] = ratios
        inputs = table.pop("input").to_numpy()
        place = table.columns.get_loc("effect") if "effect" in table else 0
        table.insert(place, "keep_prob", self.keep_prob_[inputs])
        table["note"] = [self._note(position) for position in inputs.tolist()]
        table.index = pd.Index(self._names(inputs), name="input", tupleize_cols=False)
        self._warn_if_dense()
        return table

    def _effects(self, level: float) -> pd.DataFrame:
        """Return a row for each term and output, with inputs by position."""
        encoding, selection = self._encoding, self._selection
        if not selection.effect.size:
            raise ValueError("A network has no single effect for an input.")
        columns, target = encoding.columns, encoding.target
        effect = encoding.slopes(selection.effect)
        margin = ndtri((1 + level) / 2) * encoding.slopes(selection.effect_scale)
        spread = np.zeros(len(effect))
        spread[encoding.scaling.used] = encoding.scaling.deviation
        spread[np.isin(columns.term_input, list(columns.categories))] = 1
        spread[len(spread) - len(columns.flagged) :] = 1
        size = effect.shape[1]
        table = {
            "input": columns.term_input.repeat(size),
            "term": np.array(columns.term_names(), dtype=object).repeat(size),
            "output": np.tile(
                target.names if target.classes is None else target.classes[-size:], len(effect)
            ),
            "effect": effect.ravel(),
            "lower": (effect - margin).ravel(),
            "upper": (effect + margin).ravel(),
            "spread": spread.repeat(size),
        }
        frame = pd.DataFrame(table).drop(columns=["output"] if size == 1 else [])
        return frame.sort_values("input", kind="stable", ignore_index=True)

    def _selected(self, fdr: float) -> np.ndarray:
        self._require_evidence()
        check_fraction("fdr", fdr)
        masks = control_fdr(self._selection.keep_prob, fdr)
        return np.flatnonzero(np.isin(self._encoding.input_mask, [ALWAYS, *masks]))

    def _sets(self, level: float) -> list[tuple[np.ndarray, float, float]]:
        sizes = ((signal, signal.set_size(level)) for signal in self._selection.signals)
        sets = [(s.masks[:n], min(s.prob[:n].sum(), 1), s.purity[n - 1]) for s, n in sizes if n]
        return sorted(sets, key=lambda found: (-round(found[1], 2), len(found[0]), found[0].min()))

    def _sets_table(self, level: float) -> pd.DataFrame:
        """Return the credible sets, with members by position."""
        self._require_evidence()
        check_fraction("level", level)
        input_mask = self._encoding.input_mask
        inputs = pd.Series(input_mask).groupby(input_mask).indices
        rows = [
            (np.concatenate([inputs[mask] for mask in masks]).tolist(), coverage, purity)
            for masks, coverage, purity in self._sets(level)
        ]
        table = pd.DataFrame(rows, columns=["members", "coverage", "purity"])
        return table.astype({"coverage": float, "purity": float})

    def _require_evidence(self) -> None:
        check_is_fitted(self)
        if self._refusal:
            raise ValueError(self._refusal)

    def _favours_dense(self) -> bool:
        return self.dense_weight_ > HIGH_DENSE_WEIGHT and any(self._selection.keep_prob < 0.5)

    def _warn_if_dense(self) -> None:
        if self._favours_dense():
            warn(
                "The evidence favours many small effects (dense_weight_ is "
                f"{self.dense_weight_:.2f}), so inputs with a low keep probability may still "
                "help to predict."
            )

    def _note(self, position: int) -> str:
        note = self._encoding.columns.notes.get(position, "")
        mask = self._encoding.input_mask[position]
        if mask == NEVER:
            return note or "Constant, so it gets no effect."
        return f"Always kept. {note}".strip() if mask == ALWAYS else note

    def _names(self, positions: Any) -> list[Any]:
        names = self._encoding.columns.names
        return [names[position] for position in positions]
