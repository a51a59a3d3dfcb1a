"""A `TableFit` as plain values and arrays. Every field is named here; see docs/format.md."""

from typing import Any

import numpy as np
import torch

from pyro_dropout._core.notices import Notice, Notices
from pyro_dropout._core.params import to_arrays, to_tensors
from pyro_dropout._data.extremes import Usual
from pyro_dropout._data.scaling import Scaling
from pyro_dropout._encoding.columns import Columns
from pyro_dropout._encoding.encoding import Encoding
from pyro_dropout._encoding.groupings import Grouping
from pyro_dropout._encoding.scaling import UsedTerms
from pyro_dropout._encoding.shapes import Basis, Change, Shape
from pyro_dropout._encoding.targets import Target
from pyro_dropout._encoding.times import Clock, Drift, Season, Shared
from pyro_dropout._gaussian.clusters import Random
from pyro_dropout._gaussian.findings import Selection, Signal
from pyro_dropout._gaussian.ridge import Ridge
from pyro_dropout._gaussian.sampled import Sampled
from pyro_dropout._models.glm import GLM
from pyro_dropout._models.mlp import MLP
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.member import Guided, Member, Solved
from pyro_dropout._regression.noise import Form, Size
from pyro_dropout._variational.posterior import Posterior
from pyro_dropout.guides._fixed import restored, saved_origin
from pyro_dropout.likelihoods._registry import describe, fresh, rebuild

State = dict[str, Any]
_PLAIN = ["refusal", "n_iter", "converged", "extras", "shift", "sizes", "cautions", "lacks"]
_PLAIN += ["floor", "is_overdispersed"]
_DRIFT = ("series", "times", "step", "memory")
_RIDGE = ("mean", "basis", "var", "rest", "noise")
_RANDOM = ("covariance", "mean", "doubt", "lean")
_NOISE = ("features", "knots", "values", "limits", "is_whole")
_SAMPLED = ("keep_prob", "keep_prob_se", "mean", "noise", "masks", "weights", "bias")


def table_state(fit: TableFit) -> State:
    found = fit.selection
    signals = [(signal.masks, signal.prob, signal.purity) for signal in found.signals]
    return {
        "encoding": _encoding_state(fit.encoding),
        "members": list(map(_member_state, fit.members)),
        "selection": {
            "keep_prob": found.keep_prob,
            "effect": found.effect,
            "effect_scale": found.effect_scale,
            # One array for each field, since a file member for each of many signals would be slow.
            "signals": [np.concatenate(parts) for parts in zip(*signals, strict=True)],
        },
        "signal_sizes": [len(signal.masks) for signal in found.signals],
        "sampled": found.sampled and _sampled_state(found.sampled),
        "random": fit.random and {name: getattr(fit.random, name) for name in _RANDOM},
        "noise": fit.noise and {name: getattr(fit.noise, name) for name in _NOISE},
        "form": fit.form and fit.form._asdict(),
        "additions": list(map(list, fit.additions)),
        **{name: getattr(fit, name) for name in _PLAIN},
    }


def table_from_state(owner: str, state: State) -> TableFit:
    encoding = _encoding(state["encoding"], state["members"][0]["arguments"]["n_outputs"])
    found, starts = state["selection"], np.cumsum(state["signal_sizes"], dtype=int)[:-1]
    fields = (np.split(joined, starts) for joined in found["signals"])
    signals = [Signal(*parts) for parts in zip(*fields, strict=True)]
    known = found["keep_prob"], found["effect"], found["effect_scale"]
    sampled = state["sampled"] and _sampled(state["sampled"], encoding.groups, *known[1:])
    members = [_member(member, encoding, sampled) for member in state["members"]]
    added: State = {name: state[name] for name in (*_PLAIN, "additions")}
    for key, kind in [("random", Random), ("noise", Size), ("form", Form)]:
        added[key] = state[key] and kind(**state[key])
    return TableFit(owner, encoding, members, Selection(*known, signals, sampled), **added)


def _sampled_state(sampled: Sampled) -> State:
    return {name: getattr(sampled, name) for name in _SAMPLED} | {"z": np.packbits(sampled.z, -1)}


def _sampled(state: State, groups: np.ndarray, effect: np.ndarray, scale: np.ndarray) -> Sampled:
    z = np.unpackbits(state["z"], -1, count=len(state["masks"])).astype(bool)
    own = {name: state[name] for name in _SAMPLED} | {"z": z}
    return Sampled(groups, effect=effect, effect_scale=scale, **own)


def _encoding_state(encoding: Encoding) -> State:
    columns, used, target = encoding.columns, encoding.used, encoding.target
    general = [(None, notice.text) for notice in columns.notices.all if notice.about is None]
    return {
        "columns": {
            "size": columns.size,
            "labels": columns.labels,
            "categories": list(columns.categories.items()),
            "ignored": columns.ignored,
            "times": columns.times,
            "flagged": columns.flagged,
            "fill": columns.fill,
            "notes": [*columns.notices.by_input().items(), *general],
            "ranges": columns.ranges,
            "usual": [(position, *usual) for position, usual in columns.usual.items()],
            "held": list(columns.held),
            "day_first": columns.day_first,
            "dates": columns.dates,
            "shapes": columns.shapes and list(map(_shape_state, columns.shapes)),
            "changes": [_shape_state(own) | {"course": own.course} for own in columns.changes],
        },
        "scaling": {
            "used": used.index,
            "centre": used.scaling.centre,
            "scale": used.scaling.scale,
            "deviation": used.deviation,
            "mostly_zero": used.mostly_zero,
            "among": used.among,
        },
        "target": {
            "likelihood": describe(target.likelihood),
            "names": target.names,
            "classes": target.classes,
            "centre": target.units.centre,
            "scale": target.units.scale,
        },
        "input_mask": encoding.input_mask,
        "has_offset": encoding.has_offset,
        "shared": list(map(_shared_state, encoding.shared)),
        "strata": encoding.strata and _grouping_state(encoding.strata),
    }


def _encoding(state: State, n_outputs: int) -> Encoding:
    x, used, y = state["columns"], state["scaling"], state["target"]
    notices = Notices(Notice(text, position) for position, text in x["notes"])
    kinds = dict(x["categories"]), x["ignored"], x["times"], x["flagged"]
    scaling, units = (Scaling(part["centre"], part["scale"]) for part in (used, y))
    usual = {position: Usual(*ends) for position, *ends in x["usual"]}
    shapes = x["shapes"] and list(map(_shape, x["shapes"]))
    return Encoding(
        Columns(
            x["size"],
            x["labels"],
            x["fill"],
            *kinds,
            notices,
            x["ranges"],
            shapes,
            usual,
            x["held"],
            x["day_first"],
            x["dates"],
            [Change(**vars(_shape(own)), course=own["course"]) for own in x["changes"]],
        ),
        UsedTerms(used["used"], scaling, used["deviation"], used["mostly_zero"], used["among"]),
        Target(rebuild(y["likelihood"], n_outputs), y["names"], y["classes"], units),
        state["input_mask"],
        state["has_offset"],
        list(map(_shared, state["shared"])),
        state["strata"] and _grouping(state["strata"]),
    )


def _shared_state(own: Shared) -> State:
    if isinstance(own, Grouping):
        return {"kind": own.kind, **_grouping_state(own)}
    state = {"kind": own.kind, "clock": own.clock and [own.clock.column, own.clock.is_dated]}
    if isinstance(own, Season):
        return state | {"period": own.period, "waves": own.waves}
    by = {"by": own.by and _grouping_state(own.by)}
    return state | by | {name: getattr(own, name) for name in _DRIFT}


def _shared(state: State) -> Shared:
    if state["kind"] == Grouping.kind:
        return _grouping(state)
    if state["kind"] == Season.kind:
        return Season(Clock(*state["clock"]), state["period"], state["waves"])
    by = state["by"] and _grouping(state["by"])
    return Drift(Clock(*state["clock"]), by, *(state[name] for name in _DRIFT))


def _grouping_state(grouping: Grouping) -> State:
    return {
        "inputs": grouping.inputs,
        "slopes": grouping.slopes,
        "levels": grouping.levels,
        "count": grouping.count,
        "centre": grouping.scaling.centre,
        "scale": grouping.scaling.scale,
    }


def _grouping(state: State) -> Grouping:
    scaling = Scaling(state["centre"], state["scale"])
    return Grouping(state["inputs"], state["slopes"], state["levels"], state["count"], scaling)


def _shape_state(shape: Shape) -> State:
    return {
        "inputs": list(shape.inputs),
        "bases": [{"knots": basis.knots, "table": basis.table} for basis in shape.bases],
        "functions": shape.functions,
        "variance": shape.variance,
    }


def _shape(state: State) -> Shape:
    bases = [Basis(basis["knots"], basis["table"]) for basis in state["bases"]]
    return Shape.of(state["inputs"], bases, state["functions"], state["variance"])


def _member_state(member: Member) -> State:
    if isinstance(member, Guided):
        return _guided_state(member)
    state = {"weight": member.weight, "likelihood": to_arrays(member.likelihood.state_dict())}
    if isinstance(member.weights, Sampled):
        return {"kind": "sampled", "doubt": member.doubt, **state}
    return {"kind": "ridge", **state, **{name: getattr(member.weights, name) for name in _RIDGE}}


def _member(state: State, encoding: Encoding, sampled: Sampled) -> Member:
    if state["kind"] == "guided":
        return _guided(state, encoding)
    likelihood = fresh(encoding.target.likelihood, encoding.target.likelihood.n_outputs).double()
    likelihood.load_state_dict(to_tensors(state["likelihood"]))
    if state["kind"] == "sampled":
        return Solved(sampled, likelihood, state["weight"], state["doubt"])
    return Solved(Ridge(**{name: state[name] for name in _RIDGE}), likelihood, state["weight"])


def _guided_state(member: Guided) -> State:
    model, posterior = member.model, member.posterior
    layer = model.linear if member.is_linear else model.layers[0]
    if member.is_linear:
        kind = "restricted_glm" if model.restricted else "glm"
        own = {"fit_intercept": layer.bias is not None, "ridge": layer.ridge}
        own["group_slab"] = model.occam and layer.slab.of_groups is not None
    else:
        kind, names = "mlp", ("hidden_layer_sizes", "activation", "unit_prior_keep")
        own = {name: getattr(model, name) for name in names} | {"per_weight": layer.per_weight}
    return {
        "kind": "guided",
        "is_dense": member.is_dense,
        "weight": member.weight,
        "padding": member.padding,
        "model": kind,
        "arguments": {
            "n_features": model.n_features,
            "likelihood": describe(model.likelihood),
            "occam": model.occam,
            "n_outputs": model.likelihood.n_outputs,
            **to_arrays({"groups": layer.groups.index, "prior_keep": layer.prior.given}),
            **own,
        },
        "parameters": to_arrays(model.state_dict()),
        "keep_prob": to_arrays(posterior.keep_prob()),
        **to_arrays(
            {
                "variance": layer.slab.given[:, 0]
                if model.occam and layer.slab.given is not None
                else None
            }
        ),
        "losses": np.array(posterior.losses),
        **saved_origin(posterior.guide),
        "elbo": float(posterior.elbo),
        "converged": bool(posterior.converged),
    }


def _guided(state: State, encoding: Encoding) -> Guided:
    """Whatever its guide was, a `FixedGuide` now holds the same distribution."""
    arguments, parameters = dict(state["arguments"]), to_tensors(state["parameters"])
    arguments["likelihood"] = rebuild(arguments["likelihood"], arguments["n_outputs"])
    is_divided = state["model"] != "mlp" and arguments.pop("group_slab")
    model: Any = {"glm": GLM, "restricted_glm": GLM, "mlp": MLP}[state["model"]](**arguments)
    model.restricted = state["model"] == "restricted_glm"
    if is_divided:
        model.linear.slab.divide(torch.from_numpy(encoding.slabs[: model.n_features]))
    if state["variance"] is not None:
        model.linear.slab.fix(torch.from_numpy(state["variance"]))
    model.to(next(iter(parameters.values())).dtype).load_state_dict(parameters)
    guide = restored(model, to_tensors(state["keep_prob"]), state)
    record = {key: state[key] for key in ("elbo", "converged")}
    posterior = Posterior(model, guide, losses=state["losses"].tolist(), **record)
    return Guided(posterior, state["weight"], state["is_dense"], state["padding"])
