"""Parts that "auto" could not add to a fit, though its residuals call for them."""

from pyro_dropout._encoding.task import Task
from pyro_dropout._gaussian.expansion import array
from pyro_dropout._regression.fitted import TableFit
from pyro_dropout._regression.structure import spread
from pyro_dropout._regression.structure.signs import FEWEST_ROWS, LEVEL, Signs


def wanted(fit: TableFit, task: Task, lacking: set[str], cause: str) -> list[str]:
    """`lacking` holds the options that were "auto" and could do nothing, for this `cause`."""
    encoding, target = fit.encoding, fit.encoding.target
    if (
        not lacking
        or task.weight.count_nonzero() < FEWEST_ROWS
        or target.likelihood.outcome == "time"
    ):
        return []
    signs = Signs.of(encoding, task, fit.selection.keep_prob)
    rows, texts = signs.rows, encoding.columns.texts
    z = task.clusters and task.clusters.z if fit.random else None
    mean = array(fit.mixture.mean(task.x, fit.added(task.x, task.offset, z))).reshape(
        len(task.y), -1
    )[rows]
    y = array(task.y).reshape(len(task.y), -1)[rows]
    errors = (target.as_numbers(y) if target.likelihood.joint else y) - mean
    slope, found = errors * signs.weight[:, None], []
    if "effects" in lacking and signs.bends(slope, LEVEL / 100):
        found.append("bend with an input or follow a product")
    if "random_effects" in lacking and (inputs := signs.partitions(slope)):
        found.append(f"are alike in rows with the same {texts[inputs[0]]!r}")
    elif "drift" in lacking:
        _, z, prior = task.layout.drift()
        if signs.persists(z, prior.gaps, slope) and not signs.are_sorted_by(y):
            found.append("drift along the rows")
    may_vary = "noise" in lacking and target.likelihood.varying()
    if may_vary and spread.learn_size(errors, signs.weight, signs.values, signs.columns, mean):
        found.append("vary in size with the inputs")
    if not found:
        return []
    return [
        f"The residuals {', and '.join(found)}, which {cause} cannot allow for. Useless inputs "
        "may seem to matter, and intervals may miss."
    ]
