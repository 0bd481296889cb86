"""The NetFlow decoder's counters."""

from flowvax.counters import CounterCategory, CounterKey

DATAGRAMS = CounterKey("netflow: datagrams", CounterCategory.TOTAL)
RECORDS = CounterKey("netflow: records", CounterCategory.TOTAL)
OPTIONS_RECORDS = CounterKey("netflow: options records", CounterCategory.TOTAL)
UNKNOWN_DATAGRAMS = CounterKey(
    "netflow: other datagrams",
    CounterCategory.SKIPPED_PACKET,
    "Datagrams that are not NetFlow v5, v9 or IPFIX: {count:,}.",
)
MALFORMED_DATAGRAMS = CounterKey(
    "netflow: malformed datagrams",
    CounterCategory.SKIPPED_PACKET,
    "Datagrams that were malformed or cut short, and read up to the fault: {count:,}.",
)
SETS_WITHOUT_TEMPLATE = CounterKey(
    "netflow: sets without a template",
    CounterCategory.SKIPPED_PACKET,
    "Sets of records dropped because their template never came: {count:,}.",
)
INCOMPLETE_RECORDS = CounterKey(
    "netflow: records of no traffic",
    CounterCategory.SKIPPED_PACKET,
    "Records skipped for having no addresses or no traffic: {count:,}.",
)
MERGED_REPORTS = CounterKey(
    "netflow: merged reports",
    CounterCategory.SKIPPED_RECORD,
    "Events and repeated totals that are part of another record of their connection: {count:,}.",
)
DENIALS = CounterKey(
    "netflow: denials",
    CounterCategory.NOTICE,
    "Denials without counters, each read as one unanswered packet: {count:,}.",
)
LOST_RECORDS = CounterKey(
    "netflow: lost records",
    CounterCategory.NOTICE,
    "Records that never came, by the exporter's sequence numbers: {count:,}.",
)
LOST_DATAGRAMS = CounterKey(
    "netflow: lost datagrams",
    CounterCategory.NOTICE,
    "Datagrams that never came, by the exporter's sequence numbers: {count:,}.",
)
SAMPLED_RECORDS = CounterKey(
    "netflow: sampled records",
    CounterCategory.NOTICE,
    "Records of sampled traffic: {count:,}. Their counts are scaled up, but small flows are "
    "missing, so use a model trained on the same sampling.",
)
UNKNOWN_SAMPLER_RECORDS = CounterKey(
    "netflow: records of unknown samplers",
    CounterCategory.NOTICE,
    "Records whose counts are not scaled up, because the rate of their sampler had not come: "
    "{count:,}.",
)
REFUSED_TEMPLATES = CounterKey(
    "netflow: refused templates",
    CounterCategory.NOTICE,
    "Templates refused for having too many fields: {count:,}.",
)
EVICTED_TEMPLATES = CounterKey(
    "netflow: evicted templates",
    CounterCategory.NOTICE,
    "Templates forgotten because there were too many: {count:,}.",
)
EVICTED_CONNECTIONS = CounterKey(
    "netflow: evicted connections",
    CounterCategory.NOTICE,
    "Open connections evicted because there were too many, whose later totals count their "
    "traffic again: {count:,}.",
)

# Within a category, notes are listed in this order.
ALL_COUNTERS = (
    DATAGRAMS,
    RECORDS,
    OPTIONS_RECORDS,
    UNKNOWN_DATAGRAMS,
    MALFORMED_DATAGRAMS,
    SETS_WITHOUT_TEMPLATE,
    INCOMPLETE_RECORDS,
    MERGED_REPORTS,
    DENIALS,
    LOST_RECORDS,
    LOST_DATAGRAMS,
    SAMPLED_RECORDS,
    UNKNOWN_SAMPLER_RECORDS,
    REFUSED_TEMPLATES,
    EVICTED_TEMPLATES,
    EVICTED_CONNECTIONS,
)
