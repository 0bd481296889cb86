"""Options that say how input is read."""

from dataclasses import dataclass, field

from flowvax.pipeline.synthetic import RowOrigin
from flowvax.schema.formats import parse_format
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.profile import Profile
from flowvax.sources.rules import Rules


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `flowvax.read`, and what a model requires of its input.

    `profile` is the user's, and overrides everything that it sets. `model_profile` decides the
    columns, but labels and completeness only for input in the model's own format. `canonical`
    asks for canonical flow records whatever the format, and `with_names` for the columns of
    `schema.enrichment`. With a `row_origin`, only real or only synthetic rows are read.
    """

    format: LogFormat | None = None
    label: str | None = None
    benign: tuple[str, ...] = ()
    profile: Profile | None = None
    model_profile: Profile | None = None
    canonical: bool = False
    with_names: bool = False
    rules: Rules = field(default_factory=Rules)
    time_zone: str | None = None
    reorder_window: float | None = None
    row_origin: RowOrigin | None = None

    @property
    def stored_format(self) -> LogFormat | None:
        """The user's definition that a model or a profile was made with."""
        profile = self.model_profile or self.profile
        return parse_format(profile.definition) if profile and profile.definition else None
