"""Numba's cache is never needed."""

import importlib.util
import sys

import numba
import numpy as np
import pytest


@pytest.fixture
def works(tmp_path, monkeypatch):
    """Compile afresh, as a new process would. A small function stands in for the sweeps."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "counting.py").write_text(
        "from pyro_dropout._gaussian.kernel import _cached\n"
        "@_cached\ndef count(x):\n    x[0] += 1\n"
    )

    def run():
        spec, x = importlib.util.spec_from_file_location("counting", source), np.zeros(1)
        monkeypatch.setitem(
            sys.modules, "counting", module := importlib.util.module_from_spec(spec)
        )
        spec.loader.exec_module(module)
        module.count(x)
        module.count(x)
        return x[0] == 2

    return run


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("size", [0, 40])
def test_a_damaged_cache_is_passed_over_and_then_mended(tmp_path, works, files, size):
    assert works()
    (file,) = tmp_path.rglob(files)
    file.write_bytes(file.read_bytes()[:size])
    assert works() and works()
    assert file.stat().st_size > 100


def test_a_cache_that_cannot_be_written_is_passed_over(works, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.replace", full)
    assert works()


def test_one_line_explains_the_wait_for_compiling(works, capsys):
    assert works() and capsys.readouterr().err.count("Compiling the sampler") == 1
    assert works() and not capsys.readouterr().err
