"""Users' text, made safe to show."""

import re
import unicodedata

_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of Persian and Indic words


def spelt_out(text: str) -> str:
    """The text with line breaks, terminal escapes and other invisible controls as in Python."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if _is_control(c) else c for c in text)


def _is_control(c: str) -> bool:
    return unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") and c not in _JOINERS


def printable(text: object) -> str:
    """One line, with spaces for line breaks and tabs, and other controls spelt out."""
    text = str(text)
    return text if text.isprintable() else spelt_out(re.sub(r"[\t\r\n]+", " ", text))
