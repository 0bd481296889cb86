"""Tables, axes and limits that the sections of several results share."""

from collections.abc import Mapping
from itertools import islice

from flowvax.report.blocks import HtmlOnly, Table
from flowvax.report.charts import Axis
from flowvax.report.formatting import format_list

RECALL_AXIS = Axis("Recall", percent=True, limits=(0, 1))
MAX_BARS = 20
MAX_TERMINAL_FAMILIES = 40

_MAX_LABEL_VALUES = 10


def take_first[K, V](mapping: Mapping[K, V], max_count: int) -> dict[K, V]:
    """Return the first `max_count` items of `mapping`."""
    return dict(islice(mapping.items(), max_count))


def build_label_table(
    title: str, class_by_label: Mapping[str, str], row_counts: Mapping[str, int]
) -> Table:
    """List each non-empty class in `row_counts` with the label values that were mapped to it."""
    rows = []
    for class_name, row_count in row_counts.items():
        if row_count:
            labels = [label for label, name in class_by_label.items() if name == class_name]
            rows.append((class_name, row_count, format_list(labels, _MAX_LABEL_VALUES)))
    return Table(("Read as", "Rows", "Label values"), rows, left_aligned=(0, 2), title=title)


def build_settings_table(title: str, settings: Mapping[str, object]) -> HtmlOnly:
    """List `settings`, the JSON form of a configuration record, in a collapsed table."""
    rows = [(key, _format_setting(value)) for key, value in settings.items()]
    return HtmlOnly(Table(("", ""), rows, left_aligned=(0, 1), title=title, collapsed=True))


def _format_setting(value: object) -> str:
    """Format one JSON value.

    >>> _format_setting({"seconds": 10.0, "layers": [64, 32], "adds": {}})
    '{seconds: 10, layers: [64, 32], adds: {}}'
    """
    match value:
        case float():
            return f"{value:.12g}"
        case list():
            return "[" + ", ".join(map(_format_setting, value)) + "]"
        case dict():
            items = (f"{key}: {_format_setting(item)}" for key, item in value.items())
            return "{" + ", ".join(items) + "}"
    return str(value)
