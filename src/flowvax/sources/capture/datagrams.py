"""The UDP payloads in a capture, for reading flow exports that were recorded from the network."""

from collections.abc import Iterator

from flowvax.counters import Counts, define_skipped_line
from flowvax.schema.protocols import UDP
from flowvax.sources.capture.columns import format_addresses
from flowvax.sources.capture.decoding import PacketDecoder
from flowvax.sources.capture.framing import Framer
from flowvax.sources.capture.records import KIND_BIDIRECTIONAL
from flowvax.sources.inputs import InputFile

PARTIAL_DATAGRAMS = define_skipped_line("datagrams that were cut off or in fragments")


def read_udp_payloads(file: InputFile, counts: Counts) -> Iterator[tuple[str, int, bytes, int]]:
    """Yield each datagram's source address, source port, payload and time.

    The time is in microseconds since 1970. Truncated or fragmented datagrams, and frames that
    cannot be decoded, are skipped and added to `counts`.
    """
    framer = Framer(file.name)
    decoder = PacketDecoder()
    with file.open(allow_truncated=True) as stream:
        for frames in framer.read_stream(stream):
            # Decode one batch at a time, because the next one overwrites the framer's buffer.
            (packets,) = decoder.decode_batches(framer.buffer, [frames])
            udp = packets[(packets["kind"] == KIND_BIDIRECTIONAL) & (packets["protocol"] == UDP)]
            complete = udp[udp["captured_payload_length"] == udp["payload_length"]]
            counts[PARTIAL_DATAGRAMS] += len(udp) - len(complete)
            src_ips = format_addresses(complete["src_high"], complete["src_low"])
            fields = complete[["src_port", "payload_offset", "payload_length", "time"]].tolist()
            for src_ip, (src_port, offset, length, time) in zip(src_ips, fields, strict=True):
                yield src_ip, src_port, framer.buffer[offset : offset + length].tobytes(), time
    decoder.discard_incomplete_fragments()
    counts.update(decoder.counts + framer.count_losses(has_ended=True))
