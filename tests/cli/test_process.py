"""What only a process of its own can show."""

import subprocess
import sys

import pytest

from pyro_dropout._cli.files import options

WATCHED = """
import sys
from pyro_dropout._cli import main
try:
    main()
finally:
    print(sorted({"pandas", "torch"} & set(sys.modules)))
"""


@pytest.mark.parametrize(
    ("arguments", "status", "loaded"),
    [
        (["--help"], 0, []),
        (["forecast", "--help"], 0, []),
        (["fit", "absent.csv", "--target=y"], 2, []),
        (["fit", "-", "--target=z"], 2, ["pandas"]),
    ],
)
def test_help_and_mistakes_do_not_wait_for_torch(arguments, status, loaded, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, *arguments],
        input="x,y\n1,2\n",
        capture_output=True,
        text=True,
        cwd=pytestconfig.rootpath,
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, str(loaded))
    assert len(done.stderr.splitlines()) == (status != 0)


def test_an_empty_file_gets_one_line(pytestconfig):
    command = [sys.executable, "-m", "pyro_dropout", "fit", "-", "--target=y"]
    done = subprocess.run(command, input=b"", capture_output=True, cwd=pytestconfig.rootpath)
    assert done.stderr.splitlines() == [b"Error: standard input is empty."]


def test_the_help_and_the_manual_state_the_limits_that_hold(run, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "command.md").read_text(encoding="utf-8")
    for text in (" ".join(run("fit", "--help").stdout.split()), manual):
        assert f"{options.MAX_BYTES // 10**6} MB" in text
        assert f"{options.MAX_CELLS // 10**6} million cells" in text
        assert f"{options.MAX_LEVELS:,} levels" in text
        assert f"{options.MAX_CLASSES} classes" in text
