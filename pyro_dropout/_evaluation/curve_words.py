"""What a curve or a pair does, in words."""

from itertools import groupby, pairwise

import numpy as np
import pandas as pd

#: Straight pieces follow a curve to within this share of its swing. One that moves by less than
#: the second share, and at under the third of the curve's average pace, is level.
_TOLERANCE, _LEVEL, _PACE = 0.12, 0.2, 0.4

_MOST_PIECES = 4


def describe_curve(value: np.ndarray, effect: np.ndarray, dates: pd.Series | None = None) -> str:
    """Say how an effect goes as its input grows. `dates` holds the cells behind some day numbers.

    >>> age = np.linspace(20, 80, 61)
    >>> describe_curve(age, age.clip(max=45))
    'rises until about 45, then levels off'
    >>> describe_curve(age, (age - 38) ** 2)
    'falls until about 38, then rises'
    >>> describe_curve(age, np.log(age - 19))
    'rises throughout, fastest at first'
    """
    swing, span = np.ptp(effect), np.ptp(value)
    if not swing * span:
        return "is level"

    def about(at: int) -> str:
        if dates is not None:
            nearest = dates.iloc[abs(dates.index.to_numpy() - value[at]).argmin()]
            return f"about {str(nearest).removesuffix(' 00:00:00')}"
        digits = 1 - int(np.floor(np.log10(span)))
        place = round(float(value[at]), digits)
        return f"about {place:z{',' if abs(place) >= 1e4 else ''}.{max(digits, 0)}f}"

    pieces = _pieces(value, effect, swing, span)
    if len(pieces) > _MOST_PIECES:
        high, low = about(int(effect.argmax())), about(int(effect.argmin()))
        return f"goes up and down: it is highest at {high}, and lowest at {low}"
    verbs = [("falls", "levels off", "rises")[sign + 1] for sign, _ in pieces]
    if len(pieces) == 1:
        early = abs(np.interp(value[0] + span / 2, value, effect) - effect[0]) / swing
        pace = ", fastest at first" if early > 0.6 else ", fastest at the end" * int(early < 0.4)
        return f"{verbs[0]} throughout{pace}"
    verbs[0] = verbs[0].replace("levels off", "is level")
    ends = (
        f"{verb} until {about(end)}" for verb, (_, end) in zip(verbs, pieces[:-1], strict=False)
    )
    return f"{', '.join(ends)}, then {verbs[-1]}"


def _pieces(
    value: np.ndarray, effect: np.ndarray, swing: float, span: float
) -> list[tuple[int, int]]:
    """Return the sign and the last point of each run that rises, falls or is level."""
    corners = [0, len(value) - 1]
    while (
        gaps := abs(effect - np.interp(value, value[corners], effect[corners]))
    ).max() > _TOLERANCE * swing:
        corners = sorted([*corners, int(gaps.argmax())])

    def sign(ends: tuple[int, int]) -> int:
        rise, run = np.diff(effect[list(ends)])[0] / swing, np.diff(value[list(ends)])[0] / span
        return 0 if abs(rise) < min(_LEVEL, _PACE * run) else int(np.sign(rise))

    runs = [(key, list(own)[-1][1]) for key, own in groupby(pairwise(corners), sign)]
    for place in range(len(runs) - 2, 0, -1):  # A level run between a rise and a fall is a turn.
        (before, start), (own, end), (after, _) = runs[place - 1 : place + 2]
        if not own and before != after:
            turn = start + int((before * effect[start : end + 1]).argmax())
            runs[place - 1 : place + 1] = [(before, turn)]
    return runs


def describe_pair(data: pd.DataFrame, added: np.ndarray) -> tuple[tuple[str, str], ...]:
    """Return the two inputs' states in the rows to which a pair adds most, and then least."""
    states = [_states(data.iloc[:, side]) for side in (0, 1)]
    cells = pd.Series(added).groupby(states).agg(["mean", "size"])
    weighed = cells["mean"] * cells["size"] ** 0.5  # A rare cell is no summary.
    return weighed.idxmax(), weighed.idxmin()


def _states(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(str).to_numpy()
    is_date = column.dtype.kind == "M"
    if column.nunique() <= 3:
        return column.map(("{:%Y-%m-%d}" if is_date else "{:g}").format).to_numpy()
    rank = column.rank(pct=True).to_numpy()
    return np.select(
        [rank < 1 / 3, rank > 2 / 3], ["early", "late"] if is_date else ["low", "high"], "middling"
    )
