"""The exception that is shown to users, and helpers that format its messages."""

from collections.abc import Iterable

_CONTROL_CODE_RANGES = (
    range(0x20),  # C0 controls
    range(0x7F, 0xA0),  # DEL and C1 controls
    range(0x202A, 0x202F),  # bidirectional embeddings and overrides
    range(0x2066, 0x206A),  # bidirectional isolates
)
_MAX_NAME_LENGTH = 60

# Maps each character that a terminal would interpret, except LF, to its Python escape sequence.
CONTROL_CHARACTER_ESCAPES = {
    chr(code): repr(chr(code))[1:-1]
    for codes in _CONTROL_CODE_RANGES
    for code in codes
    if chr(code) != "\n"
}


class InputError(ValueError):
    """An input or an option is invalid. The message names the file, the location and the cause."""


def quote_name(name: object) -> str:
    """Quote `name` for a message, truncating a long one."""
    return repr(str(name)[:_MAX_NAME_LENGTH])


def format_name_list(names: Iterable[object], max_count: int = 8) -> str:
    """Quote the first `max_count` of `names` for a message, and count the rest."""
    quoted_names = [quote_name(name) for name in names]
    text = ", ".join(quoted_names[:max_count])
    if len(quoted_names) > max_count:
        text += f" and {len(quoted_names) - max_count:,} more"
    return text


def make_missing_extra_error(feature: str, extra: str) -> InputError:
    """Return the error for a `feature` whose optional dependency group `extra` is not installed."""
    return InputError(
        f'{feature} needs an extra; in flowvax\'s clone, run: pip install ".[{extra}]"'
    )
