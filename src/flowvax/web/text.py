"""Making text from traffic and from analysts safe to show."""

import re

# The product's own sentences have the last two characters, which look like no letter.
_FOREIGN_PATTERN = re.compile(r"[^ -~±…]")


def escape_invisible(text: str) -> str:
    r"""Replace control, bidirectional and zero-width characters with escape sequences.

    >>> print(escape_invisible("café\u202e\u200b\n"))
    café\u202e\u200b\n
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape_character(char) for char in text)


def escape_lookalikes(text: str) -> str:
    r"""Escape the characters outside ASCII, with which a name from traffic could imitate another.

    >>> print(escape_lookalikes("ex\u0430mple.org every 60 s ± 5%"))
    ex\u0430mple.org every 60 s ± 5%
    """
    return _FOREIGN_PATTERN.sub(lambda match: _escape_character(match[0]), text)


def _escape_character(character: str) -> str:
    return character.encode("unicode_escape").decode()
