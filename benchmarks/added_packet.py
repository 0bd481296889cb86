"""Recall when one real packet is appended or padded, in attack flows of the original CICIDS2017.

The arithmetic here shares nothing with flowvax's packet models, so it also checks the audit.
"""

from itertools import product

import numpy as np
import polars as pl

import flowvax
from benchmarks import datasets
from benchmarks.datasets import SEEDS, drop_internal_columns, load_table, shuffle_rows
from benchmarks.reporting import print_mean_result, print_result

TRAINING_ROW_COUNT = 7_000
PAYLOAD_SIZES = (0, 6, 40, 100, 250, 500, 1024)
DELAYS_IN_MICROSECONDS = (3, 50, 1_000, 30_000, 500_000, 4_000_000)
ONE_PACKET_ATTACKER = flowvax.Attacker(seconds=4, packets=1, headers=False, inserts=False)


def _add_value(prefix, count, value):
    """Return the statistics of `prefix`, which cover `count` values, with `value` added."""
    mean = pl.col(f"{prefix}_mean")
    square_sum = pl.col(f"{prefix}_std") ** 2 * (count - 1).clip(0) + count * mean**2 + value**2
    new_mean = (mean * count + value) / (count + 1)
    variance = (square_sum - (count + 1) * new_mean**2).clip(0) / count.clip(1)
    minimum = pl.min_horizontal(f"{prefix}_min", value)
    return {
        f"{prefix}_mean": new_mean,
        f"{prefix}_std": variance.sqrt(),
        f"{prefix}_min": pl.when(count > 0).then(minimum).otherwise(value),
        f"{prefix}_max": pl.max_horizontal(f"{prefix}_max", value),
    }


def append_packet(rows, payload_size, delay):
    """Return `rows` as the original meter writes them with one more forward packet at the end."""
    size = pl.lit(float(payload_size))
    forward_count = pl.col("total_fwd_packets")
    count = forward_count + pl.col("total_bwd_packets")
    duration = pl.col("flow_duration") + delay
    forward_gap = (pl.col("flow_duration") - pl.col("fwd_iat_total")).clip(0) + delay
    forward_bytes = pl.col("total_length_fwd_packets") + size
    forward_sizes = _add_value("fwd_packet_length", forward_count, size)
    # The meter counts the first packet twice here.
    sizes = _add_value("packet_length", count + 1, size)
    return rows.with_columns(
        **forward_sizes,
        **sizes,
        **_add_value("flow_iat", count - 1, pl.lit(float(delay))),
        **_add_value("fwd_iat", forward_count - 1, forward_gap),
        flow_duration=duration,
        fwd_iat_total=pl.col("fwd_iat_total") + forward_gap,
        total_fwd_packets=forward_count + 1,
        subflow_fwd_packets=forward_count + 1,
        total_length_fwd_packets=forward_bytes,
        subflow_fwd_bytes=forward_bytes,
        fwd_segment_size_avg=forward_sizes["fwd_packet_length_mean"],
        packet_length_variance=sizes["packet_length_std"] ** 2,
        average_packet_size=sizes["packet_length_mean"] * (count + 2) / (count + 1),
        flow_bytes_s=(forward_bytes + pl.col("total_length_bwd_packets")) * 1e6 / duration,
        flow_packets_s=(count + 1) * 1e6 / duration,
        fwd_packets_s=(forward_count + 1) * 1e6 / duration,
        bwd_packets_s=pl.col("total_bwd_packets") * 1e6 / duration,
        down_up_ratio=pl.col("total_bwd_packets") // (forward_count + 1),
        fwd_header_length=pl.col("fwd_header_length") + pl.col("fwd_segment_size_min"),
        fwd_act_data_packets=pl.col("fwd_act_data_packets") + (payload_size > 0),
    )


def pad_first_packet(rows, payload_size):
    """Return `rows`, which have one packet each way, with the first `payload_size` bytes longer."""
    size = pl.col("total_length_fwd_packets") + payload_size
    reply_size = pl.col("total_length_bwd_packets")
    # The meter counts the first packet twice in the overall statistics.
    variance = (size - reply_size) ** 2 / 3
    return rows.with_columns(
        **{f"fwd_packet_length_{statistic}": size for statistic in ("min", "max", "mean")},
        total_length_fwd_packets=size,
        subflow_fwd_bytes=size,
        fwd_segment_size_avg=size,
        packet_length_min=pl.min_horizontal(size, reply_size),
        packet_length_max=pl.max_horizontal(size, reply_size),
        packet_length_mean=(2 * size + reply_size) / 3,
        packet_length_std=variance.sqrt(),
        packet_length_variance=variance,
        average_packet_size=(2 * size + reply_size) / 2,
        flow_bytes_s=(size + reply_size) * 1e6 / pl.col("flow_duration"),
    )


def detect_padded_probes(model, attacks):
    """Return whether each attack of one packet each way alerts with each size of padding."""
    probes = attacks.filter(total_fwd_packets=1, total_bwd_packets=1)
    return _detect_all(model, probes, [pad_first_packet(probes, size) for size in PAYLOAD_SIZES])


def detect_all_variants(model, attacks):
    """Return whether each of `attacks` alerts unchanged, and with each size and delay."""
    variants = [
        append_packet(attacks, payload_size, delay)
        for payload_size, delay in product(PAYLOAD_SIZES, DELAYS_IN_MICROSECONDS)
    ]
    return _detect_all(model, attacks, variants)


def _detect_all(model, attacks, variants):
    alerts = model.score(pl.concat([attacks, *variants]))["alert"].to_numpy()
    return alerts.reshape(-1, attacks.height).all(axis=0)


def _measure_model(table, seed, harden):
    rows = shuffle_rows(table, seed)
    train = drop_internal_columns(rows[:TRAINING_ROW_COUNT])
    test = rows[TRAINING_ROW_COUNT:]
    attacks = drop_internal_columns(test.filter(_label="attack"))
    model = flowvax.train(train, seed=seed, harden=harden, hold_out=False)
    options = {"gan": False, "poisoning": False, "seed": seed}
    test = drop_internal_columns(test)
    one_packet = flowvax.audit(model, test, ONE_PACKET_ATTACKER, **options).evasion
    default = flowvax.audit(model, test, **options).evasion
    return {
        "clean": default.clean_recall,
        "false_alarms": default.false_alarm_rate,
        "one_packet": np.mean(detect_all_variants(model, attacks)),
        "padded_probe": np.mean(detect_padded_probes(model, attacks)),
        "one_packet_audit": one_packet.attacked_recall,
        "one_packet_certified": one_packet.certified_recall,
        "default_audit": default.attacked_recall,
        "default_certified": default.certified_recall,
        "default_certified_appending": default.certified_appending_recall,
    }


def evaluate_added_packet():
    """7,000 rows of the original CICIDS2017, under one appended packet and under `audit`."""
    table = load_table(datasets.CICIDS_ORIGINAL)
    for title, harden in {"default": True, "no-harden": False}.items():
        runs = []
        for seed in SEEDS:
            runs.append(_measure_model(table, seed, harden))
            print_result(f"  seed {seed}", **runs[-1])
        print_mean_result(title, runs)
