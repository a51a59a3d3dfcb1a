"""Fill a template, with numbers that read well and figures embedded in the page."""

import base64
import io
import math
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pyro_dropout import plots
from pyro_dropout._core.atomic import atomic_write
from pyro_dropout._core.words import count

# Text stays text in the pictures, so the reader's fonts draw any script. The salt fixes their ids.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pyro-dropout",
    "font.size": 9.5,
    "axes.edgecolor": "#7b8794",
    "axes.labelcolor": "#3e4c59",
    "axes.formatter.useoffset": False,
    "xtick.color": "#3e4c59",
    "ytick.color": "#3e4c59",
}
# matplotlib's settings belong to the process; two reports must not restore each other's.
_STYLE_LOCK = threading.Lock()


@dataclass(frozen=True)
class Training:
    """The losses of each fit behind a model, the weightiest first, and whether all settled."""

    losses: Sequence[ArrayLike]
    converged: bool


def write_page(template: str, path: str | os.PathLike[str], **context: Any) -> None:
    """Render ``template`` and write it, leaving an earlier file whole if either step fails."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, prob=probability, counted=count)
    environment.globals.update(picture=picture)
    html = environment.get_template(template).render(context)
    with atomic_write(path) as file:
        file.write(html.encode("utf-8", errors="replace"))


def picture(
    plot: str | Callable[..., Any],
    *arguments: Any,
    size: tuple[float, float] = (4.4, 3.0),
    axis: dict[str, str] | None = None,
    **options: Any,
) -> str:
    """The address of an embedded SVG of ``plots.<plot>``, drawn without pyplot or a display."""
    svg = io.BytesIO()
    with _STYLE_LOCK, matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|.* does not support .* natively")
        figure = Figure(figsize=size, layout="constrained")
        draw = plot if callable(plot) else getattr(plots, plot)
        draw(*arguments, **options, ax=figure.subplots()).set(**axis or {})
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def number(value: float, spread: float | None = None) -> str:
    """Three significant digits, or as many as show a difference of a tenth of ``spread``.

    >>> number(0.012345), number(21345.678), number(1013.2567, spread=0.4), number(3.2e-9)
    ('0.0123', '21,346', '1,013.26', '3.2e-09')
    """
    if not math.isfinite(value):
        return "n/a"
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e12:
        text = f"{value:.3g}"
    else:
        decimals = 2 - math.floor(math.log10(abs(value)))
        if spread is not None and 0 < spread < math.inf:
            decimals = max(decimals, min(1 - math.floor(math.log10(spread)), decimals + 6))
        text = f"{value:,.{max(decimals, 0)}f}"
    return text.replace("-", "\N{MINUS SIGN}", 1) if value < 0 else text


def percent(share: float, decimals: int = 0) -> str:
    """A share that never rounds to all or nothing.

    >>> percent(0.874), percent(0.9996), percent(1.0), percent(0.001)
    ('87%', '>99%', '100%', '<1%')
    """
    if math.isnan(share):
        return "n/a"
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step / 2:
        return f"<{step:.{decimals}%}"
    if 1 - step / 2 <= share < 1:
        return f">{1 - step:.{decimals}%}"
    return f"{share:z.{decimals}%}".replace("-", "\N{MINUS SIGN}")


def probability(value: float) -> str:
    """Two decimals, with no claim to certainty.

    >>> probability(0.874), probability(1.0), probability(0.0)
    ('0.87', '>0.99', '<0.01')
    """
    return ">0.99" if value >= 0.995 else "<0.01" if value < 0.005 else f"{value:.2f}"
