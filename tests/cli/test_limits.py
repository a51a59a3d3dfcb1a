"""Small files that expand, and a machine that runs out, end in one line and leave nothing."""

import bz2
import gzip
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

from pyro_dropout import DropoutClassifier, load
from pyro_dropout._cli import main
from pyro_dropout._cli.files import options
from pyro_dropout._cli.files.layout import read_table

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and devices")

ROWS = b"a,y\n" + b"".join(b"%d.5,%d.25\n" % (i * 7 % 31, i * 5 % 37) for i in range(100))
MILLION = 10**6


def repeated(block, times, compress=gzip.compress):
    return lambda path: path.write_bytes(compress(ROWS) + compress(block) * times)


def long_text(**settings):
    def write(path):
        note = pa.DictionaryArray.from_arrays(np.zeros(100_000, "i4"), ["x" * 50_000])
        pq.write_table(pa.table({"note": note, "y": np.zeros(100_000)}), path, **settings)

    return write


def zipped(member):
    def write(path):
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(member, "w") as file,
        ):
            file.writelines([b" " * MILLION] * 101)

    return write


@pytest.fixture
def process(run, pytestconfig):
    """Run the command in a process of its own, after some Python."""

    def start(*arguments, before="", **streams):
        code = f"{before}\nfrom pyro_dropout._cli import main\nmain()"
        return subprocess.run(
            [sys.executable, "-c", code, *arguments],
            env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )

    return start


# Not ru_maxrss, which starts from the parent's.
PEAK = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""


@linux
@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (long_text(), "100 MB"),
        (long_text(store_schema=False), "100 MB"),
        (repeated(b"a," * MILLION, 2000), "100 MB"),
        (repeated(b"a," * MILLION, 2000, bz2.compress), "100 MB"),
        (repeated(b"x" * MILLION, 50), "20 MB"),
        (repeated(b"a," * MILLION, 5), "1,000,000 columns"),
        (repeated(b"\n" * MILLION, 20), "12,500,000 lines"),
        (repeated(b"\n" * MILLION, 10), "1,100,000 rows with no data"),
        (repeated(b"a,y\n" * MILLION, 10), "1,100,000 rows with no data"),
        (zipped("xl/workbook.xml"), "100 MB"),
    ],
)
def test_a_small_file_that_expands_is_refused_before_the_memory_is_taken(process, write, limit):
    write(Path("small"))
    done = process("fit", "small", "--target=y", before=PEAK)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "small" in line and f"limit of {limit}" in line
    assert int(done.stdout) < MILLION  # in kB


def test_so_is_a_model_file(run, customers):
    zipped("manifest.json")("m.pdo")
    with pytest.raises(ValueError, match="limit of 100 MB"):
        load("m.pdo")
    zipped("arrays/0.npy")("m.pdo")
    assert "limit of 100 MB" in run.error("predict", "m.pdo", "data.csv")


def test_a_spreadsheets_empty_last_rows_are_not_counted_as_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "MAX_CELLS", 1000)
    (tmp_path / "t.csv").write_bytes(ROWS + b",\r\n" * 5000)
    assert len(read_table(tmp_path / "t.csv")) == 100


def test_a_network_that_is_too_large_is_refused(run, customers):
    hidden = "--hidden=10000,10000,10000"
    assert "limit of 10,000,000" in run.error("fit", "data.csv", "--target=Status", hidden)
    pd.DataFrame(np.random.default_rng(0).normal(size=(30, 40))).add_prefix("s").to_csv("s.csv")
    assert "limit of 10,000,000" in run.error("forecast", "s.csv", "--hidden=10000")


@pytest.mark.parametrize("allocate", [torch.empty, np.empty, bytearray])
def test_running_out_of_memory(customers, allocate, monkeypatch):
    monkeypatch.setattr(DropoutClassifier, "fit", lambda *_: allocate(2**58))
    result = CliRunner().invoke(main, ["fit", "data.csv", "--target=Status", "--out=m.pdo"])
    assert result.exit_code == 2 and os.listdir() == ["data.csv"]
    assert result.stderr.splitlines()[-1].startswith("Error: Out of memory while working on data.")


@pytest.fixture
def fitted(run, customers):
    run("fit", "data.csv", "--target=Status", "--out=m.pdo")
    Path("out.csv").write_text("earlier")
    yield "predict", "m.pdo", "data.csv"
    assert sorted(os.listdir()) == ["data.csv", "m.pdo", "out.csv"]
    assert Path("out.csv").read_text() == "earlier"


@linux
def test_a_full_disk_names_the_file(process, fitted):
    quota = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    done = process(*fitted, "--out=out.csv", before=quota)
    assert (done.returncode, done.stderr) == (2, "Error: out.csv: File too large.\n")
    with open("/dev/full", "w") as full:
        done = process(*fitted, stdout=full)
    line = "Error: standard output: No space left on device.\n"
    assert (done.returncode, done.stderr) == (2, line)


TERMINATE = "import os, signal; os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)"


@linux
def test_a_signal_to_end_leaves_nothing_behind(process, fitted):
    done = process(*fitted, "--out=out.csv", before=TERMINATE)
    line = "Error: Stopped by SIGTERM while working on data.csv. out.csv was not written.\n"
    assert (done.returncode, done.stderr) == (2, line)
    save = "from pyro_dropout import load; load('m.pdo').save('out.csv')"
    assert process(before=f"{TERMINATE}\n{save}").returncode == -signal.SIGTERM
