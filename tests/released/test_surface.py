"""A program that follows a release's manual keeps working.

A pin leaves a release's JSON file only together with an upgrade step in the changelog.
"""

import json
from pathlib import Path

import pytest

from tests.released.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


def breaks(released, present):
    """List what a caller of the released surface would find gone, moved or newly required."""
    found = [f"{name} is gone" for name in released if name not in present]
    for name in released.keys() & present.keys():
        both = released[name], present[name]
        before, now = ({argument for argument, *_ in each} for each in both)
        found += [f"{name}: {argument} is gone" for argument in before - now]
        before, now = ([a for a, kind, _ in each if "POSITIONAL" in kind] for each in both)
        if now[: len(before)] != before:
            found.append(f"{name}: positional arguments moved")
        before, now = ({a for a, _, required in each if required} for each in both)
        found += [f"{name}: {argument} is now required" for argument in now - before]
    return found


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_name_argument_and_flag_of_the_manual_stands(release):
    assert breaks(json.loads(release.read_text()), surface()) == []


A, B = (["a", "POSITIONAL_OR_KEYWORD", True], ["b", "POSITIONAL_OR_KEYWORD", False])


@pytest.mark.parametrize(
    ("present", "fault"),
    [
        ({"g": [A, B]}, "f is gone"),
        ({"f": [A]}, "f: b is gone"),
        ({"f": [A, ["b", "KEYWORD_ONLY", False]]}, "f: positional arguments moved"),
        ({"f": [A, ["c", B[1], False], B]}, "f: positional arguments moved"),
        ({"f": [A, ["b", B[1], True]]}, "f: b is now required"),
        ({"f": [A, B, ["c", "KEYWORD_ONLY", True]]}, "f: c is now required"),
    ],
)
def test_each_kind_of_break_is_caught(present, fault):
    assert fault in breaks({"f": [A, B]}, present)
    assert breaks({"f": [A, B]}, {"f": [A, B, ["c", "KEYWORD_ONLY", False]], "g": []}) == []
