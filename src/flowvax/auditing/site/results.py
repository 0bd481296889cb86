"""The result of a site audit."""

import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from msgspec import field

from flowvax.auditing.site.grid import describe_attack
from flowvax.datasets.attacks import Attack
from flowvax.evaluation.flow_rate import SECONDS_PER_DAY
from flowvax.notebook import NotebookDisplayMixin
from flowvax.schema.records import Record, to_builtins


class AttackTrial(Record, frozen=True):
    """One simulated attack of `flow_count` flows by `host`.

    `seconds_to_detect` runs from the start of its first flow to the first alert that shows it, and
    `alert` is that alert's summary. Both are None if the attack was missed.
    """

    host: str = field(name="host")
    flow_count: int = field(name="flow_count")
    seconds_to_detect: float | None = field(name="seconds_to_detect")
    alert: str | None = field(name="alert")


@dataclass(frozen=True)
class AttackResult:
    """The `trials` of `attack`, one on each audited host."""

    attack: Attack
    trials: tuple[AttackTrial, ...]

    @property
    def description(self) -> str:
        return describe_attack(self.attack)

    @property
    def missed_hosts(self) -> list[str]:
        return [trial.host for trial in self.trials if trial.seconds_to_detect is None]

    @property
    def caught_count(self) -> int:
        return len(self.trials) - len(self.missed_hosts)

    @property
    def seconds_to_detect(self) -> float | None:
        """The median over the caught trials, or None if there is none."""
        return _compute_median_time(self.trials)

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.attack.kind,
            "description": self.description,
            "parameters": asdict(self.attack),
            "recall": self.caught_count / len(self.trials),
            "seconds_to_detect": self.seconds_to_detect,
            "trials": to_builtins(self.trials),
        }


@dataclass(frozen=True, eq=False)
class SiteAudit(NotebookDisplayMixin):
    """The result of `audit` for a model with a site baseline, on traffic without labelled attacks.

    Attributes
    ----------
    attacks : list of AttackResult
        The outcome of each simulated attack.
    hosts : list of str
        The hosts that each attack was added to.
    flow_count : int
        The number of flows in the input.
    duration_seconds : float
        The time from the first flow's start to the last flow's start.
    window_seconds : float
        The time at the end of the input that the attacks were added to.
    incident_count : int
        The number of incidents that `detect` raises on the input without any simulated attack.
    seed : int
        The random seed.
    notes : list of str
        Remarks on the input, and on what the results do not cover.
    """

    attacks: list[AttackResult]
    hosts: list[str]
    flow_count: int
    duration_seconds: float
    window_seconds: float
    incident_count: int
    seed: int
    notes: list[str]

    @property
    def trial_count(self) -> int:
        return sum(len(result.trials) for result in self.attacks)

    @property
    def caught_count(self) -> int:
        return sum(result.caught_count for result in self.attacks)

    @property
    def recall(self) -> float:
        """The fraction of the trials that raised an alert."""
        return self.caught_count / self.trial_count

    @property
    def missed(self) -> list[AttackResult]:
        """The attacks that were missed on at least one host."""
        return [result for result in self.attacks if result.missed_hosts]

    @property
    def seconds_to_detect(self) -> float | None:
        """The median over all caught trials, or None if there is none."""
        return _compute_median_time(trial for result in self.attacks for trial in result.trials)

    @property
    def incidents_per_day(self) -> float:
        return self.incident_count * SECONDS_PER_DAY / self.duration_seconds

    def has_min_recall(self, min_recall: float) -> bool:
        """Return whether `recall` is at least `min_recall`."""
        return self.recall >= min_recall

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax audit --json`."""
        return {
            "recall": self.recall,
            "seconds_to_detect": self.seconds_to_detect,
            "missed": [result.description for result in self.missed],
            "incident_count": self.incident_count,
            "incidents_per_day": self.incidents_per_day,
            "hosts": self.hosts,
            "flow_count": self.flow_count,
            "duration_seconds": self.duration_seconds,
            "window_seconds": self.window_seconds,
            "attacks": [result.to_dict() for result in self.attacks],
            "seed": self.seed,
            "notes": self.notes,
        }


def _compute_median_time(trials: Iterable[AttackTrial]) -> float | None:
    times = [trial.seconds_to_detect for trial in trials if trial.seconds_to_detect is not None]
    return statistics.median(times) if times else None
