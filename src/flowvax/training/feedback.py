"""Converts an analyst's verdicts on past incidents to training labels."""

from collections import Counter
from collections.abc import Collection, Mapping
from copy import replace
from typing import Self

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.incidents.finding import FLOW_KIND
from flowvax.incidents.verdicts import list_scope_destinations
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE
from flowvax.schema.labels import (
    ATTACK_TYPE_COLUMN,
    FAMILY_COLUMN,
    FILE_INDEX_COLUMN,
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)
from flowvax.training.past_incidents import (
    FIVE_TUPLE,
    FLOW_KEY,
    IncidentHistory,
    read_flagged_file,
    read_state_directory,
)
from flowvax.training.suspect_traffic import SuspectTraffic

# The keys under which the flagged file has a flow's name.
NAME_KEYS = {DST_NAME: "dst_name", NAME_SOURCE: "name_source"}

# Two sensors record slightly different start times for the same connection.
_START_TOLERANCE = "1s"
_LABEL_COLUMNS = (LABEL_CLASS_COLUMN, FAMILY_COLUMN, ATTACK_TYPE_COLUMN)
# A flow of several incidents takes the class that comes first here.
_CLASS_PRECEDENCE = pl.Enum(["attack", "unknown", "benign"])


class Feedback:
    """Verdicts on past incidents, for the `feedback` parameter of `flowvax.train`.

    The flows of an incident take its verdict as their label. The traffic of an incident without a
    verdict is left out of training.

    Parameters
    ----------
    flagged
        The file that `detect` wrote with its `flagged` option. It has each flagged flow and the ID
        of its incident.
    verdicts
        A table with the columns `incident` and `verdict`, or a mapping from incident ID to verdict.
        A verdict is "benign", "attack", "unknown", a triage tool's word for one of these, a common
        family such as "scan", or "attack:NAME".

    Attributes
    ----------
    verdicts
        The benign and attack verdicts with their scopes, which the model keeps.
    budget
        The budget that `detect` last ran with, or None if it was not recorded.

    Raises
    ------
    InputError
        If a column is missing, if a verdict is unclear, if an incident has conflicting verdicts, or
        if `flagged` has no flow of an incident that has a verdict.
    """

    def __init__(self, flagged: PathLike, verdicts: PathLike | Mapping[str, str]) -> None:
        self._load_history(read_flagged_file(flagged, verdicts))

    @classmethod
    def from_state(cls, directory: PathLike) -> Self:
        """Return the incidents and verdicts in the state `directory` of `detect` or `hunt`."""
        feedback = cls.__new__(cls)
        feedback._load_history(read_state_directory(directory))
        return feedback

    def get_cache_key(self) -> str:
        """Return everything that decides which rows are labelled or left out, as CSV."""
        frames = (self._flows, self._unreviewed_flows, self._suspect_traffic.patterns)
        return "".join(frame.write_csv() for frame in frames)

    def match_rows(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Return whether each of the feature `rows` has a verdict, and whether it is left out."""
        has_verdict, is_unreviewed = (
            _find_matching_indices(rows, _cast_flows(flows, rows.schema)).is_not_null()
            for flows in (self._flows, self._unreviewed_flows)
        )
        is_suspect = is_unreviewed | self._suspect_traffic.match_rows(rows)
        return has_verdict, is_suspect & ~has_verdict & (rows[LABEL_CLASS_COLUMN] != "attack")

    def select_benign_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return those of `rows` that have a benign verdict."""
        flows = self._flows.filter(pl.col(LABEL_CLASS_COLUMN) == "benign")
        indices = _find_matching_indices(rows, _cast_flows(flows, rows.schema))
        return rows.filter(indices.is_not_null())

    def list_withheld_destinations(self) -> list[str]:
        """Return the destinations that must stay out of the site baseline.

        Those of benign incidents do too: the baseline would exempt them for every host, and for
        good.
        """
        destinations = []
        for incident in self._incidents:
            scope = incident.scope
            label_class = incident.label.label_class
            if label_class == "benign" and scope.direction == "outbound":
                scope = replace(scope, ports=())  # other servers on its port may be routine
            if scope.kind != FLOW_KIND or label_class == "attack":
                destinations += list_scope_destinations(scope)
        return destinations

    def describe_exclusions(self, row_count: int) -> list[str]:
        """Return a note on the `row_count` rows that were left out, if there are any."""
        if not row_count:
            return []
        unreviewed_count = sum(each.label.label_class == "unknown" for each in self._incidents)
        return [
            f"Incidents without a permanent verdict: {unreviewed_count:,}. Their traffic, and any "
            f"other in the conversations of confirmed attacks, has no label: {row_count:,} flows."
        ]

    def apply_verdicts(
        self, rows: pl.DataFrame, feature_columns: Collection[str]
    ) -> tuple[pl.DataFrame, list[str]]:
        """Relabel the `rows` that have a verdict, and append the flagged flows that `rows` lacks.

        Return the new rows and notes. Appended flows must have all `feature_columns`.
        """
        if self._flows.is_empty():
            return rows, []
        flows = _cast_flows(self._flows, rows.schema)
        notes = []
        if (rows[LABEL_CLASS_COLUMN] == "unknown").all():
            rows = rows.with_columns(pl.lit("benign").alias(LABEL_CLASS_COLUMN))
            notes.append("The input has no labels, so flows without a verdict count as benign.")
        flow_indices = _find_matching_indices(rows, flows)
        rows = rows.with_columns(
            pl.when(flow_indices.is_not_null())
            .then(flows[name].gather(flow_indices))
            .otherwise(name)
            .alias(name)
            for name in _LABEL_COLUMNS
        )
        new_flows = flows.filter(_find_matching_indices(flows, rows).is_null())
        notes.append(self._describe_verdicts(flow_indices.count(), new_flows.height))
        if new_flows.height:
            rows = self._append_flows(rows, new_flows, feature_columns)
        return rows, notes

    def _load_history(self, history: IncidentHistory) -> None:
        self.verdicts = tuple(history.verdicts)
        self.budget = history.budget
        self._flagged_name = history.name
        self._incidents = history.incidents
        self._suspect_traffic = SuspectTraffic(history.incidents, history.flows)
        labels = pl.DataFrame(
            [(incident.id, *incident.label) for incident in history.incidents],
            schema=dict.fromkeys(("incident", *_LABEL_COLUMNS), pl.String),
            orient="row",
        )
        flows = (
            history.flows.rename({key: name for name, key in NAME_KEYS.items()}, strict=False)
            .join(labels, on="incident", maintain_order="left")
            .sort(pl.col(LABEL_CLASS_COLUMN).cast(_CLASS_PRECEDENCE), maintain_order=True)
            .unique(FLOW_KEY, keep="first", maintain_order=True)
        )
        is_unreviewed = pl.col(LABEL_CLASS_COLUMN) == "unknown"
        self._flows = flows.filter(~is_unreviewed)
        self._unreviewed_flows = flows.filter(is_unreviewed).select(FLOW_KEY)

    def _append_flows(
        self, rows: pl.DataFrame, new_flows: pl.DataFrame, feature_columns: Collection[str]
    ) -> pl.DataFrame:
        missing_columns = [name for name in feature_columns if name not in new_flows.columns]
        if missing_columns:
            raise InputError(
                f"{self._flagged_name}: lacks {format_name_list(missing_columns)}; "
                "train on the logs that contain its flows"
            )
        row_index = pl.int_range(pl.len(), dtype=pl.Int64) + rows[ROW_INDEX_COLUMN].max() + 1
        file_index = pl.lit(rows[FILE_INDEX_COLUMN].max(), rows.schema[FILE_INDEX_COLUMN])
        new_flows = new_flows.with_columns(
            row_index.alias(ROW_INDEX_COLUMN), file_index.alias(FILE_INDEX_COLUMN)
        )
        return pl.concat([rows, new_flows], how="diagonal")

    def _describe_verdicts(self, relabelled_count: int, appended_count: int) -> str:
        labels = [each.label for each in self._incidents if each.label.label_class != "unknown"]
        counts = Counter(label.family or label.label_class for label in labels)
        breakdown = ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))
        return (
            f"Verdicts on {len(labels):,} incidents ({breakdown}) label {relabelled_count:,} flows "
            f"of the input, and add {appended_count:,} from {self._flagged_name}."
        )


def _cast_flows(flows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Return flagged `flows` with the columns and data types of `schema`."""
    missing_columns = [name for name in FLOW_KEY if name not in schema]
    if missing_columns:
        raise InputError(
            f"verdicts cannot be matched to input that lacks {format_name_list(missing_columns)}"
        )
    return flows.select(
        pl.col(name).cast(dtype, strict=False) for name, dtype in schema.items() if name in flows
    )


def _find_matching_indices(rows: pl.DataFrame, candidates: pl.DataFrame) -> pl.Series:
    """Return, for each of `rows`, the index of the same flow in `candidates`, or null."""
    matches = _build_join_keys(rows, "row_index").join_asof(
        _build_join_keys(candidates, "candidate_index"),
        on="start",
        by="connection",
        strategy="nearest",
        tolerance=_START_TOLERANCE,
        check_sortedness=False,
    )
    indices = pl.repeat(None, rows.height, dtype=matches.schema["candidate_index"], eager=True)
    return indices.scatter(matches["row_index"], matches["candidate_index"])


def _build_join_keys(flows: pl.DataFrame, index_column: str) -> pl.DataFrame:
    """Return the index, start time and five-tuple hash of each flow, sorted by start time."""
    keys = flows.select("start", connection=pl.struct(FIVE_TUPLE).hash())
    return keys.with_row_index(index_column).drop_nulls("start").sort("start")
