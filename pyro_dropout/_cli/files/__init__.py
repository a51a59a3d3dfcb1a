"""Tables in and out, as people and spreadsheets save them.

``source`` opens a file, ``delimited`` and ``workbook`` turn it into rows, and ``layout`` finds the
table among them; ``parquet`` is a table already. ``numbers``, ``text`` and ``dating`` read
columns, and ``examples`` and ``series`` choose them for a model.

Whatever is inferred goes into ``Table.notices``; whatever is ambiguous is a
``ValueError`` that names the line and the command's option that settles it.
"""

from pyro_dropout._cli.files.examples import Examples, for_fit, for_predict, identifiers
from pyro_dropout._cli.files.layout import read_table
from pyro_dropout._cli.files.options import ReadOptions
from pyro_dropout._cli.files.roles import amounts, group_labels
from pyro_dropout._cli.files.series import for_forecast
from pyro_dropout._cli.files.source import check_model
from pyro_dropout._cli.files.table import Table
from pyro_dropout._cli.files.write import write_csv

__all__ = [
    "Examples",
    "ReadOptions",
    "Table",
    "amounts",
    "check_model",
    "for_fit",
    "for_forecast",
    "for_predict",
    "group_labels",
    "identifiers",
    "read_table",
    "write_csv",
]
