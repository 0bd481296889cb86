"""Measures each row of the real-network table, through the public API with every default."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import pandas as pd
import polars as pl

import flowvax
from benchmarks.real_networks import rita
from benchmarks.real_networks.scenarios import SERVER_SITE, SPLITS, SitePair, Trial, iterate_trials
from flowvax.auditing.site.replay import DayReplay
from flowvax.datasets.attacks import AttackSimulator
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.flow_detector import FlowDetector

TOP_FINDING_COUNT = 5
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Selection:
    """The trials to run: those of `split` whose site pair and name contain the given substrings.

    With `uses_replay`, attacks go through the site audit's replay of `detect`, which evaluates each
    day's first hours once.
    """

    split: str
    seed: int = 0
    site: str = ""
    attack: str = ""
    uses_replay: bool = False

    def list_site_pairs(self) -> list[SitePair]:
        """Return the site pairs whose clean day belongs to the split."""
        return [pair for pair, _ in _load_trials(self) if pair.split == self.split]

    def list_trials(self) -> list[Trial]:
        return [trial for _, trials in _load_trials(self) for trial in trials]


def measure_detection(selection: Selection, flow_evidence: bool = True) -> None:
    """Print false incidents a day and caught attacks."""

    def detect_alerts(site_pair: SitePair, flows: pl.DataFrame) -> Iterable[flowvax.Alert]:
        return flowvax.detect(train_site_model(site_pair), flows, flow_evidence=flow_evidence)

    office_rates = []
    for site_pair in selection.list_site_pairs():
        alerts = detect_alerts(site_pair, site_pair.test_flows)
        rate = len({alert.incident for alert in alerts}) / count_days(site_pair.test_flows)
        print(f"false incidents a day, {site_pair.name}: {rate:.1f}", flush=True)
        if site_pair.site != SERVER_SITE:
            office_rates.append(rate)
    if office_rates:
        mean_rate = statistics.mean(office_rates)
        print(
            f"false incidents a day, offices: mean {mean_rate:.1f}, worst {max(office_rates):.1f}"
        )

    def is_caught(trial: Trial) -> bool:
        if selection.uses_replay:
            replay = _create_replay(trial.site_pair, flow_evidence)
            return replay.find_first_alert(trial.traffic) is not None
        alerts = detect_alerts(trial.site_pair, trial.flows)
        return any(trial.is_caught_by(each.sources.top, each.destinations.top) for each in alerts)

    _print_outcomes("caught", selection.list_trials(), is_caught)


def measure_ablation(selection: Selection) -> None:
    """Like `measure_detection`, with the flow model's evidence left out of the ranking."""
    measure_detection(selection, flow_evidence=False)


def measure_flagged_flows(selection: Selection) -> None:
    """Print the fraction of each clean day that `Model.score` flags at the default budget."""
    fractions = []
    for site_pair in selection.list_site_pairs():
        fraction = train_site_model(site_pair).score(site_pair.test_flows)["alert"].mean()
        print(f"flagged flows, {site_pair.name}: {fraction:.2%}", flush=True)
        fractions.append(fraction)
    if fractions:
        print(f"flagged flows: median {statistics.median(fractions):.2%}")


def measure_hunt(selection: Selection) -> None:
    """Print how often the attack is in the first five findings of `hunt`, with no baseline."""

    def is_ranked_high(trial: Trial) -> bool:
        findings = flowvax.hunt(trial.flows).findings[:TOP_FINDING_COUNT]
        return any(trial.is_caught_by(each.sources, each.destinations) for each in findings)

    _print_outcomes("in the first five of hunt", selection.list_trials(), is_ranked_high)


def measure_peer(selection: Selection) -> None:
    """Print how often the attack is in the first five pairs by RITA's beacon score.

    The score favors traffic that spans its input, so it also runs on the attack's hours alone.
    """

    def is_ranked_high(trial: Trial, is_cropped: bool) -> bool:
        flows = trial.flows
        if is_cropped:
            flows = flows.filter(pl.col("start") >= trial.traffic.start)
        flows = flows.select(
            "src_ip", "dst_ip", "src_bytes", timestamp=pl.col("start").dt.epoch("s")
        )
        connections = pd.DataFrame(flows.to_dict(as_series=False))
        ranking = rita.rank_beacons(connections, trial.site_pair.home_network)
        pairs = ranking.head(TOP_FINDING_COUNT).itertuples()
        return any(trial.is_caught_by([pair.src_ip], [pair.dst_ip]) for pair in pairs)

    for period, is_cropped in (("the whole day", False), ("the last 12 hours", True)):
        title = f"in the first five of RITA's score on {period}"
        test = partial(is_ranked_high, is_cropped=is_cropped)
        _print_outcomes(title, selection.list_trials(), test)


type Measurement = Callable[[Selection], None]

MEASUREMENTS: dict[str, Measurement] = {
    "detect": measure_detection,
    "score": measure_flagged_flows,
    "hunt": measure_hunt,
    "rita": measure_peer,
    "ablation": measure_ablation,
}


def run_measurements(selection: Selection, measurements: Mapping[str, Measurement]) -> None:
    for name, measure in measurements.items():
        print(f"\n## {selection.split}: {name}", flush=True)
        measure(selection)


def evaluate_real_networks() -> None:
    """False incidents and caught attacks on real sites, for both splits."""
    for split in SPLITS:
        run_measurements(Selection(split), MEASUREMENTS)


@cache
def train_site_model(site_pair: SitePair) -> flowvax.Model:
    return flowvax.train(site_pair.training_flows)


def count_days(flows: pl.DataFrame) -> float:
    return (flows["start"].max() - flows["start"].min()).total_seconds() / _DAY_SECONDS


@cache
def _create_replay(site_pair: SitePair, flow_evidence: bool) -> DayReplay:
    detector = FlowDetector(
        train_site_model(site_pair), IncidentConfig(flow_evidence=flow_evidence)
    )
    flows = site_pair.test_flows
    return DayReplay(detector, flows, AttackSimulator(flows).window_start)


@cache
def _load_trials(selection: Selection) -> list[tuple[SitePair, list[Trial]]]:
    return [
        (site_pair, [trial for trial in trials if selection.attack in trial.name])
        for site_pair, trials in iterate_trials(selection.split, selection.seed)
        if selection.site in site_pair.name
    ]


def _print_outcomes(title: str, trials: Sequence[Trial], test: Callable[[Trial], bool]) -> None:
    """Print the fraction of `trials` that pass `test`, by group, and then each that fails."""
    outcomes = {trial: test(trial) for trial in trials}
    groups = {
        "all sites": trials,
        "offices": [trial for trial in trials if trial.site_pair.site != SERVER_SITE],
        SERVER_SITE: [trial for trial in trials if trial.site_pair.site == SERVER_SITE],
    }
    for name, group in groups.items():
        real = _format_fraction(outcomes[trial] for trial in group if trial.is_real)
        simulated = _format_fraction(outcomes[trial] for trial in group if not trial.is_real)
        print(f"{title}, {name}: real {real}, simulated {simulated}")
    failed_pairs: dict[str, list[str]] = {}
    for trial in trials:
        if not outcomes[trial]:
            failed_pairs.setdefault(trial.name, []).append(trial.site_pair.name)
    for name, pair_names in failed_pairs.items():
        print(f"  missed {name}: {', '.join(pair_names)}", flush=True)


def _format_fraction(outcomes: Iterable[bool]) -> str:
    values = list(outcomes)
    return f"{statistics.mean(values):.0%} ({sum(values)} of {len(values)})" if values else "none"
