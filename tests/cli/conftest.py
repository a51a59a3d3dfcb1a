import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pyro_dropout._cli import main
from pyro_dropout._evaluation.report import page


class Command:
    """Run the command in a folder of its own."""

    def __call__(self, *arguments, **options):
        result = CliRunner().invoke(main, list(arguments), catch_exceptions=False, **options)
        assert result.exit_code == 0, result.stderr
        return result

    def table(self, *arguments, **options):
        return pd.read_csv(io.StringIO(self(*arguments, **options).stdout))

    def error(self, *arguments):
        """The message of a refusal, which is one line, with status 2 and no results."""
        result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
        assert (result.exit_code, result.stdout) == (2, "")
        (line,) = result.stderr.splitlines()
        return line


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def customers(run):
    """Only age and town bear on Status. The table is also in data.csv."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer_id": [f"C{i:04}" for i in range(200)],
            "age": rng.integers(18, 80, 200),
            "income": rng.lognormal(10, 0.5, 200).round(2),
            "town": rng.choice(["Köln", "Bern", "Lyon"], 200),
        }
    )
    score = (frame["age"] - 55) / 8 + 3 * (frame["town"] == "Köln") + rng.logistic(size=200)
    frame["Status"] = np.where(score > 0, "left", "stayed")
    frame.loc[[3, 9], "income"] = np.nan
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def no_pictures(monkeypatch):
    """They take most of a report's time, and the browser test looks at them."""
    monkeypatch.setattr(page, "picture", lambda *arguments, **options: "data:,")
