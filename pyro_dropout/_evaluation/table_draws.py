"""A table estimator's draws, in the user's units and under the user's names."""

from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from pyro_dropout._data.design import as_tensor
from pyro_dropout._encoding.columns import as_table
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._encoding.rows import per_row, read_weights
from pyro_dropout._evaluation.comparison import Part
from pyro_dropout._gaussian.findings import any_kept
from pyro_dropout._regression.curves.reading import shape_prob
from pyro_dropout._regression.draws import draw_mixture, prior_masks
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.mixture import Mixture
from pyro_dropout._variational.draws import Draws
from pyro_dropout._variational.export import to_inference_data

MOST_BYTES = 8 * 10**9


class UserData(NamedTuple):
    """The user's data. `outcomes` is y as (rows, targets), with classes as their positions."""

    X: Any
    y: Any
    outcomes: np.ndarray
    sample_weight: np.ndarray | None
    offset: np.ndarray | None
    given: dict[str, np.ndarray]

    @classmethod
    def read(
        cls, fit: TableFit, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any = None
    ) -> Self:
        X, target = as_table(X), fit.encoding.target
        size = X.shape[0]
        weight = read_weights(sample_weight, size)
        if offset is not None and target.classes is not None:
            raise ValueError("A classifier takes no offset.")
        if weight.all():
            outcomes = target.read(y, size)
        else:  # A row with no weight may hold a class that the fit never saw.
            outcomes, rows = np.zeros((size, len(target.names))), np.flatnonzero(weight)
            outcomes[rows] = target.read(Part(rows, X, y).y, len(rows))
        if target.likelihood.discrete:
            outcomes = outcomes.astype(np.int64)
        offset = None if offset is None else per_row("offset", offset, size)
        given = fit.encoding.given(X, y, 1.0 * outcomes, trials)
        return cls(X, y, outcomes, None if sample_weight is None else weight, offset, given)

    @property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.outcomes)) if self.sample_weight is None else self.sample_weight

    def part(self, rows: np.ndarray) -> Part:
        extra = {"sample_weight": self.sample_weight, "offset": self.offset}
        return Part(rows, self.X, self.y, **extra, trials=self.given.get("trials"))

    def given_in(self, rows: np.ndarray) -> dict[str, Any]:
        return {name: own[rows] for name, own in self.given.items()}


def simulate(
    fit: TableFit,
    data: UserData,
    rows: np.ndarray,
    count: int,
    rng: np.random.Generator,
    *,
    prior: bool = False,
    held_out: bool = False,
) -> dict[str, np.ndarray]:
    """Return the draws of `draw_mixture` for these rows, with "y" in the user's units."""
    part, target = data.part(rows), fit.encoding.target
    n_fitted = None if held_out else float(data.weight.sum())
    mixture = (
        Mixture([replace(fit.lead, weight=1)]) if prior and fit.lead.is_linear else fit.mixture
    )
    seed, draws = rng.integers(2**62), dict[str, np.ndarray]()
    spells = fit.spells(data.outcomes[rows], data.given_in(rows))
    for salt, (own, y, given) in enumerate(spells):
        x, offset = own.rows(part.X, part.extra.get("offset"), as_new=prior, **given)
        taken = x, as_tensor(target.to_model(y)).to(x.device), offset
        options: Any = {"prior": prior, "n_fitted": n_fitted, "salt": salt}
        found = draw_mixture(mixture, taken, count, np.random.default_rng(seed), **options)
        if draws:  # A time stands if it came before this period.
            cut = cast(Any, target.likelihood).cuts[salt - 1]
            found["y"] = np.where(draws["y"] <= cut, draws["y"], found["y"])
        if draws and not prior:
            found["log_likelihood"] += draws["log_likelihood"]
        draws = found
    draws["y"] *= target.units.scale
    draws["y"] += target.units.centre
    np.maximum(draws["y"], fit.floor, out=draws["y"])
    return draws


def to_arviz(fit: TableFit, data: UserData, count: int, held_out: bool, seed: int) -> Any:
    if (sampled := fit.selection.sampled) is not None:  # One model, so that all is joint.
        alone = [replace(fit.lead, weight=0), replace(fit.members[1], weight=1)]
        fit = replace(fit, members=alone, shift=None if fit.dense_weight else fit.shift)
    encoding, target = fit.encoding, fit.encoding.target
    rows, rng = np.flatnonzero(data.weight), np.random.default_rng(seed)
    _check_size(fit, len(rows), count)
    posterior, prior = (
        simulate(fit, data, rows, count, rng, prior=p, held_out=held_out) for p in (False, True)
    )
    if sampled is None:
        keep_prob = np.append(fit.selection.keep_prob, list(shape_prob(fit).values()))
        chains, masks = 1, rng.random((count, len(keep_prob))) < keep_prob
    else:
        chains, masks = sampled.evenly(count)[0], posterior["z"]
        posterior["weights"] = sampled.as_reported(posterior["weights"])
    x, _ = fit.rows(data.part(rows[:1]).X, 0)
    unfitted = prior_masks(fit.lead, x, count, int(rng.integers(2**31)))

    shapes = _shape_masks(fit)

    def parameters(draws: dict[str, np.ndarray], z: np.ndarray) -> dict[str, np.ndarray]:
        is_own = sampled is None and z is masks  # Those probabilities cover the shapes already.
        found = {"z": np.empty((count, encoding.columns.size), np.int64)}
        for kept, draw in zip(found["z"], z, strict=True):  # In turn, which saves three copies.
            by_mask = draw[: encoding.n_masks] if is_own else any_kept(draw, encoding.parents)
            kept[:] = encoding.by_input(by_mask)
        for name, own in shapes.items():
            found[f"z_{name}"] = z[:, encoding.n_masks + own.to_numpy()].astype(np.int64)
        if "random" in draws:
            found |= {name: own for name, (own, _) in _random_effects(fit, draws["random"]).items()}
        if "weights" in draws:
            coef = encoding.slopes(draws.pop("weights"))
            for name, values in [
                ("coef", coef),
                ("intercept", encoding.intercepts(coef, draws["bias"])),
            ]:
                found[name] = values if target.likelihood.n_outputs > 1 else values[..., 0]
        return found

    def outcomes(values: np.ndarray) -> dict[str, np.ndarray]:
        if data.outcomes.dtype.kind == "i":  # A prior's counts can be of any size.
            for draw in values:  # In place, since the array may take gigabytes.
                draw.view(np.int64)[:] = np.nan_to_num(draw).clip(0, 2**62).astype(np.int64)
            values = values.view(np.int64)
        return {"y": target.squeeze(values)}

    log_likelihood = posterior["log_likelihood"]
    log_likelihood -= np.log(target.units.scale).sum()  # The change to the user's units.
    log_likelihood *= data.weight[rows]
    is_time = target.likelihood.outcome == "time"
    several = ["target"] * (len(target.names) > 1)
    outputs = several or ["class"] * (target.likelihood.n_outputs > 1)
    coords = {
        "input": encoding.columns.texts,
        "term": encoding.columns.term_names(),
        "row": _row_labels(data.X, rows),
        "target": target.names,
    }
    if target.classes is not None:
        coords["class"] = list(map(str, target.classes))
    dims = {"z": ["input"], "coef": ["term", *outputs], "intercept": outputs}
    dims |= {"y": ["row", *several], "y_row": ["row"], "event": ["row"]} | {
        f"z_{name}": [name] for name in shapes
    }
    coords |= {name: list(own.index) for name, own in shapes.items()}
    for name, (_, axis) in _random_effects(fit, posterior.get("random")).items():
        dims[name], coords[axis.name] = [axis.name, *outputs], axis
    # One name cannot have two shapes, and the targets of a row are left out together.
    pointwise, observed = {"y_row" if several else "y": log_likelihood}, data.outcomes[rows]
    return to_inference_data(
        Draws(
            parameters(posterior, masks),
            outcomes(posterior.pop("y")),
            pointwise,
            {"y": abs(observed[:, 0]), "event": observed[:, 0] > 0}
            if is_time
            else outcomes(observed),
        ),
        Draws(parameters(prior, unfitted), outcomes(prior.pop("y"))),
        [fit.lead.model, fit.lead.posterior.guide],
        held_out=held_out,
        chains=chains,
        dims=dims,
        coords=coords,
    )


def _check_size(fit: TableFit, n_rows: int, count: int) -> None:
    encoding = fit.encoding
    weights = encoding.columns.terms.n_plain * encoding.target.likelihood.n_outputs
    numbers = (1 + 2 * len(encoding.target.names)) * n_rows + 2 * (len(fit.keep_prob) + weights)
    numbers += 0 if fit.random is None else fit.random.mean.size
    if (size := 8 * numbers * count) > MOST_BYTES:
        raise ValueError(
            f"{count:,} draws for {n_rows:,} rows would take {size / 1e9:.1f} GB, and the limit is "
            f"{MOST_BYTES / 1e9:g} GB. Pass num_samples={MOST_BYTES // (8 * numbers)} or less, or "
            "fewer rows."
        )


def _random_effects(fit: TableFit, draws: Any) -> dict[str, tuple[np.ndarray, pd.Index]]:
    """Return draws of the named clusters' effects in the user's units, and their labels."""
    if fit.random is None:
        return {}
    columns, target, found = fit.encoding.columns, fit.encoding.target, {}
    for shared, span in zip(fit.encoding.shared, fit.random.spans, strict=True):
        name = shared.name(columns)
        name, names, scales = name.replace(" / ", "_"), [], [1.0]
        if isinstance(shared, Grouping):
            names = [
                f"random_{name}",
                *(f"random_{columns.texts[j]}_by_{name}" for j in shared.slopes),
            ]
            scales += shared.scaling.scale.tolist()
        else:
            names = [name := name.replace(" ", "_")]
        axis, size = pd.Index(shared.labels(), name=f"{name}_level"), len(names)
        for place, scale in enumerate(scales):
            own = draws[:, span][:, place::size][:, : len(axis)] * target.units.scale / scale
            found[names[place]] = own if own.shape[-1] > 1 else own[..., 0], axis
    return found


def _shape_masks(fit: TableFit) -> dict[str, pd.Series]:
    """Return the numbers of the curves and of the pairs, by name, where there are any."""
    texts, keys = fit.encoding.columns.texts, list(shape_prob(fit))
    numbers = pd.Series(range(len(keys)), [" * ".join(texts[j] for j in key) for key in keys])
    is_pair = np.array([len(key) == 2 for key in keys], dtype=bool)
    kinds = {"curve": numbers[~is_pair], "pair": numbers[is_pair]}
    return {name: own for name, own in kinds.items() if len(own)}


def _row_labels(X: Any, rows: np.ndarray) -> Any:
    """A frame's index, if it names each row in a way that a netCDF file can hold."""
    if not isinstance(X, pd.DataFrame) or X.index.nlevels > 1 or not X.index.is_unique:
        return rows
    labels = np.asarray(X.index[rows])
    return labels if labels.dtype.kind in "iufM" else list(map(str, labels))
