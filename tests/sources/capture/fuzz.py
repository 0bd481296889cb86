"""Fuzz the meter with mutated captures: python -m tests.sources.capture.fuzz N [SAMPLE_DIRECTORY]

It runs in a separate process, because the kernels must be recompiled with bounds checks. Each
kernel receives a view of only the bytes that it may read, so those checks are exact.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from flowvax.errors import InputError
from flowvax.sources.capture import Limits, Meter, records
from flowvax.sources.capture.framing import Framer
from tests.sources.capture import packet_factories as packets
from tests.sources.capture.metering import get_counts_by_name
lazy from flowvax.sources.capture._framing import find_frames

# Protocol numbers, IP version and length bytes, and boundary values.
_INTERESTING_BYTES = [0, 1, 4, 5, 6, 8, 17, 41, 43, 44, 47, 58, 0x45, 0x4F, 0x60, 0x7F, 0x80, 0xFF]
_MAX_SAMPLE_FRAME_BYTES = 300
_SAMPLE_FRAMES_PER_SEED = 4


def make_synthetic_seeds():
    """Return pairs of a link type and a list of frames."""
    tunnels = packets.UDP_TUNNELED_QUERIES.values()
    frame_lists = [[frame] for frame in (*tunnels, packets.DNS_QUERY6_WITH_EXTENSIONS)]
    exchange = packets.make_tcp_exchange("S sa A A+9 a+20 FA fa A S r")
    frame_lists.append([frame for _, frame in exchange])
    echo_request = packets.pack_ipv4(packets.ICMP, b"\x08" + bytes(7))
    unreachable = packets.pack_ipv6(packets.ICMP6, b"\x01" + bytes(7))
    frame_lists.append([echo_request, unreachable])
    for ip_version in (4, 6):
        for tunnel in tunnels:
            frame_lists.append(packets.make_fragments(packets.UDP, tunnel[20:], 32, ip_version))
    seeds = [(link_type, [frame]) for link_type, frame in packets.ENCAPSULATED_QUERIES.values()]
    return seeds + [(packets.LINK_RAW_IP, frames) for frames in frame_lists]


def read_sample_seeds(directory):
    seeds = []
    for path in sorted(Path(directory).iterdir()):
        framer = Framer(path.name)
        for batch in framer.feed(path.read_bytes()):
            lengths = np.minimum(batch["captured_length"], _MAX_SAMPLE_FRAME_BYTES)
            frames = [
                framer.buffer[offset : offset + length].tobytes()
                for offset, length in zip(batch["offset"], lengths, strict=True)
            ]
            for start in range(0, len(frames), _SAMPLE_FRAMES_PER_SEED):
                link_type = int(batch["link_type"][start])
                seeds.append((link_type, frames[start : start + _SAMPLE_FRAMES_PER_SEED]))
    return seeds


def mutate_bytes(original, rng):
    data = bytearray(original)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(data) + 1)
        selector = rng.random()
        if selector < 0.45:
            data[offset : offset + 1] = [rng.choice(_INTERESTING_BYTES)]
        elif selector < 0.7:
            data[offset : offset + 1] = rng.randbytes(1)
        elif selector < 0.8:
            data[offset : offset + 4] = rng.choice([bytes(4), b"\xff" * 4, rng.randbytes(4)])
        elif selector < 0.9:
            del data[offset : rng.choice([offset + 1, offset + 4, len(data)])]
        else:
            source_offset = rng.randrange(len(data) + 1)
            data[offset:offset] = data[source_offset : source_offset + rng.choice([2, 4, 8, 20])]
    return bytes(data)


def generate_input(seeds, rng):
    """Half of the inputs have valid framing around mutated frames, so that they reach decoding."""
    link_type, frames = rng.choice(seeds)
    pack_capture = rng.choice([packets.pack_pcap, packets.pack_pcapng])
    byte_order = rng.choice("<>")
    has_valid_framing = rng.random() < 0.5
    start_seconds = rng.choice([0, 0, 0, 50, 5_000])
    timed_frames = []
    for frame in frames:
        seconds = start_seconds + rng.random()
        if has_valid_framing:
            frame = mutate_bytes(frame, rng) or b"\0"
        timed_frames.append((seconds, frame))
    capture = pack_capture(timed_frames, link_type, byte_order)
    return capture if has_valid_framing else mutate_bytes(capture, rng)


def require_bounds_checks():
    """Exit unless an out-of-bounds read in a kernel raises IndexError."""
    file_state = np.array([(records.FORMAT_PCAP, 0, 16, 1)], records.FILE_STATE)
    data = np.frombuffer(bytearray(packets.pack_pcap([packets.DNS_QUERY])), np.uint8)
    no_interfaces = np.zeros(0, records.INTERFACE)
    try:
        find_frames(data, 24, file_state, no_interfaces, np.zeros(1, records.FRAME))
    except IndexError:
        return
    sys.exit("the kernels were compiled without bounds checks")


def feed_without_draining(meter, data):
    """Like `meter.feed`, but builds a frame only for a full batch. Returns the flow count."""
    framer = meter.framer
    flow_count = 0
    for batch in meter._decoder.decode_batches(framer.buffer, framer.feed(data)):
        flow_count += sum(flows.height for flows in meter._flow_table.add_batch(batch))
    return flow_count


def run_fuzzer(input_count, sample_directory=None):
    require_bounds_checks()
    rng = random.Random(0)
    seeds = make_synthetic_seeds()
    if sample_directory:
        seeds += read_sample_seeds(sample_directory)
    meter = Meter("fuzz", Limits(max_flows=4, active=30))
    rejected_count = 0
    flow_count = 0
    for input_index in range(input_count):
        meter.next_file("fuzz")
        data = generate_input(seeds, rng)
        try:
            flow_count += feed_without_draining(meter, data)
        except InputError:
            rejected_count += 1
        except Exception as error:
            error.add_note(f"input {input_index}: {data.hex()}")
            raise
    flow_count += meter.flush().height

    counts = get_counts_by_name(meter)
    assert flow_count == counts["flows"]
    assert meter.open_flow_count == 0
    print(f"inputs: {input_count:,}")
    print(f"refused: {rejected_count:,}")
    for name, count in sorted(counts.items()):
        print(f"{name}: {count:,}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        assert "numba" not in sys.modules, "Numba has already read its environment variables"
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache_directory, NUMBA_OPT="0")
        run_fuzzer(int(sys.argv[1]), *sys.argv[2:])
