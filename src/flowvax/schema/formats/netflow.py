"""Records decoded from NetFlow v5, NetFlow v9 and IPFIX."""

from flowvax.schema.flow import FLOW_PROFILE
from flowvax.schema.formats.log_format import ExporterConfig, LogFormat, Signature
from flowvax.schema.profile import Column, Profile

NETFLOW_FIELDS = (
    "start",
    "duration",
    "src_ip",
    "src_port",
    "dst_ip",
    "dst_port",
    "protocol",
    "src_packets",
    "dst_packets",
    "src_bytes",
    "dst_bytes",
    "src_payload",
    "dst_payload",
    "src_flags",
    "dst_flags",
)
# Routers are configured with an active timeout of 30 seconds or more.
NETFLOW_EXPORTER = ExporterConfig(
    splits_flows=True, min_slice_duration=25, min_tcp_slice_duration=25, has_exact_start_times=True
)

_COLUMNS = (*(FLOW_PROFILE[name] for name in NETFLOW_FIELDS), Column("netflow_exporter", "ignored"))

NETFLOW_FORMAT = LogFormat(
    title="NetFlow or IPFIX",
    is_operational=True,
    profile=Profile(name="netflow", complete=True, one_way=True, columns=_COLUMNS),
    signature=Signature(columns=(("netflow_exporter",),)),
    exporter=NETFLOW_EXPORTER,
    flow_columns=NETFLOW_FIELDS,
)
