"""``pyro-dropout fit``: from a table to its findings, a saved model and a report."""

from typing import TYPE_CHECKING, Any

import click

from pyro_dropout._cli import options
from pyro_dropout._cli.messages import BadInput, say, show

if TYPE_CHECKING:
    from pyro_dropout._cli.files.examples import Examples
    from pyro_dropout._cli.files.table import Table

MOST_NOTICES = 10

#: Up to these sizes the command looks for curves and pairs unasked.
MOST_INPUTS, MOST_CLASSES, MOST_CELLS = 200, 5, 1_000_000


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
    help="normal, student-t for outliers, lognormal for prices, ordinal for ratings, or for counts "
    "poisson or negative-binomial. Another name lists all.",
)
@click.option(
    "--order", metavar="LEVELS", help="The target's classes from low to high, with commas."
)
@click.option("--event", metavar="COLUMN", help="For a time: 1 if it ended in the event, 0 if not.")
@click.option(
    "--noise",
    type=click.Choice(["auto", "constant", "input"]),
    default="auto",
    help="With input, the size of the noise depends on the inputs.",
)
@click.option(
    "--effects",
    type=click.Choice(["linear", "curves", "interactions"]),
    help="Lines only, curves too, or also pairs of inputs. Unless given: interactions up to "
    "200 inputs, 5 classes and a million cells, and else linear.",
)
@options.hidden
@options.columns("--ignore", "Leave these out. Join names with commas, or repeat the option.")
@options.columns("--category", "Read these as categories, such as codes written in digits.")
@options.columns("--number", "Read these as numbers.")
@options.columns("--always-keep", "Keep these and do not shrink them, such as a treatment.")
@click.option("--weight", metavar="COLUMN", help="How many times each row counts.")
@click.option("--exposure", metavar="COLUMN", help="For counts: the time or size behind each.")
@options.columns("--random", "These name clusters, such as schools. Each gets a random intercept.")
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
    noise: str,
    effects: str | None,
    hidden: tuple[int, ...],
    ignore: tuple[str, ...],
    category: tuple[str, ...],
    number: tuple[str, ...],
    always_keep: tuple[str, ...],
    weight: str | None,
    exposure: str | None,
    random: tuple[str, ...],
    group: str | None,
    fdr: float,
    folds: int,
    seed: int,
    **reading: Any,
) -> None:
    """Find which columns of DATA help to predict the target.

    Text in the target, or just two values, means classification; other numbers mean regression.
    Text inputs are categories, empty cells are allowed, and IDs, dates and free text are left out.

    \b
      pyro-dropout fit data.csv --target Status --out model.pdo --report report.html

    Limits: 500 MB, 25 million cells (a category counts once for each level), 1,000 levels in a
    category and 100 classes.
    """
    from pyro_dropout._cli.files.examples import for_fit, group_labels, per_row
    from pyro_dropout._cli.files.write import write_csv
    from pyro_dropout._cli.outcome import Outcome

    options.check_outputs([data], out=out, report=report, summary=summary)
    outcome = Outcome(task, likelihood, order, event, noise, exposure)
    asked = outcome.asked_task()
    if hidden and random:
        raise BadInput("--random and --hidden exclude each other: networks have no random effects.")
    if hidden and effects not in (None, "linear"):
        raise BadInput(f"--effects {effects} and --hidden exclude each other: a network bends.")

    table = options.read(data, **reading)
    named = {"weight": weight, "exposure": exposure, "group": group, "event": event}
    roles = {role: table.find(name, f"--{role}") for role, name in named.items() if name}
    clusters = table.find_all(random, "--random")
    examples = for_fit(
        table,
        target,
        task=asked,
        ignore=ignore,
        category=category,
        number=number,
        aside=[*roles.values(), *clusters],
    )
    settings: dict[str, Any] = {
        "effects": effects
        or ("linear" if hidden else _effects(table, examples, outcome.is_ordered)),
        "hidden_layer_sizes": hidden,
        "always_keep": _inputs(table, examples, always_keep) or None,
        "random_state": seed,
    }
    estimator, y, own = outcome.read(table, examples, roles.get("event"))
    keywords = per_row(table, roles.get("weight"), roles.get("exposure"))
    groups = group_labels(table, roles["group"]) if group else None
    if group and roles["group"] not in clusters:
        clusters += _as_cluster(table, roles["group"], groups, bool(hidden))
    X = examples.X.assign(**{name: table.labels(name) for name in clusters})
    options.check_network(hidden, examples.width)
    kind = "survival" if event else examples.task
    how = "as asked" if asked else "inferred; --task chooses another"
    say(
        [
            f"Task: {kind} ({how}). {examples.y.name!r} has {examples.reason}.",
            *table.notices.texts(),
        ]
    )

    from pyro_dropout._cli.findings import findings
    from pyro_dropout._regression.findings import notices

    model = estimator(**settings, **own, random_effects=clusters or None).fit(X, y, **keywords)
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
        model.report(X, y, report, cv=folds, groups=groups, fdr=fdr, notes=notes, **keywords)
        say([f"Wrote the report to {report}."])
    show(findings(model._fit_record, X, fdr, settings["always_keep"]) + "\n")


def _as_cluster(table: "Table", name: str, labels: Any, is_network: bool) -> list[str]:
    if is_network or not 1 < len(set(labels)) < len(labels):
        why = "a network has none" if is_network else "that needs groups of several rows"
        table.note(f"--group only sets the report's folds, and no random intercept: {why}.")
        return []
    table.note(f"--group also gives each {name!r} a random intercept.")
    return [name]


def _effects(table: "Table", examples: "Examples", is_ordered: bool) -> str:
    X, n_classes = examples.X, examples.y.nunique() * (examples.task == "classification")
    n_classes *= not is_ordered
    if X.shape[1] <= MOST_INPUTS and n_classes <= MOST_CLASSES and X.size <= MOST_CELLS:
        table.note("Looked for curves and interactions; --effects linear fits lines only.")
        return "interactions"
    table.note("Fitted lines only, since the table is large; --effects interactions finds more.")
    return "linear"


def _inputs(table: "Table", examples: "Examples", names: tuple[str, ...]) -> list[str]:
    found = table.find_all(names, "--always-keep")
    for name in found:
        if name not in examples.X:
            raise BadInput(
                f"--always-keep names {name!r}, which is not an input. If it was left out as an "
                "ID or a date, pass it to --number or --category too."
            )
    return found
