"""Measures what one day of verdicts does: the false incidents that return, and the attacks lost.

A model applies the verdicts that it carries exactly as a sensor applies those of its state
directory, so the trials attach verdicts to a model and need no retraining.
"""

import statistics
import tempfile
from collections.abc import Iterable
from copy import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

import flowvax
from benchmarks.real_networks.runs import Selection, run_measurements, train_site_model
from benchmarks.real_networks.scenarios import SPLITS, SitePair, Trial
from flowvax.auditing.site.replay import DayReplay
from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.config import BehaviorConfig
from flowvax.datasets.attacks import AttackSimulator
from flowvax.incidents.behavior_monitor import detect_behavior
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.incidents.verdict_scope import create_scope
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.verdict import Verdict

# With the default budget most clean days have no incident to judge. This one admits every finding.
LENIENT_BUDGET = IncidentBudget(1_000, BehaviorConfig().min_score)
LENIENT_FALSE_ALARMS = 0.01
SIMULATED_SEED_COUNT = 3


def measure_recurrence(selection: Selection) -> None:
    """Print the false incidents of each clean day, and those of a second run with verdicts.

    A behavior incident is judged as it opens, so its verdict must cover the rest of the day.
    """
    for site_pair in selection.list_site_pairs():
        model = train_site_model(site_pair)
        flows = site_pair.test_flows
        lenient_flow_model = flowvax.calibrate(
            model, site_pair.training_flows, LENIENT_FALSE_ALARMS
        )
        for name, variant, per_flow in (
            ("defaults", model, False),
            ("every finding", replace(model, incident_budget=LENIENT_BUDGET), False),
            ("--per-flow", model, True),
            ("--per-flow at 1%", lenient_flow_model, True),
        ):
            alerts = _list_incidents(variant, flows, per_flow)
            reviewed_model = replace(variant, verdicts=_create_benign_verdicts(alerts))
            returned = _list_incidents(reviewed_model, flows, per_flow)
            print(
                f"{site_pair.name}, {name}: {len(alerts)} false incidents, "
                f"{len(returned)} after verdicts",
                flush=True,
            )
            for alert in returned[:3]:
                print(f"  {alert.summary}")


def measure_other_day(selection: Selection) -> None:
    """Print how many of the findings that both real days have are silenced by the other's."""
    for site_pair in selection.list_site_pairs():
        seen, later = (
            flowvax.hunt(flows).findings
            for flows in (site_pair.training_flows, site_pair.test_flows)
        )
        verdicts = VerdictSet(
            Verdict(incident=finding.id, label="benign", scope=create_scope(finding))
            for finding in seen
        )
        recurring = [finding for finding in later if finding.id in verdicts.by_incident]
        returned = [finding for finding in recurring if not verdicts.match_behavior(finding, 0)]
        print(f"{site_pair.name}: {len(recurring)} findings recur, {len(returned)} not silenced")
        for finding in returned:
            print(f"  {finding.summary}")


def measure_lost_attacks(selection: Selection) -> None:
    """Print the attacks that are caught when every finding of the clean day is judged benign."""
    trials = selection.list_trials()
    caught_count = 0
    flow_outcomes = []
    for site_pair in dict.fromkeys(trial.site_pair for trial in trials):
        model = train_site_model(site_pair)
        flows = site_pair.test_flows
        alerts = _list_incidents(replace(model, incident_budget=LENIENT_BUDGET), flows)
        alerts += _list_incidents(model, flows, per_flow=True)
        reviewed_model = replace(model, verdicts=_create_benign_verdicts(alerts))
        detector = FlowDetector(reviewed_model, IncidentConfig())
        replay = DayReplay(detector, flows, AttackSimulator(flows).window_start)
        for trial in trials:
            if trial.site_pair is not site_pair:
                continue
            if replay.find_first_alert(trial.traffic):
                caught_count += 1
            else:
                print(f"  missed {trial.name}: {site_pair.name}", flush=True)
            if trial.is_real and _is_caught(model, trial, trial.flows, per_flow=True):
                flow_outcomes.append(_is_caught(reviewed_model, trial, trial.flows, per_flow=True))
    print(f"caught after verdicts: {caught_count} of {len(trials)}")
    print(f"--per-flow, real infections still caught: {sum(flow_outcomes)} of {len(flow_outcomes)}")


def measure_retraining(selection: Selection) -> None:
    """Retrain on each clean day with benign verdicts, and on each infected day with none."""
    for site_pair in selection.list_site_pairs():
        model = flowvax.calibrate(
            train_site_model(site_pair), site_pair.training_flows, LENIENT_FALSE_ALARMS
        )
        flows = site_pair.test_flows
        with tempfile.TemporaryDirectory() as directory:
            first_path = Path(directory, "first.jsonl")
            alerts = flowvax.detect(model, flows, per_flow=True, flagged=first_path)
            feedback = flowvax.Feedback(first_path, {each.incident: "benign" for each in alerts})
            second_path = Path(directory, "second.jsonl")
            model = _retrain_model(site_pair, flows, feedback)
            alerts = flowvax.detect(model, flows, per_flow=True, flagged=second_path)
            incident_count = len({alert.incident for alert in alerts})
            returned = _read_flow_ids(second_path).join(_read_flow_ids(first_path), on="uid")
        print(
            f"{site_pair.name}, --per-flow at 1%: {len(feedback.verdicts)} benign verdicts; after "
            f"retraining {incident_count} incidents, {returned['incident'].n_unique()} of them "
            "with a flow that was judged",
            flush=True,
        )
    trials = _select_one_site_each(trial for trial in selection.list_trials() if trial.is_real)
    outcomes: dict[str, list[bool]] = {"with feedback": [], "without feedback": []}
    for trial in trials:
        feedback = _record_unreviewed(train_site_model(trial.site_pair), trial.flows)
        for name, each in zip(outcomes, (feedback, None), strict=True):
            model = _retrain_model(trial.site_pair, trial.flows, each)
            outcomes[name].append(_is_caught(model, trial, _shift_to_next_day(trial.flows)))
    for name, values in outcomes.items():
        print(
            f"unreviewed infections caught after retraining {name}: {sum(values)} of {len(values)}"
        )


def measure_infected_training(selection: Selection) -> None:
    """Print the attacks that are caught if the training day has them too. One site for each."""
    outcomes = {}
    for trial in _select_one_site_each(selection.list_trials()):
        site_pair = trial.site_pair
        offset = site_pair.training_flows["start"].min() - site_pair.test_flows["start"].min()
        analyzer = BehaviorAnalyzer()
        analyzer.add(site_pair.training_flows)
        analyzer.add(trial.traffic.flows.with_columns(pl.col("start") + offset))
        alerts = detect_behavior(trial.flows, analyzer.build_baseline())
        outcomes[trial.name] = _is_attack_shown(alerts, trial)
    missed_names = ", ".join(name for name, is_caught in outcomes.items() if not is_caught)
    print(f"caught: {sum(outcomes.values())} of {len(outcomes)}; missed: {missed_names}")


def measure_simulated_recall() -> None:
    """Print the flow model's recall before and after retraining on an unreviewed, attacked day."""
    recalls: dict[str, list[float]] = {"before": [], "with feedback": [], "without feedback": []}
    for seed in range(0, 3 * SIMULATED_SEED_COUNT, 3):
        clean_day = flowvax.simulate(seed, attacks=False).drop("label", "family")
        attacked_day = flowvax.simulate(seed + 1).drop("label", "family")
        model = flowvax.train(clean_day, hold_out=False)
        feedback = _record_unreviewed(model, attacked_day, per_flow=True)
        models = (
            model,
            flowvax.train(attacked_day, feedback=feedback, hold_out=False),
            flowvax.train(attacked_day, hold_out=False),
        )
        for name, each in zip(recalls, models, strict=True):
            evaluation = each.evaluate(flowvax.simulate(seed + 2))
            recalls[name].append(evaluation.recall)
            print(
                f"  seed {seed}, {name}: recall {evaluation.recall:.1%}, "
                f"false alarms {evaluation.false_alarm_rate:.2%}",
                flush=True,
            )
    for name, values in recalls.items():
        print(f"simulated recall, {name}: {statistics.mean(values):.0%}")


MEASUREMENTS = {
    "recurrence": measure_recurrence,
    "other_day": measure_other_day,
    "lost_attacks": measure_lost_attacks,
    "retraining": measure_retraining,
    "infected_training": measure_infected_training,
}


def evaluate_verdicts() -> None:
    """Returning false incidents, lost attacks and recall after verdicts and retraining."""
    for split in SPLITS:
        run_measurements(Selection(split), MEASUREMENTS)
    print("\n## simulated days", flush=True)
    measure_simulated_recall()


def _list_incidents(
    model: flowvax.Model, flows: pl.DataFrame, per_flow: bool = False
) -> list[flowvax.Alert]:
    """Return the first alert of each behavior incident, and the last of each flow incident."""
    alerts = flowvax.detect(model, flows, per_flow=per_flow)
    return [alert for alert in alerts if alert.state == ("open" if alert.finding else "close")]


def _create_benign_verdicts(alerts: Iterable[flowvax.Alert]) -> tuple[Verdict, ...]:
    return tuple(
        Verdict(incident=alert.incident, label="benign", scope=create_scope(alert))
        for alert in alerts
    )


def _is_caught(
    model: flowvax.Model, trial: Trial, flows: pl.DataFrame, per_flow: bool = False
) -> bool:
    return _is_attack_shown(flowvax.detect(model, flows, per_flow=per_flow), trial)


def _select_one_site_each(trials: Iterable[Trial]) -> list[Trial]:
    """Return the first trial of each attack."""
    first_trials: dict[str, Trial] = {}
    for trial in trials:
        first_trials.setdefault(trial.name, trial)
    return list(first_trials.values())


def _is_attack_shown(alerts: Iterable[flowvax.Alert], trial: Trial) -> bool:
    return any(trial.is_caught_by(each.sources.top, each.destinations.top) for each in alerts)


def _record_unreviewed(
    model: flowvax.Model, flows: pl.DataFrame, per_flow: bool = False
) -> flowvax.Feedback:
    """Run `detect --flagged` on `flows`, and leave every incident undecided."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flagged.jsonl")
        alerts = flowvax.detect(model, flows, per_flow=per_flow, flagged=path)
        return flowvax.Feedback(path, {alert.incident: "unknown" for alert in alerts})


def _read_flow_ids(flagged_path: Path) -> pl.DataFrame:
    schema = {"incident": pl.String, "uid": pl.String}
    text = flagged_path.read_bytes() if flagged_path.exists() else b""
    return pl.read_ndjson(text, schema=schema) if text else pl.DataFrame(schema=schema)


def _retrain_model(
    site_pair: SitePair, flows: pl.DataFrame, feedback: flowvax.Feedback | None
) -> flowvax.Model:
    both_days = pl.concat([site_pair.training_flows, flows]).sort("start")
    return flowvax.train(both_days, feedback=feedback, hold_out=False)


def _shift_to_next_day(flows: pl.DataFrame) -> pl.DataFrame:
    """Return the same traffic after `flows`, with new connection IDs."""
    offset = max(timedelta(days=1), flows["start"].max() - flows["start"].min())
    return flows.with_columns(pl.col("start") + offset, pl.col("^uid$") + "2")
