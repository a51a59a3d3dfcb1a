"""All that a fitted model can be asked, as arrays by name."""

import pandas as pd

from pyro_dropout import DropoutSurvival, DropoutVAR


def numbers(table):
    return table.select_dtypes("number").to_numpy(float)


def answers(model, rows):
    """`rows` is a DataFrame of new rows. A series takes none."""
    if isinstance(model, DropoutVAR):
        forecast = model.forecast(6, num_samples=200)
        return {"mean": forecast.mean, "edges": model.edge_prob_, "coef": model.coefs_}
    found = {
        "keep_prob": model.keep_prob_,
        "dense_weight": model.dense_weight_,
        "coef": model.coef_,
        "intercept": model.intercept_,
        "summary": numbers(model.summary()),
        "contributions": model.contributions(rows),
        "curve": numbers(model.effect_curve(rows.columns[0])),
        "sets": numbers(model.credible_sets(0.5)),
        "models": numbers(model.top_models(3)),
        "weights of model_": model.model_.linear.weight.detach(),
        "rates of guide_": model.guide_.keep_prob()["z"].detach(),
    }
    if isinstance(model, DropoutSurvival):
        found |= {"risk": model.predict(rows), "band": model.survival_band(rows, [0.5, 1])}
    elif hasattr(model, "classes_"):
        found |= {"proba": model.predict_proba(rows), "cuts": getattr(model, "cut_points_", 0)}
    else:
        found |= {"mean": model.predict(rows), "interval": model.predict_interval(rows)}
    if model.effects == "interactions":
        found["pairs"] = numbers(model.interactions())
    return found


def as_rows(saved):
    return None if saved is None else pd.DataFrame(**saved)
