"""Plots of arrays and tables. Each draws on ``ax``, or on a new figure, and returns the axes."""

from pyro_dropout.plots._checks import (
    plot_calibration,
    plot_convergence,
    plot_coverage,
    plot_predictive_check,
)
from pyro_dropout.plots._curves import plot_curve, plot_pair
from pyro_dropout.plots._inputs import (
    plot_contributions,
    plot_effects,
    plot_keep_prob,
    plot_stability,
    plot_top_models,
)
from pyro_dropout.plots._series import plot_edges, plot_forecast, plot_lags, plot_responses
from pyro_dropout.plots._survival import plot_survival

__all__ = [
    "plot_calibration",
    "plot_contributions",
    "plot_convergence",
    "plot_coverage",
    "plot_curve",
    "plot_edges",
    "plot_effects",
    "plot_forecast",
    "plot_keep_prob",
    "plot_lags",
    "plot_pair",
    "plot_predictive_check",
    "plot_responses",
    "plot_stability",
    "plot_survival",
    "plot_top_models",
]
