"""``pyro-dropout forecast``: from a table of series to their forecasts, as CSV."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyro_dropout._cli import options
from pyro_dropout._cli.messages import BadInput, on_terminal, say

if TYPE_CHECKING:
    import pandas as pd

    from pyro_dropout._cli.files import Table

TRANSFORMS = ("auto", "none", "log", "diff", "log_diff", "diff2", "log_diff2")
MAX_COEFFICIENTS = 1_000_000
MAX_FORECASTS = 10_000
MOST_EDGES = 5

#: Unasked, a season's worth of lags is offered only up to so many coefficients, and cells.
UNASKED_COEFFICIENTS, UNASKED_CELLS = 50_000, 5_000_000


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
    default=4,
    metavar="N",
    help="How many past periods to offer; else a season and one more, or 4. Useless ones are "
    "dropped.",
)
@options.count("--steps", 8, "How many periods to forecast.")
@options.level
@options.output("--out", "Write the CSV here, in place of standard output.")
@options.output("--report", "Write an HTML report here.")
@options.output("--edges", "Write which series predicts which here, as CSV.")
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
    lags: int,
    steps: int,
    level: float,
    out: str | None,
    report: str | None,
    edges: str | None,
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
    from pyro_dropout._cli import files

    options.check_outputs([data], out=out, report=report, edges=edges)
    table = options.read(data, **reading)
    inputs = table.find_all(exog, "--exog")
    frame = files.for_forecast(
        table,
        date=date,
        date_format=date_format,
        series=[*series, *inputs] if series else (),
        ignore=ignore,
    )
    history, given, past, future = _split(frame, inputs, steps, not (no_conditions or hidden))
    if given is not None:
        table.note(_about_conditions(given))
    elif hidden and not no_conditions and history.iloc[-1].isna().any():
        table.note("A network takes no conditions, so every row is taken as data.")
    kinds = _transforms(table, history, transform)
    if click.get_current_context().get_parameter_source("lags") is ParameterSource.DEFAULT:
        lags = max(lags, _seasonal_lags(history, seasonal))
    _check_size(history, lags, steps)
    options.check_network(hidden, lags * history.shape[1], history.shape[1])

    from pyro_dropout import DropoutVAR

    model = DropoutVAR(
        lags,
        transform=kinds,
        seasonal=seasonal,
        hidden_layer_sizes=hidden,
        progress=on_terminal(),
        random_state=seed,
    ).fit(history, past)
    notes = table.notices.texts()
    say([*notes, *model.notices_, _strongest(model.edges(), history.shape[1])])
    ahead = {"steps": steps, "exog_future": future, "given": given}
    results = _rows(model.forecast(**ahead), level, frame.index.name)
    if edges:
        files.write_csv(model.edges(min_prob=0), edges)
        say([f"Wrote the edges to {edges}."])
    if report:
        model.report(history, report, exog=past, notes=notes, **ahead)
        say([f"Wrote the report to {report}."])
    files.write_csv(results, out)


def _split(
    frame: "pd.DataFrame", inputs: list[str], steps: int, conditions: bool
) -> tuple[Any, Any, Any, Any]:
    """The series up to the end of the data and any values below, and likewise the known inputs."""
    if absent := [name for name in inputs if name not in frame]:
        raise BadInput(f"--exog names {absent[0]!r}, which was not read as a column of numbers.")
    series = frame.drop(columns=inputs)
    known = series.notna().to_numpy()
    ends = (len(known) - known[::-1].argmax(0))[known.any(0)]
    if not len(ends):
        raise BadInput("No series with any values is left to forecast.")
    last = ends.max()
    # A few series that stopped long ago do not end the data.
    recent = ends >= last - (steps if conditions else 0)
    if conditions and 2 * recent.sum() <= len(ends):
        end = ends[~recent].max()
        raise BadInput(
            f"{series.columns[known[last - 1].argmax()]!r} goes on for {last - end} rows below "
            f"the data, so its values are conditions beyond the horizon. Raise --steps to "
            f"{last - end}, or pass --no-conditions to take them as data."
        )
    end = ends[recent].min()
    whole = known[:end, known.any(0)][:, recent].all(1).nonzero()[0] + 1
    if end < last and len(whole) and whole[-1] >= last - steps:
        end = whole[-1]  # Conditions on one series may lie below a gap in it.
    given = series.iloc[end:last].dropna(axis=1, how="all") if end < last else None
    if not inputs:
        return series.iloc[:end], given, None, None
    if len(frame) - end < steps:
        raise BadInput(
            f"--steps {steps} needs the values of --exog in {steps} more rows after the series "
            f"end; the file has {len(frame) - end}."
        )
    return series.iloc[:end], given, frame[inputs].iloc[:end], frame[inputs].iloc[end : end + steps]


def _about_conditions(given: "pd.DataFrame") -> str:
    from pyro_dropout._core.words import listing

    rows = "row" if len(given) == 1 else f"{len(given)} rows"
    return (
        f"The forecast is conditional on the values of {listing(list(given))} in the last {rows}, "
        "where other series have none. --no-conditions takes those as data."
    )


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


def _seasonal_lags(history: "pd.DataFrame", seasonal: int | str | None) -> int:
    """The lags that let a season drift, or 0 if the table is too short or too large for them."""
    from pyro_dropout._core.notices import Notices
    from pyro_dropout._data.spacing import arrange
    from pyro_dropout._series.seasons import usual_period

    if isinstance(seasonal, str):
        seasonal = usual_period(arrange(history.index, Notices())[2])
    lags, (rows, width) = (seasonal or 0) + 1, history.shape
    is_small = lags * width**2 <= UNASKED_COEFFICIENTS and lags * history.size <= UNASKED_CELLS
    return lags if is_small and min(rows, *history.count()) >= 3 * lags else 0


def _check_size(history: "pd.DataFrame", lags: int, steps: int) -> None:
    from pyro_dropout._cli.files.options import check_cells

    rows, width = history.shape
    advice = "Choose fewer with --series, or lower"
    check_cells(rows * width * lags, f"{rows:,} rows x {width:,} series x {lags:,} lags")
    if lags * width**2 > MAX_COEFFICIENTS:
        raise BadInput(
            f"{width:,} series at {lags:,} lags are over the limit of {MAX_COEFFICIENTS:,} "
            f"coefficients. {advice} --lags."
        )
    if steps * width > MAX_FORECASTS:
        raise BadInput(
            f"{width:,} series x {steps:,} steps is over the limit of {MAX_FORECASTS:,} "
            f"forecasts. {advice} --steps."
        )


def _strongest(edges: "pd.DataFrame", n_series: int) -> str:
    if n_series == 1:
        return "Forecast the one series from its own past."
    if edges.empty:
        return "No series is likely to help predict another."
    listed = ", ".join(
        f"{edge.source} -> {edge.target} ({min(edge.probability, 0.99):.2f})"
        for edge in edges.head(MOST_EDGES).itertuples()
    )
    more = f", and {len(edges) - MOST_EDGES:,} more" if len(edges) > MOST_EDGES else ""
    return f"Likely to help predict another series: {listed}{more}."


def _rows(ahead: Any, level: float, date_column: Any) -> "pd.DataFrame":
    """A row for each series and step. The forecast is the median, which logs do not distort."""
    import numpy as np
    import pandas as pd

    median = ahead.median
    steps, width = median.shape
    lower, upper = ahead.interval(level=level)
    values = {"forecast": median, "lower": lower, "upper": upper}
    rows = pd.DataFrame(
        {
            "series": np.repeat(median.columns, steps),
            "step": np.tile(np.arange(1, steps + 1), width),
            **{name: frame.to_numpy().T.ravel() for name, frame in values.items()},
        }
    )
    if date_column is not None:
        name = "date" if date_column in rows else date_column
        rows.insert(0, name, median.index[rows["step"] - 1])
    return rows
