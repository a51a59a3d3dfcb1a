"""What a fit added to straight lines, and why, in plain words."""

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pyro_dropout._core.words import listing
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._encoding.times import Season, Shared
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._regression.curves.reading import shape_prob
from pyro_dropout._regression.fitted import TableFit


class Addition(NamedTuple):
    """A row of `structure_`, with its inputs by position."""

    part: str
    inputs: list[int]
    size: float
    reason: str


def structure(fit: TableFit) -> pd.DataFrame:
    encoding, names = fit.encoding, fit.encoding.columns.names
    among = fit.random.covariance if fit.random else []
    rows = [
        *_shapes(fit),
        *_changes(fit),
        *(of_shared(encoding, *own) for own in zip(encoding.shared, among, strict=True)),
        *_noise(fit),
        *map(Addition._make, fit.additions),
    ]
    table = pd.DataFrame(rows, columns=["part", "columns", "size", "reason"])
    inputs = pd.Series([[names[j] for j in row.inputs] for row in rows], dtype=object)
    return table.assign(columns=inputs).astype({"part": str, "size": float, "reason": str})


def _named(encoding: Encoding, inputs: Any) -> str:
    return listing([encoding.columns.texts[j] for j in inputs], 4, repr)


def _shapes(fit: TableFit) -> list[Addition]:
    found, scale = [], fit.encoding.target.units.scale
    for place, (inputs, prob) in enumerate(shape_prob(fit).items()):
        if prob > 0.5:
            names, size = _named(fit.encoding, inputs), _typical(fit.sizes[place] * scale)
            part, text = (
                ("pair", "{} act together") if inputs[1:] else ("curve", "The effect of {} bends")
            )
            reason = f"{text.format(names)}, with probability {prob:.2f}."
            found.append(Addition(part, list(inputs), size, reason))
    return sorted(found, key=lambda own: (own.part, -own.size))


def _changes(fit: TableFit) -> list[Addition]:
    encoding, columns, found = fit.encoding, fit.encoding.columns, []
    for mask, change in enumerate(columns.changes, encoding.n_masks + len(columns.shapes or ())):
        if (prob := cast(Any, fit.selection.sampled).keep_prob[mask]) <= 0.5:
            continue
        (j,), weights = change.inputs, fit.weights()[0][encoding.groups == mask, 0]
        name, ends = columns.texts[j], change.bases[0].knots
        reason = f"The effect of {name!r} changes with time, with probability {prob:.2f}."
        if len(ends) == 2:
            line = fit.coefficients()[0][0, columns.terms.input.tolist().index(j)]
            moved = [np.diff(change.over_time(ends, k) @ weights)[0] for k in (0, -1)]
            early, late = np.exp(line + moved / np.diff(ends))
            cuts = np.round(cast(Any, encoding.target.likelihood).cuts, 20)
            reason += f" Its hazard ratio goes from {early:.3g} up to time {cuts[0]:.3g}"
            reason += f" to {late:.3g} after {cuts[-1]:.3g}."
        found.append(Addition("change", [j], float(np.linalg.norm(weights)), reason))
    return found


def _typical(sizes: np.ndarray) -> float:
    return float(np.mean(sizes**2) ** 0.5)


def of_shared(encoding: Encoding, shared: Shared, covariance: np.ndarray) -> Addition:
    size = _typical(covariance[:, 0, 0] ** 0.5 * encoding.target.units.scale)
    if isinstance(shared, Grouping):
        reason = (
            f"Rows with the same {shared.name(encoding.columns)!r} are alike, so each of the "
            f"{shared.count:,} clusters has a level of its own. Their spread is {size:.3g}."
        )
        if shared.slopes:
            reason += f" Each also has its own slope for {_named(encoding, shared.slopes)}."
    elif isinstance(shared, Season):
        reason = (
            f"A pattern repeats each {shared.period}, by {shared.clock.name(encoding.columns)}."
        )
    else:
        clock, span = shared.clock, shared.memory * shared.step
        within = f" within each {shared.by.name(encoding.columns)!r}" if shared.by else ""
        unit = "rows" if clock is None else "days" if clock.is_dated else "of its units"
        order = "the table's order" if clock is None else clock.name(encoding.columns)
        lasting = span < np.ptp(shared.times)
        reason = (
            f"Rows that are near in {order} are alike, so the level drifts{within}, "
            + (
                f"with a memory of about {float(f'{span:.2g}'):,g} {unit}. "
                if lasting
                else "and does not return. "
            )
            + ("New rows carry on from it." if clock else "Without dates, new rows get no level.")
        )
    return Addition(shared.kind, shared.inputs, size, reason)


def _noise(fit: TableFit) -> list[Addition]:
    encoding, found = fit.encoding, []
    if size := fit.noise:
        terms = encoding.used.index[size.features[size.features >= 0]]
        inputs = list(dict.fromkeys(encoding.columns.terms.input[terms].tolist()))
        causes = ["the prediction"] * bool((size.features < 0).any())
        causes += [repr(encoding.columns.texts[j]) for j in inputs]
        ratio = float(np.exp(np.ptp(size.limits, axis=0).max()))
        reason = (
            f"The noise varies with {listing(causes, 5, str)}: its largest is {ratio:.3g} times "
            "its least. Rows count by their precision, and intervals follow it."
        )
        found.append(Addition("noise", inputs, ratio, reason))
    if form := fit.form:
        means = form.means - form.shares @ form.means
        covariance = np.tensordot(
            form.shares, form.covariances + means[..., None] * means[:, None], 1
        )
        var, own = covariance.diagonal(), form.covariances.diagonal(0, 1, 2)
        if len(form.shares) > 1:
            skew = max(form.shares @ (means**3 + 3 * means * own) / var**1.5, key=abs)
            tails = (form.shares @ (means**4 + 6 * means**2 * own + 3 * own**2) / var**2).max() - 3
            traits = [f"leans {'up' if skew > 0 else 'down'}wards"] * bool(abs(skew) > 0.3)
            traits += ["has heavy tails"] * bool(tails > 0.5)
            reason = (
                f"The noise {' and '.join(traits) or 'is not bell-shaped'}. Far rows count for "
                "less in the findings, and intervals follow its form."
            )
            found.append(Addition("noise", [], float(tails), reason))
    likelihood = fit.mixture.members[0].likelihood
    if fit.is_overdispersed:
        ratio = float((1 + array(likelihood.mean_count / fit.mixture.members[0].noise[0])).max())
        reason = (
            f"The counts vary {ratio:.3g} times as much as a Poisson's would, so they have the "
            "negative binomial's noise."
        )
        found += [Addition("noise", [], ratio, reason)] * (ratio > 1.05)
    if np.isfinite(fit.floor).any():
        reason = "The target is skewed and never negative, so no prediction or limit is."
        found.append(Addition("floor", [], 0.0, reason))
    return found


def of_shared_noise(back: np.ndarray) -> Addition:
    unit = back / np.linalg.norm(back, axis=0)
    most = float(abs(unit.T @ unit - np.eye(len(back))).max())
    reason = (
        f"The targets share their noise, with correlations of up to {most:.2f}, so what they have "
        "in common counts once."
    )
    return Addition("noise", [], most, reason)


def of_excess(ratio: float) -> Addition:
    reason = (
        f"The errors vary {ratio:.3g} times as much as the likelihood expects, so the findings "
        "count each row for that much less."
    )
    return Addition("dispersion", [], ratio, reason)


def of_weights(given: float, counted: float) -> Addition:
    reason = (
        f"The weights or repeats are not those of independent rows, so their total of {given:,.6g} "
        f"counts as {counted:,.0f} rows."
    )
    return Addition("weights", [], counted, reason)
