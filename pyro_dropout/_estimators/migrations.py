"""Saved states of earlier formats, turned into the present one. No other code knows of them."""

from typing import Any

import numpy as np

State = dict[str, Any]


def migrate(kind: str, version: int, state: State) -> None:
    """Make a state what the present release would have saved."""
    if version < 3 and kind == "DropoutVAR":
        _series_to_3(state)
    elif version < 3 and kind in ("DropoutClassifier", "DropoutRegressor", "DropoutSurvival"):
        _table_to_3(state)


def _fill(state: State, **missing: Any) -> None:
    state.update(missing | state)


def _complete(state: State) -> None:
    """Give a table the fields that format 2 added."""
    _fill(state["parameters"], effects="linear", random_effects=None)
    _fill(state, sampled=None, sampled_predicts=False, shift=None, sizes=None, cautions=[])
    _fill(state, random=None, noise=None, extras={})
    _fill(state["encoding"], groupings=[], wide=None)
    columns = state["encoding"]["columns"]
    _fill(columns, times=[], ranges=None, usual=[], held=[], shapes=None)
    for member in state["members"]:
        _fill(member, padding=0)


def _table_to_3(state: State) -> None:
    """The sampled posterior and the dense fit become members of their own."""
    _complete(state)
    encoding, members = state["encoding"], state["members"]
    columns, wide, state["lacks"] = encoding["columns"], encoding.pop("wide"), None
    if columns["ranges"] is None:
        columns["ranges"] = np.tile([[-np.inf], [np.inf]], columns["size"])
        state["lacks"] = "This model's release kept no ranges and no joint draws. Fit again."
    shaped = np.concatenate([[], *(shape["variance"] for shape in columns["shapes"] or ())])
    plain = np.zeros(len(encoding["scaling"]["used"]) - len(shaped)) if wide is None else wide
    encoding["scaling"]["among"] = np.full(len(encoding["scaling"]["used"]), -1)
    encoding["shared"] = [{"kind": "clusters", **own} for own in encoding.pop("groupings")]
    state.update(form=None, floor=-np.inf, is_overdispersed=False, additions=[])
    state["noise"] = state["noise"] and _size(**state["noise"])
    columns |= {"day_first": [], "dates": [], "changes": []}
    encoding["strata"] = None
    _as_it_was_fitted(state["parameters"], members[0]["model"] == "mlp")
    state["n_iter"] = max(len(member["losses"]) for member in members)
    state["converged"] = all(member["converged"] for member in members)
    for place, member in enumerate(members):
        kind, components = member.pop("kind"), member.pop("components")
        variance = np.append(plain, shaped) * (kind == "sparse")
        _fill(member, set_by_hand=False, blocks={}, variance=variance if variance.any() else None)
        if member["model"] != "mlp":
            _fill(member["arguments"], group_slab=False)
        member.update(kind="guided", is_dense=kind in ("dense", "dropout"))
        members[place] = _ridge(member, **components) if components else member
    if state["sampled"] is not None:
        lead = members[0]
        weight = lead["weight"] * state["sampled_predicts"]
        own = {"kind": "sampled", "weight": weight, "doubt": 1.0, "likelihood": _likelihood(lead)}
        members.insert(1, own)
        lead["weight"] -= weight
    del state["sampled_predicts"]


def _as_it_was_fitted(parameters: State, is_network: bool) -> None:
    """Nothing was added unasked, but for a network's noise."""
    parameters["drift"] = None
    if parameters.get("noise") == "auto" and not is_network:
        parameters["noise"] = "constant"


def _size(columns: Any, limits: Any, weights: Any) -> State:
    """The noise was a line in some columns, in each output's mean, and in the means' squares."""
    k, knots, values = weights.shape[1], [], []
    for j in range(len(columns) + k):
        own = limits[:, j]
        if is_mean := j >= len(columns):
            squares = limits[:, j + k]
            bends = np.outer([-1, 1], squares**0.5).ravel()
            own = np.unique([*np.linspace(bends.min(), bends.max(), 20_001), *bends, *own])
        knots.append(own)
        values.append(np.outer(own.clip(*limits[:, j]), weights[j]))
        if is_mean:
            values[-1] += np.outer((own**2).clip(*squares), weights[j + k])
    values[0] += weights[-1]
    features = np.append(columns, np.arange(-k, 0))
    lines = {"features": features, "knots": knots, "values": values}
    return {**lines, "limits": limits[:, -k:], "is_whole": False}


def _likelihood(member: State) -> State:
    pairs = member["parameters"].items()
    return {k.removeprefix("likelihood."): v for k, v in pairs if k.startswith("likelihood.")}


def _ridge(member: State, unmasked: Any, directions: Any, explained: Any) -> State:
    """Its model took the unmasked columns, the components, and the length of what is outside."""
    parameters, count = member["parameters"], len(explained)
    padding = (0, member["padding"]), (0, 0)
    basis = np.hstack([np.zeros((len(unmasked), count)), directions])
    basis[unmasked] = np.hstack([np.eye(count), -explained])
    var = np.exp(2 * parameters["linear.log_scale"].astype(float))
    rest = np.outer(~unmasked, var[-1]) * (directions.shape[1] < (~unmasked).sum())
    mean, var[-1] = np.pad(basis @ parameters["linear.weight"][:-1], padding), 0
    return {
        "kind": "ridge",
        "weight": member["weight"],
        "likelihood": _likelihood(member),
        "mean": np.vstack([mean, parameters.get("linear.bias", var[-1])]),
        "basis": np.pad(basis, padding),
        "var": var,
        "rest": np.pad(rest, padding),
        "noise": np.ones(var.shape[1]),
    }


def _series_to_3(state: State) -> None:
    """The systems become one list, and no field is left out."""
    _fill(state["params"], seasonal=None, max_steps=None)
    state["systems"] = [state.pop("system"), *state.pop("others", ())]
    _fill(state, weights=[1])
    for system in state["systems"]:
        _fill(system, set_by_hand=False, blocks={}, sampled=None)
        _fill(system["units"], pattern=None)
        if pattern := system["units"]["pattern"]:
            period, parameters = pattern["terms"].pop("period"), system["parameters"]
            pattern["terms"]["lengths"] = [float(period)] * (period > 1)
            for name in parameters.keys() & {"terms.power", "terms.prior.given"}:  # Now by mask.
                parameters[name] = parameters[name] * np.ones(pattern["offered"].shape)
    covariance = state["findings"]["sigma_u"]
    spread = covariance.diagonal() ** 0.5
    scale, rows = np.outer(spread, spread), state["systems"][0]["n_rows"]
    correlation = np.divide(covariance, scale, out=np.eye(len(scale)), where=scale > 0)
    state["stops_at_zero"] = np.zeros(len(scale), bool)
    state["together"] = {"correlation": correlation, "rows": rows * (scale > 0)}
    if isinstance(kinds := state["params"]["transform"], dict):  # Those left out were in levels.
        names = state["systems"][0]["units"]["names"]["labels"]
        state["params"]["transform"] = [kinds.get(name) for name in names]
