"""The behavior ranking with and without the papers' detectors as further evidence.

    python -m benchmarks.real_networks.ablation [development | held-out]

It judges each test day at its end, so it counts findings with an alerting score and not incidents.
"""

import statistics
import sys
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

import flowvax
from benchmarks.real_networks.runs import train_site_model
from benchmarks.real_networks.scenarios import DEVELOPMENT, SitePair, iterate_trials
from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.config import BehaviorConfig, ConversationFlagger
from flowvax.behavior.finding import ALERT_SCORE, BehaviorFinding
from flowvax.behavior.ranking import to_points

IMMUNE_FALSE_ALARMS = 0.01
# Whether each variant uses the flow model's flags, and the immune detector on conversations.
VARIANTS = {
    "neither": (False, False),
    "flow model": (True, False),
    "immune conversations": (False, True),
    "both": (True, True),
}
_STRONGEST_COUNT = 5


@dataclass
class Outcome:
    """The points of each attack's best finding, and of the clean days' strongest findings."""

    attack_points: list[float] = field(default_factory=list)
    clean_points: list[float] = field(default_factory=list)
    false_finding_count: int = 0
    caught_count: int = 0


def encode_conversations(conversations: pl.DataFrame) -> NDArray[np.float64]:
    flow_count = pl.col("flow_count")
    amounts = {
        "flows": flow_count,
        "span": (pl.col("last_seen") - pl.col("first_seen")) / 1e6,
        "duration": pl.col("max_duration") / 1e6,
        "sent": pl.col("src_bytes") / flow_count,
        "received": pl.col("dst_bytes") / flow_count,
        "packets": pl.col("packet_count") / flow_count,
        "port": pl.col("dst_port").fill_null(0),
    }
    return conversations.select(
        failed=pl.col("failed_count") / flow_count,
        **{name: amount.log1p() for name, amount in amounts.items()},
    ).to_numpy()


@cache
def train_immune_flagger(site_pair: SitePair) -> ConversationFlagger:
    """Evolve immune detectors with the training day's conversations as self."""
    analyzer = BehaviorAnalyzer()
    analyzer.add(site_pair.training_flows)
    self_rows = encode_conversations(analyzer.get_conversations().sort("first_seen", "group"))
    detector = flowvax.ImmuneDetector(false_alarms=IMMUNE_FALSE_ALARMS, random_state=0)
    detector.fit(self_rows)
    return lambda conversations: detector.predict(encode_conversations(conversations)) == -1


def rank_variants(site_pair: SitePair, flows: pl.DataFrame) -> dict[str, list[BehaviorFinding]]:
    model = train_site_model(site_pair)
    flagged = model.score(flows)["alert"].to_numpy()
    findings = {}
    for name, (uses_flow_model, uses_immune) in VARIANTS.items():
        flagger = train_immune_flagger(site_pair) if uses_immune else None
        config = BehaviorConfig(flag_conversations=flagger, min_score=0.1)
        analyzer = BehaviorAnalyzer(config, model.site_baseline)
        analyzer.add(flows, flagged if uses_flow_model else None)
        findings[name] = analyzer.get_findings()
    return findings


def measure_ranking_ablation(split: str = DEVELOPMENT) -> None:
    outcomes = {name: Outcome() for name in VARIANTS}
    for site_pair, trials in iterate_trials(split):
        if site_pair.split == split:
            for name, findings in rank_variants(site_pair, site_pair.test_flows).items():
                scores = [finding.score for finding in findings]
                outcomes[name].false_finding_count += sum(score >= ALERT_SCORE for score in scores)
                outcomes[name].clean_points += map(to_points, scores[:_STRONGEST_COUNT])
        for trial in trials:
            for name, findings in rank_variants(site_pair, trial.flows).items():
                scores = [
                    finding.score
                    for finding in findings
                    if trial.is_caught_by(finding.sources, finding.destinations)
                ]
                outcomes[name].caught_count += max(scores, default=0) >= ALERT_SCORE
                outcomes[name].attack_points.append(to_points(max(scores, default=0.1)))
    for name, outcome in outcomes.items():
        print(
            f"{name}: {outcome.false_finding_count} false findings, "
            f"caught {outcome.caught_count} of {len(outcome.attack_points)}, "
            f"mean points {statistics.mean(outcome.attack_points):.2f} for attacks and "
            f"{statistics.mean(outcome.clean_points):.2f} for the strongest clean findings"
        )


if __name__ == "__main__":
    measure_ranking_ablation(*sys.argv[1:])
