"""Every notebook runs from top to bottom, and is committed with its output."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert any(cell.outputs for cell in code), "Commit the notebook with its output."
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), (
        "Restart the kernel and run all cells before committing."
    )
    assert "site-packages" not in path.read_text(encoding="utf-8"), (
        "Remove warnings from the output."
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute()
