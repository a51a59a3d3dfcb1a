"""The average effect of a treatment."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from pyro_dropout._core.checks import check_choice, check_fraction
from pyro_dropout._core.notices import warn
from pyro_dropout._core.progress import shown
from pyro_dropout._estimators.classifier import DropoutClassifier
from pyro_dropout._estimators.regressor import DropoutRegressor
from pyro_dropout._treatment.effects import Effects, estimate
from pyro_dropout._treatment.trial import Trial


def treatment_effect(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    among: str = "all",
    by: Any = None,
    level: float = 0.95,
    sample_weight: Any = None,
    offset: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Return the average effect of each level of a treatment, against its first.

    It is right if either the model of y or that of the treatment is, and if X holds every
    confounder. Rows that have no counterparts in another arm are left out, with a warning.

    Parameters
    ----------
    X : DataFrame or array
        The treatment, and what was known before it.
    y : array, shape (n_rows,)
        A measurement, a count, or yes/no. An effect on yes/no is a change in probability.
    treatment : column
        With 2 to 10 levels. The first is a category's own; else "control", "placebo", "untreated",
        "none" or "no"; and else the least.
    among : {"all", "treated"}
        Over which rows the effect is averaged: all, or those that got the level.
    by : column, optional
        Gives a row for each subgroup. A number of many values is cut into quarters.
    level : float
        Of the interval.
    sample_weight, offset
        As for `DropoutRegressor.fit`.
    **options
        For the estimator of y, such as `random_effects` or `likelihood`.

    Returns
    -------
    DataFrame
        By level and subgroup: ``effect``, its interval ``lower`` to ``upper``, and the number of
        rows ``n`` that it is about. ``attrs["left_out"]`` lists the labels of the others, and
        ``attrs["event"]`` is the label whose probability a yes/no effect is on: the later one.

    Examples
    --------
    >>> import numpy as np
    >>> from pyro_dropout import treatment_effect
    >>> rng = np.random.default_rng(0)
    >>> age = rng.normal(size=400)
    >>> treated = age + rng.logistic(size=400) > 0
    >>> y = 2 * treated + 3 * age + rng.normal(size=400)
    >>> treatment_effect(np.c_[treated, age], y, 0)["effect"].round().tolist()
    [2.0]
    """
    check_choice("among", among, ("all", "treated"))
    trial = Trial.read(X, y, treatment, by, sample_weight, offset)
    found = effects_of(trial, [(among, by is not None)], level, options)
    for own in found.effects:
        warn(own.caution)
    table = pd.DataFrame(map(vars, found.effects))
    keys = {"level": trial.arm.name} | ({} if by is None else {"subgroup": found.by})
    table = table.set_index(list(keys)).rename_axis(list(keys.values()))
    table = table[["effect", "lower", "upper", "n"]]
    table.attrs["left_out"] = list(dict.fromkeys(r for own in found.effects for r in own.left_out))
    table.attrs["event"] = trial.event
    return table


def all_effects(trial: Trial, estimator: Any) -> Effects:
    """Return those that the command and the report show, under an estimator's own options."""
    given = estimator.get_params()
    names = ["effects", "random_effects", "random_state", "progress"]
    names += ["likelihood", "noise"] * (trial.event is None and "noise" in given)
    asked = [("all", False), ("treated", False)] + [("all", True)] * (trial.subgroup is not None)
    return effects_of(trial, asked, 0.95, {name: given[name] for name in names})


def effects_of(
    trial: Trial, asked: Sequence[tuple[str, bool]], level: float, options: dict[str, Any]
) -> Effects:
    check_fraction("level", level)
    # A table is often sorted by arm, and a drift would take the effect for its own.
    shared: dict[str, Any] = {"drift": None}
    own: Any = shared | ({} if trial.offset is None else {"likelihood": "poisson"}) | options
    outcome = (DropoutRegressor if trial.event is None else DropoutClassifier)(**own)
    assignment = DropoutClassifier(**shared, random_state=outcome.random_state)
    with shown("Estimating the effect", outcome.progress):
        return estimate(trial, outcome, assignment, asked, level)
