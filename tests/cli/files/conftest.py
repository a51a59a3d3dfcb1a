import pytest

from pyro_dropout._cli.files.layout import read_table
from pyro_dropout._cli.files.options import ReadOptions


@pytest.fixture
def table(tmp_path):
    """Read text, bytes or a frame as if it were the user's file."""

    def read(content, **options):
        if hasattr(content, "to_csv"):
            content = content.to_csv(index=False)
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read
