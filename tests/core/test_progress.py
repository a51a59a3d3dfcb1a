"""Long work shows itself on a terminal, and nowhere else."""

import io
import sys

import numpy as np
import pytest
from tqdm import tqdm

from pyro_dropout import DropoutRegressor, DropoutVAR, compare, treatment_effect
from pyro_dropout._core import progress

X = np.random.default_rng(0).normal(size=(200, 3))
Y = 3 * abs(X[:, 0]) + X[:, 2]
X = np.column_stack([X[:, 0], X[:, 1] > 0])


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(monkeypatch, work, stream=Terminal):
    DropoutRegressor().fit(X, Y)  # Any compiling is told of.
    monkeypatch.setattr(progress, "tqdm", lambda **own: tqdm(**own | {"delay": 0}, mininterval=0))
    monkeypatch.setattr(sys, "stderr", screen := stream())
    work()
    return screen.getvalue()


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: DropoutRegressor().fit(X, Y), ["Fitting", "curves", "sampling"]),
        (lambda: DropoutVAR(1).fit(X[:, :1]), ["Fitting", "sampling"]),
        (lambda: compare({"ours": DropoutRegressor()}, X, Y, cv=2), ["Fold 2 of 2, ours"]),
        (lambda: treatment_effect(X, Y, 1, effects="linear"), ["Estimating", "sampling"]),
    ],
)
def test_a_terminal_is_told_what_is_being_done(monkeypatch, work, words):
    text = written(monkeypatch, work)
    assert all(word in text for word in words) and "\n" not in text


@pytest.mark.parametrize(("stream", "asked"), [(io.StringIO, None), (Terminal, False)])
def test_a_file_or_a_quiet_fit_gets_nothing(monkeypatch, stream, asked):
    assert not written(monkeypatch, lambda: DropoutRegressor(progress=asked).fit(X, Y), stream)


@pytest.mark.filterwarnings("always")
def test_a_warning_starts_on_a_clean_line(monkeypatch):
    def work():
        monkeypatch.setattr("warnings.showwarning", lambda *_: sys.stderr.write("Warning\n"))
        DropoutRegressor(max_steps=2).fit(X, Y)

    text = written(monkeypatch, work)
    assert text.count("\rWarning") == text.count("Warning") > 0
