"""What a user may say about a file, and how large it may be."""

from dataclasses import dataclass

from pyro_dropout._core.checks import check_expansion
from pyro_dropout._data import cells

MAX_BYTES = 500_000_000
MAX_CELLS = 25_000_000
MAX_COLUMNS = 1_000_000
MAX_LINES = 12_500_000
MAX_LINE_BYTES = 20_000_000
#: Beyond one for each other row. A spreadsheet may save all of its 1,048,576 rows.
MAX_BLANK_ROWS = 1_100_000
MAX_LEVELS = cells.MAX_LEVELS
MAX_CLASSES = 100
MAX_COEFFICIENTS = 1_000_000
MAX_FORECASTS = 10_000


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each field is the command's option of the same name; ``None`` means inferred."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()


def check_cells(n_cells: int, what: str, advice: str = "Use fewer rows or columns.") -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(f"{what} is over the limit of {MAX_CELLS:,} cells. {advice}")


def check_bytes(size: int, name: str, packed: int = MAX_BYTES) -> None:
    """Refuse content of this size, which is stored in `packed` bytes."""
    check_expansion(name, size, packed, "If it is a real table, save it as plain CSV.")
    if size > MAX_BYTES:
        raise ValueError(
            f"{name} is over the limit of {MAX_BYTES // 10**6} MB, uncompressed. "
            "Use fewer rows or columns."
        )
