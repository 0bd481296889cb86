"""The structured dtypes and integer codes that the meter's kernels pass to each other.

Times and durations are in microseconds. An IP address is two 64-bit halves, and an IPv4 address is
stored as ::ffff:a.b.c.d.
"""

import numpy as np

from flowvax.schema.formats.capture import COUNTED_FLAGS

SECOND = 1_000_000
NO_TIMESTAMP = -1

# Framing

MAX_RECORD_BYTES = 16 << 20  # libpcap's limit on a pcapng block
MAX_INTERFACES = 1_024

FORMAT_UNKNOWN = 0
FORMAT_PCAP = 1
FORMAT_PCAPNG = 2

PCAP_MICROSECOND_MAGIC = 0xA1B2C3D4
PCAP_NANOSECOND_MAGIC = 0xA1B23C4D
PCAP_KUZNETZOV_MAGIC = 0xA1B2CD34
PCAP_MAGICS = (PCAP_MICROSECOND_MAGIC, PCAP_NANOSECOND_MAGIC, PCAP_KUZNETZOV_MAGIC)
SECTION_HEADER_BLOCK = 0x0A0D0D0A
INTERFACE_DESCRIPTION_BLOCK = 1

# Why `find_frames` returned.
STOP_OUTPUT_FULL = 0
STOP_NEEDS_DATA = 1
STOP_AT_HEADER = 2
STOP_DAMAGED = 3

FILE_STATE = np.dtype(
    [
        ("format", "i8"),
        ("is_big_endian", "i8"),
        ("record_header_length", "i8"),  # pcap only
        ("interface_count", "i8"),
    ],
    align=True,
)
INTERFACE = np.dtype(
    [
        ("link_type", "i8"),
        ("snaplen", "i8"),
        ("ticks_per_second", "i8"),
        ("offset_seconds", "i8"),  # added to each timestamp
    ],
    align=True,
)
FRAME = np.dtype(
    [
        ("time", "i8"),
        ("offset", "i8"),  # in the framer's buffer
        ("captured_length", "i8"),
        ("wire_length", "i8"),
        ("link_type", "i8"),
    ],
    align=True,
)

# Decoding

MAX_IP_DEPTH = 4  # nested IP headers in one frame
REASSEMBLY_SLOTS = 1_024  # datagrams in reassembly at one time; a power of two
DATAGRAM_PREFIX_BYTES = 256  # kept of each such datagram, for the headers inside it
MAX_FRAGMENT_UNITS = 8_192  # eight-byte units in the largest datagram

# The `kind` of a PACKET. The last two carry no traffic.
KIND_BIDIRECTIONAL = 0
KIND_UNIDIRECTIONAL = 1  # an ICMP message that has no reply type
KIND_CLOCK_ONLY = 2
KIND_END_OF_INPUT = 3

_ADDRESS_FIELDS = [("src_high", "i8"), ("src_low", "i8"), ("dst_high", "i8"), ("dst_low", "i8")]
PACKET = np.dtype(
    [
        ("time", "i8"),
        *_ADDRESS_FIELDS,
        ("seq", "i8"),
        ("ack", "i8"),
        ("src_port", "i4"),
        ("dst_port", "i4"),
        ("ip_length", "i4"),
        ("payload_length", "i4"),
        ("payload_offset", "i4"),  # in the framer's buffer; -1 if reassembled
        ("captured_payload_length", "i4"),  # the bytes at `payload_offset`
        ("protocol", "i2"),
        ("flags", "i2"),
        ("kind", "i2"),
    ],
    align=True,
)
DATAGRAM = np.dtype(
    [
        ("time", "i8"),  # of the first fragment that was received
        *_ADDRESS_FIELDS,
        ("fragment_count", "i8"),
        ("received_unit_count", "i8"),
        ("end_unit", "i8"),  # one more than the highest unit received
        ("length", "i8"),  # 0 until the final fragment is received
        ("prefix_length", "i8"),  # the leading bytes that no snap length has truncated
    ],
    align=True,
)

# Decoding statuses, which are also indices into the decoder's counts. A frame with a status from
# NOT_IP to BAD_FRAGMENT is in no flow.
DECODED = 0
NOT_IP = 1
UNKNOWN_LINK_TYPE = 2
TRUNCATED_LINK_HEADER = 3
TRUNCATED_IP_HEADER = 4
BAD_IP_VERSION = 5
BAD_IP_LENGTH = 6
TRUNCATED_TRANSPORT_HEADER = 7
BAD_TCP_HEADER_LENGTH = 8
BAD_FRAGMENT = 9
INCOMPLETE_FRAGMENT = 10
LONGER_THAN_FRAME = 11
STARTED_REASSEMBLIES = 12  # not a status; this count selects the next reassembly slot
DECODER_COUNTS_LENGTH = 13

# Names

MAX_FIELD_BYTES = 512
MAX_FIELDS_PER_PACKET = 256

# The `kind` of a NAME_FIELD. The text of the first three is the name in a DNS question.
FIELD_QUERY = 0
FIELD_FAILED_QUERY = 1
FIELD_ANSWER = 2  # its server address is the one in the answer
FIELD_SERVER_NAME = 3  # the whole TLS extension
FIELD_PROXY_TARGET = 4

NAME_FIELD = np.dtype(
    [
        ("time", "i8"),
        ("client_high", "i8"),
        ("client_low", "i8"),
        ("server_high", "i8"),
        ("server_low", "i8"),
        ("transport_key", "i8"),  # protocol << 32 | client port << 16 | server port
        ("text_offset", "i4"),
        ("text_length", "i4"),
        ("transaction", "i4"),  # the ID of a DNS message
        ("kind", "i4"),
    ],
    align=True,
)
NAME_SCAN_STATE = np.dtype(
    [
        ("field_count", "i8"),
        ("text_size", "i8"),
        ("last_text_offset", "i8"),
        ("started_hello_count", "i8"),
        ("unreadable_count", "i8"),
    ],
    align=True,
)
# A ClientHello that awaits its next segment. A free row has the size 0.
PENDING_HELLO = np.dtype([("tag", "i8"), ("size", "i8")], align=True)

# The flow table

WHEEL_SLOTS = 4_096  # one per second; a power of two, and longer than any idle timeout
HASH_SEED_WORDS = 11

# Indices into END_REASONS.
END_CLOSED = 0
END_IDLE = 1
END_ACTIVE = 2
END_REOPENED = 3
END_EVICTED = 4
END_OF_INPUT = 5
END_REASONS = ("closed", "idle", "active", "reopened", "evicted", "end of input")

# The bits of a SIDE's `history`.
SENT_PACKET = 1
SENT_SYN = 2
SENT_FIN = 4  # before any RST
SENT_RST = 8
SENT_BARE_ACK = 16  # before any RST
SENT_DATA = 32

TABLE_STATE = np.dtype(
    [
        ("clock", "i8"),  # the latest packet time
        ("elapsed", "i8"),  # monotonic time, which drives the timer wheel
        ("behind_since", "i8"),  # since when all packets have been far behind `clock`
        ("next_tick", "i8"),  # the earliest second of `elapsed` in which a flow may expire
        ("open_count", "i8"),
        ("first_unused_row", "i8"),
        ("free_list", "i8"),  # the first freed row, or 0
        ("finished_count", "i8"),  # rows written to the output arrays
        ("max_flows", "i8"),
        ("active_timeout", "i8"),
        ("idle_timeout", "i8"),
        ("tcp_idle_timeout", "i8"),
        ("session_idle_timeout", "i8"),
        ("linger_timeout", "i8"),
    ],
    align=True,
)
# A flow's endpoints are numbered 0 and 1 in order of address and port.
FLOW = np.dtype(
    [
        ("address0_high", "i8"),
        ("address0_low", "i8"),
        ("address1_high", "i8"),
        ("address1_low", "i8"),
        ("transport_key", "i8"),  # kind << 40 | protocol << 32 | port 0 << 16 | port 1
        ("start_time", "i8"),
        ("last_time", "i8"),
        ("deadline", "i8"),  # the latest packet time that still belongs to this flow
        ("expiry", "i8"),  # the same instant on the `elapsed` clock
        ("scheduled_tick", "i8"),  # the second whose wheel slot holds this flow
        ("bucket", "i4"),
        ("next_row", "i4"),  # in the hash chain or the free list; 0 ends the list
        *((f"{flag}_count", "i4") for flag in COUNTED_FLAGS),
        ("originator", "i1"),  # the endpoint that opened the flow
        ("is_closing", "i1"),
        ("has_timestamps", "i1"),
        ("end_reason", "i1"),
    ],
    align=True,
)
# What one endpoint of a flow has sent.
SIDE = np.dtype(
    [
        ("packet_count", "i8"),
        ("ip_bytes", "i8"),
        ("payload_bytes", "i8"),  # with retransmissions
        ("sequence_bytes", "i8"),  # how far the sequence number advanced
        ("first_time", "i8"),
        ("last_time", "i8"),
        ("gap_max", "i8"),
        ("size_square_sum", "f8"),
        ("gap_square_sum", "f8"),
        ("size_min", "i4"),
        ("size_max", "i4"),
        ("initial_seq", "i4"),
        ("next_seq", "i4"),
        ("flags", "i2"),  # the union of the TCP flags
        ("history", "i2"),
    ],
    align=True,
)
