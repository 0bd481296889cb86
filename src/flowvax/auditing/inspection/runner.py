"""`inspect`, which runs the data quality checks in one pass, and its result."""

from typing import Any

import polars as pl
from msgspec import field

from flowvax.auditing.inspection.column_quality import ColumnQualityAccumulator
from flowvax.auditing.inspection.duplicates import DuplicateCounter
from flowvax.auditing.inspection.label_leakage import LabelLeak, find_label_leaks
from flowvax.auditing.inspection.rule_violations import BrokenRule, RuleViolationCounter
from flowvax.auditing.labels import IS_ATTACK, IS_BENIGN, IS_UNKNOWN
from flowvax.counters import RECORDS, CounterCategory, Counts, format_notes
from flowvax.features.leaks import Leak
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.column_choice import find_input_leaks
from flowvax.pipeline.label_counts import LabelCounts
from flowvax.pipeline.reading import read
from flowvax.pipeline.sampling import ReservoirSampler
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record, to_builtins

_LEAKAGE_SAMPLE_ROWS_PER_CLASS = 25_000


class Inspection(Record, NotebookDisplayMixin, frozen=True):
    """The result of `inspect`.

    Attributes
    ----------
    format : str
        The name of the input's log format. Several names are joined by "+".
    rows, flows : int
        The number of input records, and of flows. They differ where records were joined.
    labels, families : dict of str to int
        The number of input records in each label class, and in each attack family.
    label_values : dict of str to str
        What each label value in the input is read as.
    duplicates : int
        The number of flows whose features equal those of an earlier flow.
    conflicting_labels : int
        The number of flows whose features occur both as benign and as an attack.
    infinities, missing : dict of str to int
        The number of flows with an infinite value, and with none, for each feature that has any.
    constant_columns : list of str
        The features that have only one value.
    label_leaks : list of LabelLeak
        The columns that predict the label almost perfectly on their own.
    leaks : list of Leak
        Each `column` that `train` leaves out by default because of its values, with its `kind`.
    invalid_rows : int
        The number of flows that break a rule of the profile; see `is_valid`.
    broken_rules : list of BrokenRule
        Each `rule` that flows break, with its `column`, their number in `rows`, and the index of
        the first one in `first_row`. The most frequent comes first.
    skipped : dict of str to int
        The number of input lines that were not read as a record, by cause.
    profile : Profile
        The meaning of the columns.
    notes : list of str
        Remarks on how the counts were obtained.
    """

    format: str = field(name="format")
    rows: int = field(name="rows")
    flows: int = field(name="flows")
    labels: dict[str, int] = field(name="labels")
    families: dict[str, int] = field(name="families")
    label_values: dict[str, str] = field(name="label_values")
    duplicates: int = field(name="duplicates")
    conflicting_labels: int = field(name="conflicting_labels")
    infinities: dict[str, int] = field(name="infinities")
    missing: dict[str, int] = field(name="missing")
    constant_columns: list[str] = field(name="constant_columns")
    label_leaks: list[LabelLeak] = field(name="giveaways")
    leaks: list[Leak] = field(name="leaks")
    invalid_rows: int = field(name="invalid_rows")
    broken_rules: list[BrokenRule] = field(name="broken_rules")
    skipped: dict[str, int] = field(name="skipped")
    profile: Profile = field(name="profile")
    notes: list[str] = field(name="notes")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax inspect --json`."""
        return to_builtins(self)


def inspect(data: Any) -> Inspection:
    """Count the labels and the data quality issues of a data set, in one pass and bounded memory.

    Parameters
    ----------
    data : anything that `read` accepts
        Paths, a pandas or Polars frame, or `Flows`. To set the format, the label column or another
        reading option, pass the result of `read`.

    Returns
    -------
    Inspection

    Raises
    ------
    InputError
        If `data` cannot be read. Labels that cannot be mapped to a class give only a note.
    """
    flows = read(data)
    profile = flows.profile
    label_counts = LabelCounts(flows)
    duplicate_counter = DuplicateCounter([column.name for column in profile.features])
    column_quality = ColumnQualityAccumulator(profile)
    rule_violations = RuleViolationCounter(profile)
    benign_sampler = ReservoirSampler(_LEAKAGE_SAMPLE_ROWS_PER_CLASS)
    attack_sampler = ReservoirSampler(_LEAKAGE_SAMPLE_ROWS_PER_CLASS)
    unknown_sampler = ReservoirSampler(_LEAKAGE_SAMPLE_ROWS_PER_CLASS)
    flow_count = 0
    for rows in flows.batches(on_batch=label_counts.add):
        flow_count += rows.height
        duplicate_counter.add_rows(rows)
        column_quality.add_rows(rows)
        rule_violations.add_rows(rows)
        benign_sampler.add(rows.filter(IS_BENIGN))
        attack_sampler.add(rows.filter(IS_ATTACK))
        unknown_sampler.add(rows.filter(IS_UNKNOWN))

    sample = pl.concat([benign_sampler.rows, attack_sampler.rows])
    sample = (unknown_sampler.rows if sample.is_empty() else sample).sort(ROW_INDEX_COLUMN)
    # The skipped lines have a field of their own.
    skipped_line = CounterCategory.SKIPPED_LINE
    counts = {key: count for key, count in flows.counts.items() if key.category != skipped_line}
    notes = format_notes(Counts(counts))
    class_counts = label_counts.class_counts
    family_counts = label_counts.family_counts
    label_mapping = label_counts.get_label_mapping()
    if label_error := label_counts.describe_unmapped_labels():
        notes.append(f"Labels count as unknown, because {label_error}.")
        class_counts = {"benign": 0, "attack": 0, "unknown": sum(class_counts.values())}
        family_counts = {}
        label_mapping = dict.fromkeys(label_mapping, "unknown")
    if duplicate_counter.sampling_interval > 1:
        notes.append(
            "Duplicates and conflicts are estimated from one in "
            f"{duplicate_counter.sampling_interval} distinct rows."
        )
    duplicate_count, conflict_count = duplicate_counter.compute_counts()
    return Inspection(
        format=flows.format,
        rows=flows.counts[RECORDS],
        flows=flow_count,
        labels=class_counts,
        families=family_counts,
        label_values=label_mapping,
        duplicates=duplicate_count,
        conflicting_labels=conflict_count,
        infinities=column_quality.infinite_counts,
        missing=column_quality.missing_counts,
        constant_columns=column_quality.constant_columns,
        label_leaks=find_label_leaks(benign_sampler.rows, attack_sampler.rows, profile),
        leaks=find_input_leaks(flows, sample),
        invalid_rows=rule_violations.invalid_count,
        broken_rules=rule_violations.broken_rules,
        skipped=flows.skipped,
        profile=profile,
        notes=notes,
    )
