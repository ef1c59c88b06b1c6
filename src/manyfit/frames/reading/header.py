"""Finding the columns that were asked for among a file's names."""

import re
import unicodedata

HEADER_ROWS = 100  # the header must be among a table's first rows


def spellings(name: str, mentioned: str) -> list[str]:
    """How the text spells this column's name, in any letter case, wherever it does."""
    if name.lower() not in mentioned.lower() or not any(map(str.isalpha, name)):
        return []
    return re.findall(rf"(?<![\w.]){re.escape(name)}(?![\w(]|\.\w+\()", mentioned, re.IGNORECASE)


def respelt(header: list[str], mentioned: str) -> list[str]:
    """Give each column the letter case it is asked for by, unless that could mean another."""
    names = [_tidy(name) for name in header]
    folded = [name.casefold() for name in names]
    for j, name in enumerate(names):
        found = spellings(name, mentioned)
        if found and name not in found and folded.count(folded[j]) == 1:
            names[j] = found[0]
    return names


def likeness(fields: list[str], mentioned: str) -> tuple[int, int]:
    """How like a header a row is: how many wanted names it holds, and how many words."""
    names = set(map(_tidy, fields))
    wanted = {name for name in names if spellings(name, mentioned)}
    return len(wanted), len(wanted | {name for name in names if name[:1].isalpha()})


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())
