"""The training and test days of each site, the attacks added to them, and the two splits.

    for site_pair, trials in iterate_trials(DEVELOPMENT):
        ...  # train on site_pair.training_flows; site_pair.test_flows is the clean day
        for trial in trials:
            ...  # run on trial.flows; trial.is_caught_by(sources, destinations)

The splits were fixed before any detector ran on them. A trial is in the development split only if
neither its site nor its malware family is held out.
"""

import ipaddress
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path

import polars as pl

import flowvax
from benchmarks.datasets import DATA_DIRECTORY
from flowvax.datasets.attacks import (
    ATTACK_WINDOW_SECONDS,
    Attack,
    AttackSimulator,
    AttackTraffic,
    Beacon,
    PasswordGuessing,
    Shell,
    Sweep,
    Upload,
    select_web_flows,
)
from flowvax.schema.protocols import TCP
from flowvax.sources.networks import NetworkSet

DEVELOPMENT = "development"
HELD_OUT = "held-out"
SPLITS = (DEVELOPMENT, HELD_OUT)
HELD_OUT_SITES = frozenset({"m57-office", "merged-office"})
HELD_OUT_FAMILIES = frozenset({"miuref", "hakai", "torii"})

SERVER_SITE = "rita-server"
SITE_DAYS = {
    "sme-workstation": ("2023-02-20", "2023-02-25"),
    SERVER_SITE: ("2024-04-19", "2024-04-20"),
    "m57-office": ("2009-11-18", "2009-11-21"),
}
# The sites that are merged, and the capture of the host that joins them on the second day.
MERGED_SITES = {
    "workstation-new-host": (("sme-workstation",), "normal-7"),
    "merged-office": (("m57-office", "sme-workstation"), "normal-20"),
}
OFFICE_PREFIX = "192.168.1."
OFFICE_NETWORK = f"{OFFICE_PREFIX}0/24"
SERVER_NETWORK = "64.225.56.201/32"
NEW_HOST_ADDRESS = f"{OFFICE_PREFIX}150"

# apt29-nashua and proxy-beacon are absent because they have no TCP flow to a public address.
INFECTIONS = {
    "trickbot-238": ("trickbot", "infections/trickbot-238-1.conn.log.gz"),
    "trickbot-244": ("trickbot", "infections/trickbot-244-1.conn.log.gz"),
    "conficker-91": ("conficker", "infections/conficker-91.conn.log.gz"),
    "mirai-34": ("mirai", "iot23/capture-34-1.conn.log.labeled.gz"),
    "mirai-44": ("mirai", "iot23/capture-44-1.conn.log.labeled.pipe.csv.gz"),
    "miuref-128": ("miuref", "infections/miuref-128-1.conn.log.gz"),
    "miuref-169": ("miuref", "infections/miuref-169-1.conn.log.gz"),
    "hakai-8": ("hakai", "iot23/capture-8-1.conn.log.labeled.pipe.csv.gz"),
    "torii-20": ("torii", "iot23/capture-20-1.conn.log.labeled.pipe.csv.gz"),
}
SIMULATED_ATTACKS: dict[str, Attack] = {
    "beacon-30s": Beacon(30, jitter=0.1),
    "beacon-60s-jitter50": Beacon(60, jitter=0.5),
    "beacon-300s": Beacon(300),
    "beacon-300s-jitter50": Beacon(300, jitter=0.5),
    "beacon-900s-jitter20": Beacon(900, jitter=0.2),
    "beacon-3600s": Beacon(3_600, jitter=0.1),
    "beacon-3600s-jitter50": Beacon(3_600, jitter=0.5),
    "beacon-60s-8-servers": Beacon(60, jitter=0.2, server_count=8),
    "beacon-600s-4-servers": Beacon(600, jitter=0.5, server_count=4),
    "large-upload": Upload(500e6, duration_seconds=600),
    "slow-upload": Upload(120e6, duration_seconds=ATTACK_WINDOW_SECONDS, flow_count=120),
    "shell": Shell(10 * 3_600),
    "fast-sweep": Sweep(gap_seconds=0.05),
    "slow-sweep": Sweep(gap_seconds=150),
    "password-guessing": PasswordGuessing(),
}


@dataclass(frozen=True, eq=False)
class SitePair:
    """A training day and a clean test day of one site, as canonical flows without labels."""

    name: str
    site: str
    training_flows: pl.DataFrame
    test_flows: pl.DataFrame

    @property
    def split(self) -> str:
        return HELD_OUT if self.site in HELD_OUT_SITES else DEVELOPMENT

    @property
    def home_network(self) -> str:
        """The true home network. It selects the hosts, and only the peer is told it."""
        return SERVER_NETWORK if self.site == SERVER_SITE else OFFICE_NETWORK

    def list_hosts(self) -> list[str]:
        """Return the site's hosts that are web clients on both days."""
        training_clients = select_web_flows(self.training_flows)["src_ip"]
        test_clients = select_web_flows(self.test_flows)["src_ip"]
        clients = pl.Series(sorted(set(training_clients) & set(test_clients)))
        return clients.filter(NetworkSet.parse([self.home_network]).contains(clients)).to_list()


@dataclass(frozen=True, eq=False)
class Trial:
    """The test day of `site_pair` with one attack. `family` is None for a simulated attack."""

    site_pair: SitePair
    name: str
    family: str | None
    traffic: AttackTraffic

    @property
    def is_real(self) -> bool:
        return self.family is not None

    @property
    def flows(self) -> pl.DataFrame:
        return pl.concat([self.site_pair.test_flows, self.traffic.flows]).sort("start")

    def is_caught_by(self, sources: Iterable[str], destinations: Iterable[str]) -> bool:
        """Return whether an incident with these addresses shows the host and the attack."""
        return self.traffic.is_shown_by(sources, destinations)


def iterate_trials(split: str, seed: int = 0) -> Iterator[tuple[SitePair, list[Trial]]]:
    """Yield each site pair that has trials in `split`, with those trials.

    `seed` selects the hosts and the random draws of the simulated attacks. The held-out split
    includes development sites, for the held-out families only.
    """
    for site_pair in load_site_pairs(DEVELOPMENT if split == DEVELOPMENT else None):
        yield site_pair, create_trials(site_pair, split, seed)


def load_site_pairs(split: str | None = None) -> list[SitePair]:
    """Return both directions of each site and the merged sites; those of `split` if it is given."""
    site_pairs = [site_pair for site in SITE_DAYS for site_pair in _pair_site_days(site)]
    site_pairs.extend(map(_merge_sites, MERGED_SITES))
    return [site_pair for site_pair in site_pairs if split in (None, site_pair.split)]


def create_trials(site_pair: SitePair, split: str, seed: int = 0) -> list[Trial]:
    """Return the trials of `site_pair` that are in `split`: real infections, then simulated."""
    simulator = AttackSimulator(site_pair.test_flows)
    hosts = site_pair.list_hosts()
    trials = []
    for name in (*INFECTIONS, *SIMULATED_ATTACKS):
        family = INFECTIONS[name][0] if name in INFECTIONS else None
        if split != (HELD_OUT if family in HELD_OUT_FAMILIES else site_pair.split):
            continue
        trial_seed = zlib.crc32(f"{site_pair.name} {name} {seed}".encode())
        host = hosts[trial_seed % len(hosts)]
        if family:
            traffic = simulator.splice_flows(load_infection(name), host, trial_seed)
        else:
            traffic = simulator.simulate_attack(SIMULATED_ATTACKS[name], host, trial_seed)
        trials.append(Trial(site_pair, name, family, traffic))
    return trials


@cache
def load_site_day(site: str, day: str) -> pl.DataFrame:
    """Return one day of a site's connection logs, without the rows labelled malicious."""
    flows = _read_flows(*sorted((DATA_DIRECTORY / "sites" / site / day).glob("conn.*")))
    if "label" in flows:
        flows = flows.filter(pl.col("label") != "attack")
    return flows.drop("label", "family", strict=False)


@cache
def load_infection(name: str) -> pl.DataFrame:
    """Return the first 12 hours of TCP flows to public addresses, of the host that has the most."""
    flows = _read_flows(DATA_DIRECTORY / INFECTIONS[name][1])
    flows = flows.filter(pl.col("protocol") == TCP, _is_public(flows["dst_ip"]))
    flows = flows.filter(pl.col("src_ip") == pl.col("src_ip").mode().min())
    window = timedelta(seconds=ATTACK_WINDOW_SECONDS)
    return flows.filter(pl.col("start") < pl.col("start").min() + window)


def _shift_flows(flows: pl.DataFrame, target: pl.DataFrame, hours: float = 0) -> pl.DataFrame:
    """Shift `flows` so that they begin `hours` after `target` begins."""
    offset = target["start"].min() - flows["start"].min() + timedelta(hours=hours)
    return flows.with_columns(pl.col("start") + offset)


def _read_flows(*paths: Path) -> pl.DataFrame:
    # The Community ID is a hash of the addresses, which merging and splicing replace.
    return pl.concat(flowvax.export(flowvax.read(*paths))).drop("community_id").sort("start")


def _is_public(addresses: pl.Series) -> pl.Series:
    parsed = {text: ipaddress.ip_address(text) for text in addresses.unique()}
    public = [text for text, address in parsed.items() if address.is_global]
    return addresses.is_in([text for text in public if not parsed[text].is_multicast])


@cache
def _pair_site_days(site: str) -> tuple[SitePair, SitePair]:
    first_day, second_day = (load_site_day(site, day) for day in SITE_DAYS[site])
    return (
        SitePair(f"{site} forward", site, first_day, second_day),
        SitePair(f"{site} backward", site, second_day, first_day),
    )


@cache
def _merge_sites(name: str) -> SitePair:
    sites, capture = MERGED_SITES[name]
    days = []
    for day_index in range(2):
        parts = [load_site_day(site, SITE_DAYS[site][day_index]) for site in sites]
        days.append(pl.concat(_shift_flows(part, parts[0]) for part in parts).sort("start"))
    new_host = _shift_flows(_load_new_host(capture), days[1], hours=9)
    return SitePair(name, name, days[0], pl.concat([days[1], new_host]).sort("start"))


def _load_new_host(capture: str) -> pl.DataFrame:
    """Return a browsing capture with the office's addresses for its host and its local peers."""
    flows = _read_flows(DATA_DIRECTORY / f"sites/browsing/{capture}.conn.log.gz")
    host = flows["src_ip"].mode()[0]
    network_prefix = host.rpartition(".")[0] + "."
    flows = flows.filter((pl.col("src_ip") == host) | (pl.col("dst_ip") == host))
    return flows.with_columns(
        pl.when(pl.col(name) == host)
        .then(pl.lit(NEW_HOST_ADDRESS))
        .otherwise(pl.col(name).str.replace(network_prefix, OFFICE_PREFIX, literal=True))
        .alias(name)
        for name in ("src_ip", "dst_ip")
    )
