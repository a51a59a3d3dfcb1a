"""``pyro-dropout fit``: from a table to its findings, a saved model and a report."""

from typing import TYPE_CHECKING, Any

import click

from pyro_dropout._cli import options
from pyro_dropout._cli.messages import BadInput, say, show

if TYPE_CHECKING:
    from pyro_dropout._cli.files.examples import Examples
    from pyro_dropout._cli.files.table import Table

MOST_NOTICES = 10


@click.command()
@click.argument("data", type=options.TABLE)
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@options.output("--out", "Save the model here, for `predict`.")
@options.output("--report", "Write an HTML report here. It refits the model to test it.")
@options.output("--summary", "Write every input's keep probability and effect here, as CSV.")
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"]),
    help="Else inferred from the target.",
)
@click.option(
    "--likelihood",
    metavar="NAME",
    help="normal, student-t for outliers, lognormal for prices, tweedie for amounts with zeros, "
    "beta for shares, binomial with --trials, ordinal for ratings, or for counts poisson or "
    "negative-binomial.",
)
@click.option(
    "--order", metavar="LEVELS", help="The target's classes from low to high, with commas."
)
@click.option(
    "--event",
    metavar="COLUMN",
    help="For a time: 1 if it ended in the event, 0 if not. Or give the event's code: status=2.",
)
@click.option("--start", metavar="COLUMN", help="For a time: after which each row is at risk.")
@options.columns("--strata", "For a time: each of their levels gets a baseline of its own.")
@click.option("--trials", metavar="COLUMN", help="The target counts successes out of so many.")
@click.option(
    "--noise",
    type=click.Choice(["auto", "constant", "input"]),
    default="auto",
    help="Noise of one size, or of one that goes by the inputs. Unless given, the data decide.",
)
@click.option(
    "--effects",
    type=click.Choice(["auto", "linear", "curves", "interactions"]),
    default="auto",
    help="Lines only, curves too, or also pairs of inputs. Unless given, the data decide.",
)
@options.hidden
@options.columns("--ignore", "Leave these out. Join names with commas, or repeat the option.")
@options.columns("--category", "Read these as categories, such as codes written in digits.")
@options.columns("--number", "Read these as numbers.")
@options.columns("--always-keep", "Keep these and do not shrink them.")
@click.option("--treatment", metavar="COLUMN", help="Give its average effect on the target.")
@click.option("--by", metavar="COLUMN", help="Give the treatment's effect in its subgroups too.")
@click.option(
    "--reference",
    multiple=True,
    metavar="COLUMN=LEVEL",
    help="The level that a category's others are set against; else the commonest.",
)
@click.option("--weight", metavar="COLUMN", help="How many times each row counts.")
@click.option("--exposure", metavar="COLUMN", help="For counts: the time or size behind each.")
@options.columns(
    "--random", "These name clusters, such as schools; or none. Unless given, the data decide."
)
@click.option(
    "--drift",
    metavar="COLUMN",
    help="The times along which the level drifts; or none. Unless given, the data decide.",
)
@click.option(
    "--group", metavar="COLUMN", help="As --random, and the report holds a group out as one."
)
@options.share("--fdr", 0.1, "The share of the selected inputs that may be there by chance.")
@click.option(
    "--folds",
    type=click.IntRange(2, 100),
    default=5,
    metavar="K",
    help="How many refits test the model in the report; 5 unless given.",
)
@options.seed
@options.reading
def fit(
    data: str,
    target: str,
    out: str | None,
    report: str | None,
    summary: str | None,
    task: str | None,
    likelihood: str | None,
    order: str | None,
    event: str | None,
    start: str | None,
    strata: tuple[str, ...],
    trials: str | None,
    noise: str,
    effects: str,
    hidden: tuple[int, ...],
    ignore: tuple[str, ...],
    category: tuple[str, ...],
    number: tuple[str, ...],
    always_keep: tuple[str, ...],
    treatment: str | None,
    by: str | None,
    reference: tuple[str, ...],
    weight: str | None,
    exposure: str | None,
    random: tuple[str, ...],
    drift: str | None,
    group: str | None,
    fdr: float,
    folds: int,
    seed: int,
    **reading: Any,
) -> None:
    """Find which columns of DATA help to predict the target.

    Text in the target, or just two values, means classification; other numbers mean regression.
    Text inputs are categories, empty cells are allowed, and IDs and free text are left out.
    Curves, pairs, clusters, a drift in time and uneven noise are added where they are needed.

    \b
      pyro-dropout fit data.csv --target Status --out model.pdo --report report.html

    Limits: 500 MB, 25 million cells (a category counts once for each level), 1,000 levels in a
    category and 100 classes.
    """
    from pyro_dropout._cli.files.examples import for_fit, group_labels, per_row, with_references
    from pyro_dropout._cli.files.write import write_csv
    from pyro_dropout._cli.outcome import Outcome

    options.check_outputs([data], out=out, report=report, summary=summary)
    outcome = Outcome(task, likelihood, order, event, noise, exposure, trials)
    if (start or strata) and not event:
        raise BadInput("--start and --strata are for times, so they need --event.")
    asked = outcome.asked_task()
    if hidden and effects in ("curves", "interactions"):
        raise BadInput(f"--effects {effects} and --hidden exclude each other: a network bends.")

    if by and not treatment:
        raise BadInput("--by gives a treatment's effect in subgroups, so it needs --treatment.")
    if treatment and (event or trials or hidden):
        raise BadInput("--treatment takes no --event, --trials or --hidden: use --always-keep.")

    table = options.read(data, **reading)
    named = {"weight": weight, "exposure": exposure, "group": group}
    named |= {"event": event and table.with_level(event)[0]}
    named |= {"start": start, "trials": trials}
    layers = table.find_all(strata, "--strata")
    roles = {role: table.find(name, f"--{role}") for role, name in named.items() if name}
    clusters = [] if _is_none(table, *random) else table.find_all(random, "--random")
    times = [table.find(drift, "--drift")] if drift and not _is_none(table, drift) else []
    if hidden and (clusters or times):
        flag = "--random" if clusters else "--drift"
        raise BadInput(f"{flag} and --hidden exclude each other: networks have no random effects.")
    examples = for_fit(
        table,
        target,
        task=asked,
        ignore=ignore,
        category=category,
        number=[*number, *(name for name in times if not table.try_numbers(name).strays)],
        aside=[*roles.values(), *clusters, *layers],
        has_clusters=not (hidden or random or group),
    )
    roles |= {
        role: _inputs(examples, [table.find(name, f"--{role}")], f"--{role}")[0]
        for role, name in {"treatment": treatment, "by": by}.items()
        if name
    }
    kept = _inputs(examples, table.find_all(always_keep, "--always-keep"), "--always-keep")
    kept += [roles["treatment"]] if treatment and roles["treatment"] not in kept else []
    settings: dict[str, Any] = {
        "effects": effects,
        "drift": next(iter(times), None) if drift else "auto",
        "hidden_layer_sizes": hidden,
        "always_keep": kept or None,
        "random_state": seed,
    }
    estimator, y, own = outcome.read(table, examples, roles)
    own |= {"strata": layers} if layers else {}
    keywords = per_row(table, roles.get("weight"), roles.get("exposure"), roles.get("trials"))
    groups = group_labels(table, roles["group"]) if group else None
    if group and roles["group"] not in clusters:
        clusters += _as_cluster(table, roles["group"], groups, bool(hidden))
    X = examples.X.assign(**{name: table.labels(name) for name in (*clusters, *layers)})
    if (
        (name := roles.get("treatment"))
        and X[name].dtype == "category"
        and name not in table.orders
    ):
        from pyro_dropout._treatment.trial import in_order

        X[name] = in_order(X[name].astype(object))
    X = with_references(table, X, reference)
    options.check_network(hidden, examples.width)
    kind = "survival" if event else examples.task
    how = "as asked" if asked else "inferred; --task chooses another"
    say(
        [
            f"Task: {kind} ({how}). {examples.y.name!r} has {examples.reason}.",
            *table.notices.texts(),
        ]
    )

    from pyro_dropout._cli.findings import findings, treatment_findings
    from pyro_dropout._regression.findings import notices

    model = estimator(**settings, **own, random_effects=clusters or (None if random else "auto"))
    treated = treatment and model._effects_of(X, y, roles["treatment"], roles.get("by"), **keywords)
    model.fit(X, y, **keywords)
    extras = {
        "missing": list(reading["missing"]),
        "exposure": roles.get("exposure"),
        "thousands_points": table.thousands_points,
        "percentages": sorted(table.percentages.intersection(X.columns)),
    }
    model._fit_record.extras.update(extras)
    say(notices(model._fit_record), most=MOST_NOTICES)
    # The model is saved first, so that a closed pipe or an interrupted report does not lose it.
    if out:
        model.save(out)
        say([f"Saved the model to {out}."])
    if summary:
        write_csv(model.summary().reset_index(), summary)
        say([f"Wrote the summary to {summary}."])
    if report:
        notes = [f"The data are from {table.name}.", *table.notices.texts()]
        model.report(
            X,
            y,
            report,
            cv=folds,
            groups=groups,
            fdr=fdr,
            notes=notes,
            treatment=treated,
            **keywords,
        )
        say([f"Wrote the report to {report}."])
    if treated:
        say([f"Warning: {own.caution}" for own in treated.effects if own.caution])
        show(treatment_findings(treated) + "\n\n")
    show(findings(model._fit_record, X, fdr, settings["always_keep"]) + "\n")


def _as_cluster(table: "Table", name: str, labels: Any, is_network: bool) -> list[str]:
    if is_network or not 1 < len(set(labels)) < len(labels):
        why = "a network has none" if is_network else "that needs groups of several rows"
        table.note(f"--group only sets the report's folds, and no random intercept: {why}.")
        return []
    table.note(f"--group also gives each {name!r} a random intercept.")
    return [name]


def _is_none(table: "Table", *names: str) -> bool:
    return names == ("none",) and table.match("none") is None


def _inputs(examples: "Examples", names: list[str], flag: str) -> list[str]:
    for name in names:
        if name not in examples.X:
            raise BadInput(
                f"{flag} names {name!r}, which is not an input. If it was left out as an "
                "ID, pass it to --number or --category too."
            )
    return names
