"""``pyro-dropout predict``: from a saved model and new rows to CSV."""

from typing import TYPE_CHECKING, Any

import click

from pyro_dropout._cli import options
from pyro_dropout._cli.messages import BadInput, say, working_on
from pyro_dropout._core.words import count, quote

if TYPE_CHECKING:
    import pandas as pd

    from pyro_dropout._cli.files.table import Table


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("data", type=options.TABLE)
@options.output("--out", "Write the CSV here, in place of standard output.")
@options.level
@options.columns("--keep", "Copy these beside the predictions; else any ID columns.")
@click.option("--exposure", metavar="COLUMN", help="For counts; else the column named in the fit.")
@click.option("--times", metavar="NUMBERS", help="For survival: when, joined with commas.")
@click.option("--explain", is_flag=True, help="Add what each input contributes to each row.")
@options.reading
def predict(
    model: str,
    data: str,
    out: str | None,
    level: float,
    keep: tuple[str, ...],
    exposure: str | None,
    times: str | None,
    explain: bool,
    **reading: Any,
) -> None:
    """Predict each row of DATA with a saved MODEL, as CSV.

    Columns are matched by name. A classifier writes `prediction` and a `prob_` column for each
    class; a regressor writes `prediction`, `lower` and `upper`; a survival model writes `risk`,
    and for each time `survival_`, `lower_` and `upper_` columns. With --explain, the
    `contribution_` columns of a row add up to its prediction, or to about its log-odds or
    logarithm.

    \b
      pyro-dropout predict model.pdo new.csv > predictions.csv
    """
    import pandas as pd

    from pyro_dropout._cli.files import examples, source, write

    options.check_outputs([model, data], out=out)
    working_on(model)
    source.check_model(model)

    from pyro_dropout import load

    fitted = load(model)
    if hasattr(fitted, "forecast"):
        raise BadInput(f"{model} is a model of series, which has no rows to predict.")
    remembered = fitted._fit_record.extras
    reading["missing"] = (*reading["missing"], *remembered.get("missing", ()))
    table = options.read(data, **reading)
    table.thousands_points = remembered.get("thousands_points", False)
    columns, every = fitted.columns_, fitted.columns_.names
    shared = {j for own in fitted._fit_record.encoding.shared for j in own.inputs}
    names = [name for j, name in enumerate(every) if j not in columns.ignored]
    X = examples.for_predict(table, names, columns.levels, [every[j] for j in columns.times])
    for name in (every[j] for j in columns.ignored if j in shared):
        if (found := table.match(str(name))) is None:
            table.note(f"There is no column {name!r}, so the rows are taken to be new clusters.")
        X[name] = found and table.labels(found)
    for name in (every[j] for j in getattr(fitted._fit_record.encoding.strata, "inputs", ())):
        X[name] = table.labels(table.find(str(name), "the model's strata"))
    X = X.reindex(columns=list(every))
    if times and not hasattr(fitted, "predict_survival"):
        raise BadInput(f"--times is for survival, and {model} is another kind of model.")
    copied = examples.identifiers(table, names, keep)
    if exposure and fitted._fit_record.encoding.target.likelihood.link != "log":
        raise BadInput(f"--exposure is for counts, and {model} is not a model of counts.")
    if exposure := exposure or remembered.get("exposure"):
        exposure = table.find(exposure, "the exposure of each count")
    per_row = examples.per_row(table, None, exposure)
    say([*_cautions(table, X, remembered.get("percentages", [])), *table.notices.texts()])

    if hasattr(fitted, "predict_survival"):
        results = _survival(fitted, X, times, level)
    elif hasattr(fitted, "classes_"):
        results = _classes(fitted, X)
    else:
        results = _values(fitted, X, level, per_row)
    if explain:
        parts = fitted.contributions(X)
        labels = (name if isinstance(name, tuple) else [name] for name in parts)
        parts.columns = ["_".join(["contribution", *map(str, own)]) for own in labels]
        results = pd.concat([results, parts], axis=1)
    copied = copied.rename(columns=lambda name: f"{name} (input)" if name in results else name)
    write.write_csv(_lined_up(pd.concat([copied, results], axis=1), table), out)


def _lined_up(rows: "pd.DataFrame", table: "Table") -> "pd.DataFrame":
    """Add an empty row for each that the table's reading skipped."""
    places = table.rows + table.skipped.searchsorted(table.lines)
    # As objects, whole numbers stay whole beside a gap.
    rows = rows.astype({name: object for name in rows if rows[name].dtype.kind != "f"})
    return rows.set_axis(places).reindex(range(len(table) + len(table.skipped)))


def _cautions(table: "Table", X: "pd.DataFrame", percentages: list[str]) -> list[str]:
    cautions = [
        f"Warning: {quote(name)} held percentages in the fit, and has no % signs here, so "
        f"{largest:g} is read as {largest:.0%}."
        for name in percentages
        if table.match(name) not in table.percentages and (largest := X[name].abs().max()) > 1
    ]
    if len(skipped := table.skipped):
        unit = "line" if table.separator else "row"
        cautions.append(
            f"Left the output empty for {count(len(skipped), 'row')} with no data, the first on "
            f"{unit} {skipped[0]}."
        )
    return cautions


def _classes(model: Any, X: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    prob = model.predict_proba(X)
    results = pd.DataFrame(prob, columns=[f"prob_{label}" for label in model.classes_])
    results.insert(0, "prediction", model.classes_[prob.argmax(1)])
    return results[["prediction", *(f"prob_{label}" for label in model.class_order_)]]


def _survival(model: Any, X: "pd.DataFrame", times: str | None, level: float) -> "pd.DataFrame":
    """Unless given, the times are about the quartiles of those of the fit's events."""
    import numpy as np
    import pandas as pd

    if times:
        grid = [click.FloatRange(0)(part) for part in times.split(",")]
    else:
        knots = [knot for knot in model.model_.likelihood.knots if knot > 1e-20]
        grid = [float(f"{t:.2g}") for t in np.quantile(knots, [0.25, 0.5, 0.75])] if knots else []
    arrays = model.predict_survival(X, grid), *model.survival_band(X, grid, level)
    curves = {
        f"{part}_{time:g}": array[:, i]
        for i, time in enumerate(grid)
        for part, array in zip(("survival", "lower", "upper"), arrays, strict=True)
    }
    return pd.DataFrame({"risk": model.predict(X), **curves})


def _values(model: Any, X: "pd.DataFrame", level: float, per_row: dict[str, Any]) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    arrays = model.predict(X, **per_row), *model.predict_interval(X, level=level, **per_row)
    targets = model.target_names_
    return pd.DataFrame(
        {
            f"{target}_{part}" if len(targets) > 1 else part: np.reshape(array, (len(X), -1))[:, i]
            for i, target in enumerate(targets)
            for part, array in zip(("prediction", "lower", "upper"), arrays, strict=True)
        }
    )
