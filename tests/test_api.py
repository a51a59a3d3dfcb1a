from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.parametrize("module", ["", ".guides", ".likelihoods", ".nn", ".plots", ".datasets"])
def test_the_manual_lists_every_public_name(module):
    page = (Path(__file__).parent.parent / "docs" / "api.md").read_text(encoding="utf-8")
    names = import_module(f"pyro_dropout{module}").__all__
    assert [name for name in names if f"`{name}`" not in page] == []
