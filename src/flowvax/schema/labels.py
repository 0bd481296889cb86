"""Mapping the label text of a file to benign, an attack family, or unknown."""

import re
from copy import replace
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple
from unicodedata import normalize

from msgspec import field

from flowvax.schema.records import Record

type LabelClass = Literal["benign", "attack", "unknown"]

# Columns that are added to every batch.
ROW_INDEX_COLUMN = "_row"
FILE_INDEX_COLUMN = "_file"
LABEL_CLASS_COLUMN = "_label"
FAMILY_COLUMN = "_family"
ATTACK_TYPE_COLUMN = "_attack"

BENIGN_PATTERNS = ("benign", "benign *", "benigntraffic", "normal", "normal traffic", "0", "false")
UNKNOWN_PATTERNS = (
    *("unknown", "unlabel*", "no label", "nolabel", "needmanuallabel"),
    *("*background*", "*attempted"),
)
# Labels that mark an attack without naming its type.
GENERIC_ATTACK_LABELS = (
    *("attack", "attacker", "victim", "malicious"),
    *("anomaly", "anomalous", "abnormal", "1", "true"),
)

# Copies of CICIDS2017 contain its en dash in several broken encodings.
_DASH_PATTERN = re.compile("\xef\xbf\xbd|[\ufffd\x96\u2013\u2014]")
_EMPTY_LABELS = ("", "-", "---", "(empty)", "?", "nan", "null", "n/a", "na")


class ParsedLabel(NamedTuple):
    """The class of a label. `family` and `attack_type` are None unless it is "attack"."""

    label_class: LabelClass
    family: str | None = None
    attack_type: str | None = None


def normalize_label(text: str | None) -> str:
    """Normalize case, whitespace, dashes and a trailing "." or ".0". A missing label becomes "".

    >>> normalize_label("  DoS   Hulk."), normalize_label("1.0"), normalize_label("N/A")
    ('dos hulk', '1', '')
    """
    label = normalize("NFKC", _DASH_PATTERN.sub("-", text or ""))
    label = " ".join(label.lower().split())
    label = re.sub(r"^(-?\d+)\.0+$", r"\1", label).removesuffix(".")
    return "" if label in _EMPTY_LABELS else label


class LabelVocabulary(Record, frozen=True):
    """The label columns of a source, and the meaning of their values.

    Patterns may contain `*`, and ignore letter case. A label that matches neither `benign` nor
    `unknown` is an attack.

    Parameters
    ----------
    column : str, default "label"
        The column that holds the label.
    detail : str, default ""
        The column that holds the attack type where the label is generic, such as "malicious".
    benign, unknown : tuple of str
        The patterns of benign labels, and of labels that give no class.
    empty : {"unknown", "benign"}, default "unknown"
        The class of a row with no label.
    families : dict of str to tuple of str
        The patterns of the attack types in each family. A type that matches none is its own family.
    """

    column: str = field(name="column", default="label")
    detail: str = field(name="detail", default="")
    benign: tuple[str, ...] = field(name="benign", default=BENIGN_PATTERNS)
    unknown: tuple[str, ...] = field(name="unknown", default=UNKNOWN_PATTERNS)
    empty: Literal["unknown", "benign"] = field(name="empty", default="unknown")
    families: dict[str, tuple[str, ...]] = field(name="families", default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the label column and, if there is one, the detail column."""
        return (self.column, self.detail) if self.detail else (self.column,)

    def with_benign(self, patterns: tuple[str, ...]) -> LabelVocabulary:
        """Return a copy with more benign `patterns`.

        If one is an integer or "true", the labels are codes, and "0" and "false" stop being benign.
        """
        existing = list(self.benign)
        if any(re.fullmatch(r"-?\d+|true", normalize_label(pattern)) for pattern in patterns):
            existing = [pattern for pattern in existing if pattern not in ("0", "false")]
        return replace(self, benign=tuple(dict.fromkeys((*patterns, *existing))))

    def parse_label(self, label: str | None, detail: str | None = None) -> ParsedLabel:
        """Return the class, family and attack type of a row with this `label` and `detail`."""
        label = normalize_label(label)
        if not label:
            return ParsedLabel(self.empty)
        if _matches_any(label, self.benign):
            return ParsedLabel("benign")
        if _matches_any(label, self.unknown):
            return ParsedLabel("unknown")
        attack_type = _get_attack_type(label, normalize_label(detail))
        for family, patterns in self.families.items():
            if _matches_any(attack_type, patterns):
                return ParsedLabel("attack", family, attack_type)
        return ParsedLabel("attack", attack_type, attack_type)


def _get_attack_type(label: str, detail: str) -> str:
    if label.startswith("malicious "):  # IoT-23 exports put part of the detail in the label column
        parts = (label.removeprefix("malicious "), detail)
        return "-".join(part for part in parts if part)
    if label in GENERIC_ATTACK_LABELS:
        return detail or "attack"
    return label


def _matches_any(label: str, patterns: tuple[str, ...]) -> bool:
    return any(
        label == normalize_label(pattern) or fnmatchcase(label, pattern.lower())
        for pattern in patterns
    )
