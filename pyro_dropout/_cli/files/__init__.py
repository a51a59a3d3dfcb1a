"""Tables in and out, as people and spreadsheets save them.

``source`` opens a file, ``delimited`` and ``workbook`` turn it into rows, and ``layout`` finds the
table among them; ``parquet`` is a table already. ``numbers``, ``text`` and ``dating`` read
columns, and ``examples`` and ``series`` choose them for a model.

Whatever is inferred goes into ``Table.notices``; whatever is ambiguous is a
``ValueError`` that names the line and the command's option that settles it.
"""
