"""What `make demo` runs: which inputs matter, and how, in simulations and in a real table."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.model_selection import train_test_split

from pyro_dropout import DropoutClassifier, DropoutRegressor
from pyro_dropout.datasets import make_maeda

FDR = 0.1


def show(label: str, names: Iterable[object]) -> None:
    text = f"{label}: {', '.join(map(str, names)) or 'none'}"
    print(textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="      "))


def show_scores(clf: DropoutClassifier, x: pd.DataFrame, y: object) -> None:
    accuracy, log_loss = clf.score(x, y), -clf.log_density(x, y).mean()
    print(f"  On {len(x):,} held-out rows: accuracy {accuracy:.1%}, log-loss {log_loss:.3f}")


def paper_task() -> None:
    print("The task of Maeda (2014): 2,000 rows and 1,000 inputs, of which x0 to x99 matter.")
    print("No classifier can be more accurate than 84.1%.")
    train, test = make_maeda(2000, seed=0), make_maeda(20_000, seed=2)
    names = pd.Index([f"x{column}" for column in range(train.x.shape[1])])
    clf = DropoutClassifier().fit(pd.DataFrame(train.x, columns=names), train.y)
    show_scores(clf, pd.DataFrame(test.x, columns=names), test.y)
    chosen = names.isin(clf.select(fdr=FDR))
    show(f"Selected at a false discovery rate of {FDR:.0%}", names[chosen])
    print(f"  Of these {chosen.sum()}, {train.informative[chosen].sum()} truly matter.")


def curves(report: Path) -> None:
    print("Friedman's function: 10 sin(pi x0 x1) + 20 (x2 - 0.5)^2 + 10 x3 + 5 x4, and noise of 1.")
    x, y = make_friedman1(5500, 20, noise=1, random_state=0)
    x, y = pd.DataFrame(x).add_prefix("x"), pd.Series(y, name="y")
    model = DropoutRegressor(effects="interactions").fit(x[:500], y[:500])
    error = np.mean((model.predict(x[500:]) - y[500:]) ** 2) ** 0.5
    print(f"  From 500 rows and 20 inputs, the error on held-out rows is {error:.2f}")
    show("Selected", model.select(fdr=FDR))
    show("Bend", model.summary().query("curve_prob > 0.5").index)
    pairs = model.interactions().query("probability > 0.5")
    show("Act together", pairs["first"] + " and " + pairs["second"])
    model.report(x[:500], y[:500], report, fdr=FDR)
    print(f"  Wrote {report}, which draws them.")


def breast_cancer(report: Path) -> None:
    print("The Wisconsin breast cancer data: 569 tumours and 30 measurements, many near-copies.")
    data = load_breast_cancer(as_frame=True)
    x, y = data.data, pd.Series(data.target_names[data.target], name="diagnosis")
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    clf = DropoutClassifier().fit(x_train, y_train)
    show_scores(clf, x_test, y_test)
    top = np.argsort(-clf.keep_prob_)[:5]
    show("Likeliest to matter", (f"{x.columns[j]} ({clf.keep_prob_[j]:.2f})" for j in top))
    # Near-copies share their probability, so here the sets say more than a selection would.
    for members, coverage in clf.credible_sets()[["members", "coverage"]].itertuples(index=False):
        show(f"One of these matters, with probability {coverage:.2f}", members)
    clf.report(x_train, y_train, report, fdr=FDR)
    print(f"  Wrote {report}, with effects, calibration and cross-validated scores.")


if __name__ == "__main__":
    paper_task()
    print()
    breast_cancer(Path("report.html"))
    print()
    curves(Path("curves.html"))
