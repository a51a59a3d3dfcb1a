"""Draw picture.png, for the README's first example: python -m docs.picture"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import make_friedman1

from pyro_dropout import DropoutRegressor
from pyro_dropout.plots import plot_curve, plot_keep_prob, plot_pair


def main() -> None:
    X, y = make_friedman1(500, 10, noise=1, random_state=0)
    X = pd.DataFrame(X).add_prefix("x")
    model = DropoutRegressor(effects="interactions").fit(X, y)
    heights = model.contributions(X)["x2"] + y - model.predict(X)

    figure, axes = plt.subplots(1, 3, figsize=(10, 2.9), layout="constrained")
    plot_keep_prob(model.keep_prob_, names=X.columns, ax=axes[0])
    plot_curve(model.effect_curve("x2"), X["x2"], heights, ax=axes[1])
    plot_pair(model.effect_curve(["x0", "x1"]), X[["x0", "x1"]], ax=axes[2])
    for ax, title in zip(axes, ["Which matter?", "How?", "Which act together?"], strict=True):
        ax.set_title(title, loc="left", size=10.5)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=120, metadata={"Software": None})


if __name__ == "__main__":
    main()
