"""``pyro-dropout forecast``: from a table of series to their forecasts, as CSV."""

from typing import TYPE_CHECKING, Any

import click

from pyro_dropout._cli import options
from pyro_dropout._cli.messages import BadInput, say
from pyro_dropout._core.notices import Notices
from pyro_dropout._core.words import listing

if TYPE_CHECKING:
    import pandas as pd

    from pyro_dropout._cli.files.table import Table

TRANSFORMS = ("auto", "none", "log", "diff", "log_diff", "diff2", "log_diff2")
MOST_EDGES = 5


def _seasonal(context: click.Context, option: click.Parameter, value: str) -> int | str | None:
    if (word := value.strip().lower()) in ("auto", "none"):
        return None if word == "none" else word
    if not word.isdecimal() or not int(word):
        raise click.BadParameter("give the number of rows in a season, or 'auto' or 'none'.")
    return int(word)


@click.command()
@click.argument("data", type=options.TABLE)
@click.option(
    "--lags",
    type=click.IntRange(1),
    metavar="N",
    help="How many past periods to offer; else a season and one more, or 4. Useless ones are "
    "dropped.",
)
@click.option(
    "--steps", type=click.IntRange(1), default=8, metavar="N", help="Periods ahead; 8 unless given."
)
@options.level
@options.output("--out", "Write the CSV here, in place of standard output.")
@options.output("--report", "Write an HTML report here.")
@options.output("--edges", "Write which series predicts which here, as CSV.")
@options.share("--fdr", 0.1, "The share of the selected edges that may be there by chance.")
@click.option(
    "--transform",
    multiple=True,
    metavar="[COLUMN=]KIND",
    help=f"For all series or for one: {', '.join(TRANSFORMS)}. The default, auto, weighs "
    "logs and differences. Forecasts stay in the file's units.",
)
@click.option(
    "--seasonal",
    default="auto",
    callback=_seasonal,
    metavar="N|auto|none",
    help="The rows in a season; else from the dates. With none, no season or trend is offered.",
)
@click.option(
    "--no-conditions",
    is_flag=True,
    help="Take every row as data, and forecast from the last value of any series.",
)
@options.hidden
@options.columns("--series", "Forecast only these; else every column of numbers.")
@options.columns("--ignore", "Leave these out. Join names with commas, or repeat the option.")
@options.columns("--exog", "Inputs known ahead. Add their future rows, with the series empty.")
@click.option("--date", metavar="COLUMNS", help="The dates, perhaps as Date,Time; else inferred.")
@click.option(
    "--date-format", metavar="FORM", help="Such as %d/%m/%Y, spreadsheet or unix; else inferred."
)
@options.seed
@options.reading
def forecast(
    data: str,
    lags: int | None,
    steps: int,
    level: float,
    out: str | None,
    report: str | None,
    edges: str | None,
    fdr: float,
    transform: tuple[str, ...],
    seasonal: int | str | None,
    no_conditions: bool,
    hidden: tuple[int, ...],
    series: tuple[str, ...],
    ignore: tuple[str, ...],
    exog: tuple[str, ...],
    date: str | None,
    date_format: str | None,
    seed: int,
    **reading: Any,
) -> None:
    """Forecast the series in DATA, each from the past of all.

    DATA has a row for each period and a column for each series. The CSV has a row for each series
    and period ahead, with its date, `series`, `step`, `forecast` (the median), `lower` and `upper`.
    To ask "what if", put future values of some series in rows below the data.

    \b
      pyro-dropout forecast series.csv --steps 8
    """
    from pyro_dropout._cli.files.series import for_forecast, split
    from pyro_dropout._cli.files.write import write_csv

    options.check_outputs([data], out=out, report=report, edges=edges)
    table = options.read(data, **reading)
    inputs = table.find_all(exog, "--exog")
    frame = for_forecast(
        table,
        date=date,
        date_format=date_format,
        series=[*series, *inputs] if series else (),
        ignore=ignore,
    )
    history, given, past, future = split(frame, inputs, steps, not (no_conditions or hidden))
    if given is not None:
        rows = "row" if len(given) == 1 else f"{len(given)} rows"
        table.note(
            f"The forecast is conditional on the values of {listing(given)} in the last {rows}, "
            "where other series have none. --no-conditions takes those as data."
        )
    elif hidden and not no_conditions and history.iloc[-1].isna().any():
        table.note("A network takes no conditions, so every row is taken as data.")
    kinds = _transforms(table, history, transform)
    _check_limits(history, lags, seasonal, steps, hidden)

    from pyro_dropout import DropoutVAR

    settings: Any = {"transform": kinds, "seasonal": seasonal, "hidden_layer_sizes": hidden}
    model = DropoutVAR(lags or "auto", **settings, random_state=seed).fit(history, past)
    notes = table.notices.texts()
    say([*notes, *model.notices_, _strongest(model.select(fdr), history.shape[1], fdr)])
    ahead = {"steps": steps, "exog_future": future, "given": given}
    results = _rows(model.forecast(**ahead), level, frame.index.name)
    if edges:
        every = model.edges(min_prob=0)
        chosen = model.select(fdr).set_index(["source", "target"]).index
        every["selected"] = every.set_index(["source", "target"]).index.isin(chosen)
        write_csv(every, edges)
        say([f"Wrote the edges to {edges}."])
    if report:
        model.report(history, report, exog=past, fdr=fdr, notes=notes, **ahead)
        say([f"Wrote the report to {report}."])
    write_csv(results, out)


def _transforms(table: "Table", history: "pd.DataFrame", asked: tuple[str, ...]) -> dict[str, str]:
    default, named = "auto", {}
    for text in asked:
        column, _, kind = text.rpartition("=")
        if (kind := kind.strip().lower().replace("-", "_")) not in TRANSFORMS:
            raise BadInput(f"--transform {text}: choose from {', '.join(TRANSFORMS)}.")
        if not column:
            default = kind
        for name in table.find_all([column] if column else [], "--transform"):
            if name not in history:
                raise BadInput(f"--transform names {name!r}, which is not one of the series.")
            named[name] = kind
    return dict.fromkeys(history, default) | named


def _check_limits(
    history: "pd.DataFrame", lags: int | None, seasonal: Any, steps: int, hidden: tuple[int, ...]
) -> None:
    from pyro_dropout._cli.files.series import check_size
    from pyro_dropout._data.spacing import arrange
    from pyro_dropout._series.seasons import choose_lags

    calendar = arrange(history.index, Notices())[2]
    lags = lags or choose_lags(seasonal, calendar, [history.to_numpy()])
    check_size(history, lags, steps)
    options.check_network(hidden, lags * history.shape[1], history.shape[1])


def _strongest(edges: "pd.DataFrame", n_series: int, fdr: float) -> str:
    if n_series == 1:
        return "Forecast the one series from its own past."
    if edges.empty:
        return f"No series clearly helps to predict another, at a false discovery rate of {fdr:g}."
    listed = ", ".join(
        f"{edge.source} -> {edge.target} ({min(edge.probability, 0.99):.2f})"
        for edge in edges.head(MOST_EDGES).itertuples()
    )
    more = f", and {len(edges) - MOST_EDGES:,} more" if len(edges) > MOST_EDGES else ""
    return f"Help to predict another series, at a false discovery rate of {fdr:g}: {listed}{more}."


def _rows(ahead: Any, level: float, date_column: Any) -> "pd.DataFrame":
    """A row for each series and step. The forecast is the median, which logs do not distort."""
    median = ahead.median
    by_step = median.set_axis(range(1, len(median) + 1)).unstack()
    rows = by_step.rename_axis(["series", "step"]).reset_index(name="forecast")
    rows["lower"], rows["upper"] = (end.unstack().to_numpy() for end in ahead.interval(level))
    if date_column is not None:
        name = "date" if date_column in rows else date_column
        rows.insert(0, name, median.index[rows["step"] - 1])
    return rows
