"""The columns that describe a conversation's place on the site, computed once for each."""

from enum import IntEnum

import numpy as np
import polars as pl

from flowvax.behavior.addresses import NON_UNICAST_NETWORKS, Endpoints
from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.devices import compute_device_columns, find_moved_devices
from flowvax.behavior.domains import map_registered_domains
from flowvax.behavior.frames import append_rows
from flowvax.behavior.indicators import IndicatorSet
from flowvax.behavior.store import ConversationStore
from flowvax.behavior.view import StoredSite
from flowvax.schema.keys import Keys, combine_keys, hash_text_column, to_integer_keys
from flowvax.sources.networks import NetworkSet

MIN_ROUTINE_SECONDS = 3600
_NETWORK_PREFIX_LENGTHS = (24, 48)
_DIRECTIONS = pl.Series(["external", "inbound", "outbound", "internal"]).cast(
    pl.Enum(["external", "inbound", "outbound", "internal"])
)


class Familiarity(IntEnum):
    """How well the baseline knows a conversation's destination."""

    UNKNOWN = 0  # there is no baseline
    NEW = 1
    RELATED = 2  # another address of its network, or another name of its domain, was contacted
    SEEN = 3
    ROUTINE = 4  # one host used it, on the same port, over at least MIN_ROUTINE_SECONDS
    SUSPECT = 5  # a finding in the training traffic pointed at it


class AnnotatedTable:
    """The conversations of `store` with their annotations, which it computes for new rows only.

    If `store` is a partition of a site, `site` has the conversations of all partitions.
    """

    def __init__(
        self,
        store: ConversationStore,
        baseline: SiteBaseline | None,
        indicators: IndicatorSet | None,
    ) -> None:
        self.store = store
        self.site: StoredSite | None = None
        self._baseline = baseline
        self._indicators = indicators
        self._version: tuple[int, NetworkSet] | None = None
        self._annotations = pl.DataFrame()
        self._moved_devices: pl.DataFrame | None = None
        self._infers_moved_devices = True
        self._devices = pl.DataFrame()

    def set_moved_devices(self, moved_devices: pl.DataFrame) -> None:
        """Use this result of `find_moved_devices`, and stop inferring one from `store`."""
        self._moved_devices = moved_devices
        self._infers_moved_devices = False
        self._devices = pl.DataFrame()

    def set_baseline(self, baseline: SiteBaseline) -> None:
        if baseline is not self._baseline:
            self._baseline = baseline
            self._version = None

    def get_rows(self, home_network: NetworkSet) -> pl.DataFrame:
        """Return the identities, totals and annotations."""
        self.update_annotations(home_network)
        rows = self.store.identities.hstack(self._annotations).hstack(self.store.get_totals())
        return rows.hstack(self._update_devices(rows))

    def update_annotations(
        self, home_network: NetworkSet, endpoints: Endpoints | None = None
    ) -> None:
        """Annotate the new rows, or all after a change. `endpoints` are those of all rows."""
        identities = self.store.identities
        version = (self.store.generation, home_network)
        if version != self._version:
            self._version = version
            self._annotations = self._annotate(identities, home_network, endpoints)
            self._devices = pl.DataFrame()
        elif self._annotations.height < identities.height:
            new_rows = self._annotate(identities[self._annotations.height :], home_network)
            self._annotations = append_rows(self._annotations, new_rows)

    def _update_devices(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._infers_moved_devices and rows["src_mac"].null_count() < rows.height:
            moved_devices = find_moved_devices(rows)
            if self._moved_devices is None or not moved_devices.equals(self._moved_devices):
                self._moved_devices = moved_devices
                self._devices = pl.DataFrame()
        new_rows = compute_device_columns(rows[self._devices.height :], self._moved_devices)
        self._devices = append_rows(self._devices, new_rows) if self._devices.height else new_rows
        return self._devices

    def _annotate(
        self, identities: pl.DataFrame, home_network: NetworkSet, endpoints: Endpoints | None = None
    ) -> pl.DataFrame:
        endpoints = endpoints or Endpoints(identities)
        is_src_home, is_dst_home = endpoints.match_networks(home_network)
        is_inbound = is_dst_home & ~is_src_home
        is_dst_home = is_dst_home & ~(identities["is_proxied"].to_numpy() & is_src_home)
        # The name in an inbound request is whatever the remote client sent.
        names = identities.select(pl.when(pl.Series(~is_inbound)).then("name")).to_series()
        domains = map_registered_domains(names)
        annotations = pl.DataFrame(
            {
                "domain": domains,
                "is_src_home": is_src_home,
                "is_dst_home": is_dst_home,
                "direction": _DIRECTIONS.gather(2 * is_src_home + is_dst_home),
                "is_unicast": ~np.logical_or(*endpoints.match_networks(NON_UNICAST_NETWORKS)),
                "is_listed": self._match_indicators(identities, endpoints),
                **_compute_keys(identities, domains, endpoints, is_dst_home),
            }
        )
        return annotations.with_columns(
            familiarity=self._rate_familiarity(annotations),
            is_new_service=self._match_new_services(annotations),
        )

    def _match_new_services(self, annotations: pl.DataFrame) -> pl.Expr:
        if self._baseline is None:
            return pl.lit(False)
        return pl.col("is_dst_home") & (
            pl.when("is_src_home")
            .then(self._baseline.look_up(annotations, "server_port").is_null())
            .otherwise(self._baseline.look_up(annotations, "exposed_port").is_null())
        )

    def _match_indicators(self, identities: pl.DataFrame, endpoints: Endpoints) -> np.ndarray:
        if not self._indicators:
            return np.zeros(identities.height, np.bool_)
        is_listed = np.logical_or(*endpoints.match_networks(self._indicators.network_set))
        return is_listed | self._indicators.match_names(identities["name"]).to_numpy()

    def _rate_familiarity(self, annotations: pl.DataFrame) -> pl.Series:
        baseline = self._baseline
        if baseline is None:
            return pl.Series(np.full(annotations.height, Familiarity.UNKNOWN, np.uint8))

        def rate_destination(destination: str, owner: str) -> pl.Expr:
            is_suspect = baseline.look_up(annotations, f"suspect_{destination}").is_not_null()
            span_seconds = baseline.look_up(annotations, f"{destination}_port", "span_seconds")
            is_seen = baseline.look_up(annotations, destination).is_not_null()
            is_related = baseline.look_up(annotations, owner).is_not_null()
            return (
                pl.when(is_suspect)
                .then(Familiarity.SUSPECT.value)
                .when(span_seconds >= MIN_ROUTINE_SECONDS)
                .then(Familiarity.ROUTINE.value)
                .when(is_seen)
                .then(Familiarity.SEEN.value)
                .when(is_related)
                .then(Familiarity.RELATED.value)
                .otherwise(Familiarity.NEW.value)
            )

        familiarity = rate_destination("address", "network")
        if baseline.summary.has_names:
            # A name decides where there is one, since unrelated sites share the addresses of a CDN.
            by_name = rate_destination("name", "domain")
            familiarity = pl.when(pl.col("domain").is_null()).then(familiarity).otherwise(by_name)
        return annotations.select(familiarity.cast(pl.UInt8)).to_series()


def _compute_keys(
    identities: pl.DataFrame, domains: pl.Series, endpoints: Endpoints, is_dst_home: np.ndarray
) -> dict[str, Keys]:
    """Return keys that are the same in every version, since the baseline stores them.

    The destination is the name, or else the address. An endpoint is a destination with a port.
    """
    src_keys, address_keys = endpoints.compute_keys()
    _, network_keys = endpoints.compute_keys(*_NETWORK_PREFIX_LENGTHS)
    sensor_keys = _hash_texts(identities["sensor"])
    has_name = domains.is_not_null().to_numpy()
    port_keys = combine_keys(
        to_integer_keys(identities["protocol"]), to_integer_keys(identities["dst_port"])
    )
    # A local address belongs to its sensor.
    address_keys = combine_keys(address_keys, sensor_keys * is_dst_home)
    host_keys = combine_keys(src_keys, sensor_keys)
    destination_keys = np.where(has_name, _hash_texts(identities["name"]), address_keys)
    address_port_keys = combine_keys(address_keys, port_keys)
    return {
        "host_key": host_keys,
        "host_port_key": combine_keys(host_keys, port_keys),
        "host_address_key": combine_keys(host_keys, address_keys),
        "port_key": port_keys,
        "address_key": address_keys,
        "address_port_key": address_port_keys,
        "network_key": network_keys,
        "destination_key": destination_keys,
        "endpoint_key": combine_keys(destination_keys, port_keys),
        "domain_key": np.where(has_name, _hash_texts(domains), address_keys),
    }


def _hash_texts(texts: pl.Series) -> Keys:
    if texts.null_count() == len(texts):
        return np.zeros(len(texts), np.uint64)
    return hash_text_column(texts).to_numpy()
