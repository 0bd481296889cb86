"""The settings of behavior detection."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.indicators import IndicatorSet
from flowvax.errors import InputError
from flowvax.sources.networks import NetworkSet

type ConversationFlagger = Callable[[pl.DataFrame], NDArray[np.bool_]]


class ConfirmedAttack(NamedTuple):
    """The hosts and outside destinations of an incident. A DNS tunnel's name is its domain."""

    incident: str
    sources: tuple[str, ...]
    names: tuple[str, ...]
    addresses: tuple[str, ...]
    is_tunnel: bool = False


@dataclass(frozen=True, kw_only=True)
class BehaviorConfig:
    """The settings of a `BehaviorAnalyzer`.

    Attributes
    ----------
    home_network
        The site's own addresses. The default is the baseline's, or else inferred.
    indicators
        Addresses, networks and domains to report on any contact.
    confirmed_attacks
        Incidents whose destinations to report on any contact from another host.
    max_conversations
        The most conversations to keep, and the most queried names.
    retention_seconds
        How much history `BehaviorAnalyzer.expire` keeps.
    min_score
        Findings with a lower score are not returned.
    flag_conversations
        A further source of evidence for the ranking. It gets rows of
        `BehaviorAnalyzer.get_conversations`, and returns whether each is anomalous.
    """

    home_network: NetworkSet | None = None
    indicators: IndicatorSet | None = None
    confirmed_attacks: tuple[ConfirmedAttack, ...] = ()
    max_conversations: int = 1_000_000
    retention_seconds: float = 86_400
    min_score: float = 0.25
    flag_conversations: ConversationFlagger | None = None

    def __post_init__(self) -> None:
        if self.max_conversations < 1:
            raise InputError(f"max_conversations must be at least 1, got {self.max_conversations}")
        if not self.retention_seconds >= 3600:
            raise InputError(
                f"retention_seconds must be at least 3600, got {self.retention_seconds}"
            )
        if not 0 <= self.min_score < 1:
            raise InputError(f"min_score must be at least 0 and below 1, got {self.min_score}")
