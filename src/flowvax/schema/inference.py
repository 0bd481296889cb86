"""Inferring the columns and labels of a table that matches no known format."""

import re

import polars as pl

from flowvax.schema.column_names import normalize_name, tokenize_name
from flowvax.schema.labels import LabelVocabulary, normalize_label
from flowvax.schema.parsing import blank_to_null, epoch_to_time, is_time_text, to_number
from flowvax.schema.profile import Column, Role

# Normalized names, in order of preference.
_LABEL_NAMES = (
    "label",
    "labels",
    "class",
    "target",
    "attack",
    "isattack",
    "malicious",
    "ismalicious",
    "outcome",
    "verdict",
    "y",
    "attacktype",
    "attackcat",
    "attackcategory",
)
_DETAIL_NAMES = (
    "detailedlabel",
    "attacktype",
    "attackcat",
    "attackcategory",
    "attackname",
    "attack",
    "family",
    "subcategory",
    "category",
    "type",
)
# Columns that derive from the label would leak it into the features.
_LABEL_LEAKAGE_PATTERN = re.compile(
    r"label|attack|malicious|malware|benign|anomal|difficulty|attempted|verdict|groundtruth"
    r"|^(sub|multi|binary)?(class|target|category)(name|id|code|num|encoded)?$|^family$"
)
_IDENTITY_WORDS = {"id", "uid", "uuid", "guid", "index", "idx", "unnamed", "mac", "hostname"}
# Sequence numbers and positions in a log grow with time.
_SEQUENCE_WORDS = {"seq", "seqno", "seqnum", "sequence", "serial", "offset", "uptime"}
_IDENTITY_NAME_PATTERN = re.compile(
    r"^(no|row|rowid|rownum|rownumber|flowid|seq|pkseqid|level0)$"
    r"|^(src|dst|s|d)(ip|addr|mac)$|^(l4)?(s|src|source|orig|client)(port|pt|p)$"
)
_ADDRESS_QUALIFIERS = {"src", "dst", "ipv4", "ipv6", "client", "server"}
_TIME_NAME_PATTERN = re.compile(
    r"^(ts|te|time|date|datetime|epoch|start|end|[sl]time|(first|last)(seen|switched))$"
    r"|timestamp|(start|end|event)(time|date|ms|ts)$|time(start|end)$|(created|updated)at$"
    r"|(first|last)(seen|switched)([mun]s)?$|^time(ns|ms|us|epoch|relative)$"
)
# An IPv4 address with an optional port, an IPv6 address or a MAC address.
ADDRESS_PATTERN = r"^(\d{1,3}\.){3}\d{1,3}(:\d+)?$|^[0-9a-fA-F]*(:[0-9a-fA-F]*){3,}$|::"
_COMMA_GROUPED_NUMBER_PATTERN = r"^-?\d{1,3}(,\d{3})+(\.\d+)?$"

# The fraction of values that determines the type of a column. A few words in a numeric column are
# errors to report, not categories.
MIN_TYPE_FRACTION = 0.9
_MIN_IDENTITY_SAMPLE_SIZE = 50
_AMOUNT_WORDS = {"bytes", "octets", "packets", "duration", "ip", "rate"}
_SECONDS_PER_YEAR = 365.25 * 86_400
_MAX_TIME_SPREAD_YEARS = 2
# Pairs of words in column names, where the first statistic never exceeds the second.
_ORDERED_STATISTICS = (("min", "mean"), ("min", "max"), ("mean", "max"))


def find_label_column(column_names: list[str]) -> str:
    """Return the name of the label column, or "label" if the table has none."""
    candidates = _find_by_normalized_name(column_names, _LABEL_NAMES)
    return candidates[0] if candidates else "label"


def find_detail_column(sample: pl.DataFrame, labels: LabelVocabulary) -> str:
    """Return the column of attack types if the label column is only binary, else ""."""
    for text in sample[labels.column].cast(pl.String).unique():
        if labels.parse_label(text).attack_type not in (None, "attack"):
            return ""
    for name in _find_by_normalized_name(sample.columns, _DETAIL_NAMES):
        # A column such as "type" may be unrelated to attacks, and then varies among benign rows.
        if name != labels.column and _is_constant_when_benign(sample, labels, name):
            return name
    return ""


def _find_by_normalized_name(column_names: list[str], candidates: tuple[str, ...]) -> list[str]:
    """Return the first column that matches each of `candidates`, in the order of `candidates`."""
    column_by_key = {normalize_name(name): name for name in reversed(column_names)}
    return [column_by_key[key] for key in candidates if key in column_by_key]


def _is_constant_when_benign(sample: pl.DataFrame, labels: LabelVocabulary, name: str) -> bool:
    pairs = sample.select(pl.col(labels.column, name).cast(pl.String)).unique().rows()
    benign_values = {
        normalize_label(value)
        for label, value in pairs
        if labels.parse_label(label).label_class == "benign"
    }
    return len(benign_values) <= 1


def infer_column(values: pl.Series) -> Column:
    """Infer the role, unit and bounds of a column from its name and a sample of its `values`."""
    name = values.name
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object, pl.Time):
        return Column(name, "ignored")
    if values.dtype == pl.Duration:
        return Column(name, unit="seconds")
    if values.dtype.is_temporal():
        return Column(name, "time")

    text = blank_to_null(values.cast(pl.String)).drop_nulls()
    numbers = to_number(text).drop_nulls()
    # "1,234" is ambiguous. It counts as a number here, and is reported when the column is read.
    comma_grouped_count = text.str.contains(_COMMA_GROUPED_NUMBER_PATTERN).sum()
    is_numeric = len(numbers) + comma_grouped_count >= MIN_TYPE_FRACTION * len(text)

    normalized_name = normalize_name(name)
    if _LABEL_LEAKAGE_PATTERN.search(normalized_name):
        return Column(name, "ignored")
    if _is_identity_name(name):
        return Column(name, "identity")
    if _TIME_NAME_PATTERN.search(normalized_name):
        has_times = len(text) > 0 and (is_numeric or is_time_text(text))
        return Column(name, "time" if has_times else "ignored")
    if tokenize_name(name) == ("protocol",):
        return Column(name, "category", unit="protocol name")
    if is_numeric and _are_epoch_times(name, numbers):
        return Column(name, "time")
    if is_numeric:
        return _infer_numeric_column(name, numbers)
    return Column(name, _infer_text_role(text))


def is_mostly(conditions: pl.Series) -> bool:
    """Return whether enough of `conditions` hold to determine the type of a column."""
    return conditions.sum() >= MIN_TYPE_FRACTION * len(conditions)


def _are_epoch_times(name: str, numbers: pl.Series) -> bool:
    """Return whether `numbers` are times of this century in any unit. 0 is an unset time."""
    numbers = numbers.filter(numbers != 0)
    if numbers.is_empty() or not _AMOUNT_WORDS.isdisjoint(tokenize_name(name)):
        return False
    years = epoch_to_time(numbers).dt.epoch("s") / _SECONDS_PER_YEAR + 1970
    # Hashes and initial sequence numbers are as large as times, but not as close together.
    is_near_median = (years - years.median()).abs() <= _MAX_TIME_SPREAD_YEARS
    return is_mostly((years.is_between(2000, 2050) & is_near_median).fill_null(False))


def _is_identity_name(name: str) -> bool:
    normalized_name = normalize_name(name)
    if not normalized_name or _IDENTITY_NAME_PATTERN.search(normalized_name):
        return True
    words = set(tokenize_name(name))
    is_address = words - _ADDRESS_QUALIFIERS == {"ip"}
    is_source_port = words >= {"src", "port"} and len(words) <= 3 and not words & {"count", "rate"}
    return bool(words & (_IDENTITY_WORDS | _SEQUENCE_WORDS)) or is_address or is_source_port


def _infer_text_role(text: pl.Series) -> Role:
    if is_time_text(text):
        return "time"
    if is_mostly(text.str.contains(ADDRESS_PATTERN)):
        return "identity"
    if len(text) >= _MIN_IDENTITY_SAMPLE_SIZE and text.n_unique() > MIN_TYPE_FRACTION * len(text):
        return "identity"
    return "category"


def _infer_numeric_column(name: str, numbers: pl.Series) -> Column:
    finite = numbers.filter(numbers.is_finite())
    if finite.is_empty():
        return Column(name)
    is_integer = bool((finite == finite.round()).all())
    increments = finite.diff().drop_nulls()
    if len(increments) >= _MIN_IDENTITY_SAMPLE_SIZE and (increments > 0).all():
        return Column(name, "identity")  # a row counter or a clock with an unrecognized name
    return Column(
        name,
        unit="port" if is_integer and _is_destination_port_name(name) else "",
        low=0 if (finite >= 0).all() else None,
        integer=is_integer,
    )


def _is_destination_port_name(name: str) -> bool:
    words = set(tokenize_name(name))
    return words == {"dst", "port"} or normalize_name(name) in ("dport", "dstport")


def add_min_max_limits(columns: list[Column], sample: pl.DataFrame) -> list[Column]:
    """Add min <= mean <= max for names such as "size_min", where `sample` satisfies it."""
    name_by_words = {
        tokenize_name(column.name): column.name for column in columns if column.role == "number"
    }
    return [
        _add_upper_limits(column, name_by_words, sample) if column.role == "number" else column
        for column in columns
    ]


def _add_upper_limits(
    column: Column, name_by_words: dict[tuple[str, ...], str], sample: pl.DataFrame
) -> Column:
    words = tokenize_name(column.name)
    for smaller, larger in _ORDERED_STATISTICS:
        limit_words = sorted(larger if word == smaller else word for word in words)
        limit_name = name_by_words.get(tuple(limit_words))
        if smaller not in words or not limit_name:
            continue
        values = to_number(sample[column.name].cast(pl.String))
        limits = to_number(sample[limit_name].cast(pl.String))
        if (values <= limits).all():
            column = column.with_upper_limits(repr(limit_name))  # quoted, as it may contain spaces
    return column
