"""One self-contained HTML page from arrays and tables. The words are in the templates."""

from pyro_dropout._evaluation.report.page import Training
from pyro_dropout._evaluation.report.scores import ClassForecasts, ValueForecasts
from pyro_dropout._evaluation.report.series import Backtest, SeriesResults, write_series_report
from pyro_dropout._evaluation.report.table import Selection, TableResults, write_table_report

__all__ = [
    "Backtest",
    "ClassForecasts",
    "Selection",
    "SeriesResults",
    "TableResults",
    "Training",
    "ValueForecasts",
    "write_series_report",
    "write_table_report",
]
