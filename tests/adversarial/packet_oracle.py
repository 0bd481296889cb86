"""Simulated flows as lists of packets, and meters that compute each format's columns from them.

Nothing here uses flowvax, so that it is an independent check of the packet models.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
FLAG_NAMES = {"fin": FIN, "syn": SYN, "rst": RST, "psh": PSH, "ack": ACK, "urg": URG}
FLAG_NAMES |= {"ece": ECE, "cwr": CWR}


@dataclass(frozen=True)
class Packet:
    """`time` is in microseconds, and `header` is the size of the transport header."""

    time: int
    is_forward: bool
    payload: int
    header: int
    flags: int
    ttl: int
    window: int

    @property
    def ip_bytes(self):
        return 20 + self.header + self.payload

    @property
    def is_tcp(self):
        return self.header >= 20


def draw_log_uniform(rng, maximum):
    return int(np.expm1(rng.random() * np.log1p(maximum)))


def make_flow(rng, is_attack=False):
    """Return a random flow that starts with a forward packet. Attacks have small replies."""
    is_tcp = rng.random() < 0.8
    header = int(rng.choice([20, 32])) if is_tcp else 8
    ttl = 254 if is_attack else int(rng.choice([31, 62]))
    window = int(rng.choice([229, 1024, 29200])) * is_tcp
    packets = [
        Packet(0, True, draw_log_uniform(rng, 100), header, SYN * is_tcp, ttl, window),
    ]
    for index in range(1, int(rng.integers(2, 10))):
        time = packets[-1].time + 1 + draw_log_uniform(rng, 9_000_000)
        is_forward = index > 1 and rng.random() < 0.6
        if is_forward:
            payload = draw_log_uniform(rng, 400)
        else:
            payload = int(rng.integers(0, 20) if is_attack else rng.integers(15, 1400))
        flags = (ACK | PSH * (payload > 0)) * is_tcp
        fields = (ttl, window) if is_forward else (252, 235 * is_tcp)
        packets.append(Packet(time, is_forward, payload, header, flags, *fields))
    return packets


def append_packets(packets, payloads, delays, header, flags, index):
    """Add a forward packet for each of `payloads` and `delays` at `index`, and delay the rest."""
    first = packets[0]
    header = header if header and first.is_tcp else first.header
    times = packets[index - 1].time + np.cumsum(delays)
    added = [
        replace(first, time=int(time), payload=payload, header=header, flags=flags * first.is_tcp)
        for time, payload in zip(times, payloads, strict=True)
    ]
    later = [replace(packet, time=packet.time + sum(delays)) for packet in packets[index:]]
    return [*packets[:index], *added, *later]


def pad_packets(packets, payloads):
    """Add the first of `payloads` to the largest forward packet, and the rest to the others."""
    indices = [index for index, packet in enumerate(packets) if packet.is_forward]
    indices.sort(key=lambda index: -packets[index].payload)
    increases = dict(zip(indices, payloads, strict=True))
    return [
        replace(packet, payload=packet.payload + increases.get(index, 0))
        for index, packet in enumerate(packets)
    ]


def scale_times(packets, factor):
    return [replace(packet, time=round(packet.time * factor)) for packet in packets]


def set_forward_headers(packets, ttl=None, window=None):
    fields = {}
    if ttl is not None:
        fields["ttl"] = ttl
    if window is not None and packets[0].is_tcp:
        fields["window"] = window
    return [replace(packet, **fields) if packet.is_forward else packet for packet in packets]


def split_randomly(rng, total, part_count):
    """Split `total` into whole parts, which may be nearly equal or nearly all 0."""
    weights = rng.dirichlet(np.full(part_count, rng.choice([0.02, 1, 50])))
    return rng.multinomial(total, weights).tolist()


def spend_budget(rng, packets, count, payload, microseconds, has_options=False):
    """Insert `count` forward packets anywhere, and spread `payload` and delays over any packets."""
    packets = list(packets)
    first = packets[0]
    for _ in range(count):
        index = int(rng.integers(1, len(packets) + 1))
        earliest = packets[index - 1].time
        latest = packets[min(index, len(packets) - 1)].time
        header = 20 + 4 * int(rng.integers(11)) * has_options if first.is_tcp else 8
        flags = int(rng.integers(256)) & ~(FIN | SYN | RST) if first.is_tcp else 0
        time = int(rng.integers(earliest, latest + 1))
        packets.insert(index, replace(first, time=time, payload=0, header=header, flags=flags))
    forward_indices = [index for index, packet in enumerate(packets) if packet.is_forward]
    for index, part in zip(
        forward_indices, split_randomly(rng, payload, len(forward_indices)), strict=True
    ):
        packets[index] = replace(packets[index], payload=packets[index].payload + part)
    shifts = np.cumsum([0, *split_randomly(rng, microseconds, len(packets) - 1)]).tolist()
    return [
        replace(packet, time=packet.time + shift)
        for packet, shift in zip(packets, shifts, strict=True)
    ]


def split_directions(packets):
    forward = [packet for packet in packets if packet.is_forward]
    return forward, [packet for packet in packets if not packet.is_forward]


def list_gaps(packets):
    return [later.time - earlier.time for earlier, later in pairwise(packets)]


def summarize_values(prefix, values, suffixes=("mean", "std", "min", "max")):
    values = values or [0]
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)
    statistics = (mean, variance**0.5, min(values), max(values))
    return {f"{prefix}_{name}": value for name, value in zip(suffixes, statistics, strict=True)}


def count_flags(packets, flag):
    return sum(bool(packet.flags & flag) for packet in packets)


def measure_bulk(packets, is_forward):
    """Average the runs of four or more data packets that have no long gap and no reply."""
    runs = [[]]
    for packet in packets:
        if not packet.payload:
            continue
        if packet.is_forward != is_forward:
            runs.append([])
        elif runs[-1] and packet.time - runs[-1][-1].time > 1_000_000:
            runs.append([packet])
        else:
            runs[-1].append(packet)
    runs = [run for run in runs if len(run) >= 4]
    size = sum(packet.payload for run in runs for packet in run)
    duration = sum(run[-1].time - run[0].time for run in runs)
    return {
        "bytes_bulk_avg": size // max(len(runs), 1),
        "packets_bulk_avg": sum(map(len, runs)) // max(len(runs), 1),
        "bulk_rate_avg": size * 1_000_000 // duration if duration else 0,
    }


def measure_idle_periods(packets):
    active = []
    idle = []
    start = 0
    for earlier, later in pairwise(packets):
        if later.time - earlier.time > 5_000_000:
            if earlier.time > start:
                active.append(earlier.time - start)
            idle.append(later.time - earlier.time)
            start = later.time
    return summarize_values("active", active) | summarize_values("idle", idle)


def measure_cic(packets, is_corrected):
    forward, backward = split_directions(packets)
    first = packets[0]
    duration = packets[-1].time
    sizes = [packet.payload for packet in packets]
    counted_sizes = sizes if is_corrected else [first.payload, *sizes]
    flagged_packets = packets if is_corrected else [first]
    row = {
        "dst_port": 80,
        "flow_duration": duration,
        "flow_bytes_s": sum(sizes) * 1e6 / duration,
        "flow_packets_s": len(packets) * 1e6 / duration,
        **summarize_values("flow_iat", list_gaps(packets)),
        **summarize_values("packet_length", counted_sizes),
        **measure_idle_periods(packets),
        **{
            f"{name}_flag_count": count_flags(flagged_packets, flag)
            for name, flag in FLAG_NAMES.items()
        },
        "average_packet_size": sum(counted_sizes) / len(packets),
        "down_up_ratio": len(backward) // len(forward),
        "fwd_act_data_packets": sum(packet.payload > 0 for packet in forward[1:]),
        "fwd_segment_size_min": min(packet.header for packet in forward),
    }
    row["packet_length_variance"] = row["packet_length_std"] ** 2
    subflow_count = len(packets) if is_corrected else 1
    for name, side in (("fwd", forward), ("bwd", backward)):
        payloads = [packet.payload for packet in side]
        flagged_side = [packet for packet in side if is_corrected or packet is first]
        row |= {
            f"total_{name}_packets": len(side),
            f"total_length_{name}_packets": sum(payloads),
            **summarize_values(f"{name}_packet_length", payloads),
            **summarize_values(f"{name}_iat", list_gaps(side)),
            f"{name}_iat_total": sum(list_gaps(side)),
            f"{name}_psh_flags": count_flags(flagged_side, PSH),
            f"{name}_urg_flags": count_flags(flagged_side, URG),
            f"{name}_header_length": sum(packet.header for packet in side),
            f"{name}_packets_s": len(side) * 1e6 / duration,
            f"{name}_segment_size_avg": sum(payloads) / len(side),
            f"subflow_{name}_packets": len(side) // subflow_count,
            f"subflow_{name}_bytes": sum(payloads) // subflow_count,
            f"{name}_init_win_bytes": side[0].window if first.is_tcp or is_corrected else -1,
        }
        for suffix, value in measure_bulk(packets, name == "fwd").items():
            row[f"{name}_{suffix}"] = value * is_corrected
    if is_corrected:
        row |= {
            "protocol": 6 if first.is_tcp else 17,
            "down_up_ratio": len(backward) / len(forward),
            "fwd_rst_flags": count_flags(forward, RST),
            "bwd_rst_flags": count_flags(backward, RST),
            "total_tcp_flow_time": duration * first.is_tcp,
        }
    return row


def measure_unsw(packets):
    forward, backward = split_directions(packets)
    is_tcp = packets[0].is_tcp
    seconds = packets[-1].time / 1e6
    state = "FIN" if is_tcp else "CON"
    ttls_by_code = {1: (62, 63, 254, 255)} if is_tcp else {3: (62, 254)}
    row = {
        "dur": seconds,
        "proto": "tcp" if is_tcp else "udp",
        "service": "http",
        "state": state,
        "rate": (len(packets) - 1) / seconds,
        "synack": backward[0].time / 1e6 * is_tcp,
        "ackdat": 0.0,
        "ct_state_ttl": sum(code for code, ttls in ttls_by_code.items() if forward[0].ttl in ttls),
    }
    row["tcprtt"] = row["synack"]
    for name, side in (("s", forward), ("d", backward)):
        size = sum(packet.ip_bytes for packet in side)
        gaps = summarize_values("gap", [gap / 1000 for gap in list_gaps(side)])
        row |= {
            f"{name}pkts": len(side),
            f"{name}bytes": size,
            f"{name}ttl": side[0].ttl,
            f"{name}win": min(side[0].window, 255),
            f"{name}mean": int(size / len(side) + 0.5),
            f"{name}load": 8 * (size - size // len(side)) / seconds,
            f"{name}loss": 0,
            f"{name}inpkt": gaps["gap_mean"],
            f"{name}jit": gaps["gap_std"],
        }
    return row


def combine_flags(packets):
    return int(np.bitwise_or.reduce([packet.flags for packet in packets]))


def measure_nf(packets, version):
    forward, backward = split_directions(packets)
    sizes = [packet.ip_bytes for packet in packets]
    duration = packets[-1].time // 1000
    bin_counts, _ = np.histogram(sizes, [0, 128.5, 256.5, 512.5, 1024.5, 1514.5])
    bin_names = ("up_to_128", "128_to_256", "256_to_512", "512_to_1024", "1024_to_1514")
    row = {
        "dst_port": 80,
        "protocol": 6 if packets[0].is_tcp else 17,
        "tcp_flags": combine_flags(packets),
        "client_tcp_flags": combine_flags(forward),
        "server_tcp_flags": combine_flags(backward),
        "flow_duration_milliseconds": 4294967 - duration if version < 3 and duration else duration,
        "min_ttl": min(packet.ttl for packet in forward),
        "max_ttl": max(packet.ttl for packet in forward),
        **dict.fromkeys(("longest_flow_pkt", "max_ip_pkt_len"), max(sizes)),
        **dict.fromkeys(("shortest_flow_pkt", "min_ip_pkt_len"), min(sizes)),
        **{
            f"num_pkts_{name}_bytes": int(count)
            for name, count in zip(bin_names, bin_counts, strict=True)
        },
    }
    for name, direction, side in (("in", "src_to_dst", forward), ("out", "dst_to_src", backward)):
        size = sum(packet.ip_bytes for packet in side)
        span = sum(list_gaps(side)) // 1000
        row |= {
            f"{name}_bytes": size,
            f"{name}_pkts": len(side),
            f"duration_{name}": span,
            f"tcp_win_max_{name}": max(packet.window for packet in side),
            f"{direction}_avg_throughput": 8000 * size // (span + 1),
        }
        if version == 3:
            gaps = [gap / 1000 for gap in list_gaps(side)]
            statistics = summarize_values(f"{direction}_iat", gaps, ("avg", "stddev", "min", "max"))
            row |= {name: int(value) for name, value in statistics.items()}
    return row


def measure_kdd(packets):
    forward, backward = split_directions(packets)
    return {
        "duration": packets[-1].time // 1_000_000,
        "protocol_type": "tcp" if packets[0].is_tcp else "udp",
        "service": "http",
        "flag": "SF",
        "src_bytes": sum(packet.payload for packet in forward),
        "dst_bytes": sum(packet.payload for packet in backward),
        "urgent": count_flags([packet for packet in packets if packet.payload], URG),
    }


def measure_canonical(packets):
    forward, backward = split_directions(packets)
    row = {
        "duration": packets[-1].time / 1e6,
        "dst_port": 80,
        "protocol": 6 if packets[0].is_tcp else 17,
    }
    for name, side in (("src", forward), ("dst", backward)):
        size = sum(packet.ip_bytes for packet in side)
        row |= {
            f"{name}_packets": len(side),
            f"{name}_bytes": size,
            f"{name}_payload": sum(packet.payload for packet in side),
            f"{name}_packet_size": size / len(side),
        }
    row["src_byte_share"] = row["src_bytes"] / (row["src_bytes"] + row["dst_bytes"])
    return row
