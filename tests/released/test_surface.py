"""A program written against a release keeps working. Never rewrite a release's JSON file."""

import json
from pathlib import Path

import pytest

from tests.released.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


def breaks(released, present):
    """List what a caller of the released surface would find gone, moved or changed."""
    found = [f"{name} is gone" for name in released if name not in present]
    for name in released.keys() & present.keys():
        before, now = released[name], present[name]
        found += [f"{name}: {old[0]} is gone or changed" for old in before if old not in now]
        old_order, new_order = (
            [argument for argument, kind, _ in both if kind.startswith("POSITIONAL")]
            for both in (before, now)
        )
        if new_order[: len(old_order)] != old_order:
            found.append(f"{name}: positional arguments moved")
        found += [
            f"{name}: {new[0]} is new and required"
            for new in now
            if new not in before and new[2] is None and not new[1].startswith("VAR")
        ]
    return found


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_argument_and_flag_stands(release):
    assert breaks(json.loads(release.read_text()), surface()) == []


A, B = (["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"])


@pytest.mark.parametrize(
    ("present", "fault"),
    [
        ({"g": [A, B]}, "f is gone"),
        ({"f": [A]}, "f: b is gone or changed"),
        ({"f": [A, ["b", B[1], "2"]]}, "f: b is gone or changed"),
        ({"f": [A, ["c", B[1], "0"], B]}, "f: positional arguments moved"),
        ({"f": [A, B, ["c", "KEYWORD_ONLY", None]]}, "f: c is new and required"),
    ],
)
def test_each_kind_of_break_is_caught(present, fault):
    assert fault in breaks({"f": [A, B]}, present)
    assert breaks({"f": [A, B]}, {"f": [A, B, ["c", "KEYWORD_ONLY", "0"]], "g": []}) == []
