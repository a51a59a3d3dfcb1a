"""Names and category levels: one spelling for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

# Matched exactly: "Na" is sodium, and "None" and "-" are ordinary levels.
MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "NaN", "nan", "NAN", "NULL", "null"}
    | {"#N/A", "<NA>", "NaT", "\\N"}
)
#: Namibia and North America; an answer of "not applicable"; a kind of allele.
MAYBE_LEVELS = frozenset({"NA", "na", "N/A", "n/a", "null"})
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\ufeff]")


def clean(text: str) -> str:
    """Remove the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def fold(text: str) -> str:
    """A key that ignores letter case, letter width and a final full stop."""
    return unicodedata.normalize("NFKC", clean(text)).casefold().rstrip(".")


def respellings(labels: Sequence[str | None]) -> tuple[dict[str, str], list[list[str]]]:
    """Map each variant of a word to its commonest spelling; also list look-alikes kept apart."""
    groups = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        if label is not None:
            groups[fold(label)].append(label)
    merged, apart = {}, []
    for key, group in groups.items():
        if len(group) > 1 and _is_word(key, group):
            merged.update(dict.fromkeys(group[1:], group[0]))
        elif len(group) > 1:
            apart.append(group)
    return merged, apart


def _is_word(key: str, spellings: list[str]) -> bool:
    # Case is the meaning in short codes and in genotypes: mA and MA, Aa and aa, AaBb and aabb.
    letters = set(filter(str.isalpha, key))
    plain = all(s in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in spellings)
    return plain and (len(letters) >= 3 or key in ("no", "ok", "on", "off", "ja", "si", "non"))
