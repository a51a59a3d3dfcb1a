"""Every notebook runs from top to bottom, and is committed with the output that it gives now.

To store one's output afresh: ``REFRESH_NOTEBOOKS=1 pytest tests/test_notebooks.py -k real_table``
"""

import copy
import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.arviz_versions import LEGACY

ROOT = Path(__file__).parent.parent
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")


def printed(cell):
    texts = (out.get("text") or out.get("data", {}).get("text/plain", "") for out in cell.outputs)
    return " ".join(texts)


def agree(stored, fresh, share=0.01):
    """Whether two texts are the same, but for the rounding by which machines differ."""
    old, new = NUMBER.split(stored), NUMBER.split(fresh)
    if [part.split() for part in old[::2]] != [part.split() for part in new[::2]]:
        return False
    for a, b in zip(old[1::2], new[1::2], strict=True):
        digits = max(len(number.partition(".")[2]) for number in (a, b))
        last_place = 1.5 * 10.0**-digits if digits else 0
        if float(b) != pytest.approx(float(a), rel=share, abs=last_place):
            return False
    return True


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebook_runs_and_gives_its_stored_output(path, tmp_path, monkeypatch):
    stored = nbformat.read(path, as_version=4)
    nbformat.validate(stored)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    fresh = copy.deepcopy(stored)
    NotebookClient(fresh, kernel_name="python3", timeout=300, record_timing=False).execute()
    for cell in fresh.cells:
        if cell.cell_type == "code":  # Warnings hold this machine's paths.
            cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
    if os.environ.get("REFRESH_NOTEBOOKS") == "1":
        nbformat.write(stored := fresh, path)
    advice = f"Run: REFRESH_NOTEBOOKS=1 pytest tests/test_notebooks.py -k {path.stem}"
    assert "site-packages" not in path.read_text(encoding="utf-8"), advice
    for old, new in zip(stored.cells, fresh.cells, strict=True):
        # The stored tables of ArviZ are those of 0.x; 1.x has other columns.
        if old.cell_type != "code" or ("az." in old.source and not LEGACY):
            continue
        assert old.execution_count == new.execution_count, advice
        # In the thousands of steps of an ill-conditioned fit, other rounding leads elsewhere.
        share = 0.2 if "chaotic" in old.metadata.get("tags", ()) else 0.01
        assert agree(printed(old), printed(new), share), (
            f"Stale output. {advice}\nStored:\n{printed(old)}\nNow:\n{printed(new)}"
        )


def test_a_changed_number_or_word_is_stale_and_rounding_is_not():
    assert agree("age  0.19 -2396.26 [3, 11]", "age 0.2 -2396.31 [3, 11]")
    for fresh in ("age 0.23 [3, 11]", "sex 0.19 [3, 11]", "age 0.19 [3, 12]", "age 0.19 [3]"):
        assert not agree("age 0.19 [3, 11]", fresh)
