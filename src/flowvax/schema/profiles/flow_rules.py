"""The rules of canonical flows, which hold for every sensor."""

from flowvax.schema.protocols import TCP, UDP
from flowvax.schema.rules import MeterRules, parse_rules

_SIDES = ("src", "dst")
_ACK_FLAG = 16

FLOW_RULES = MeterRules(
    # Fragments and sampled NetFlow records break these.
    typical=parse_rules(
        "src_packets >= 1",
        *(f"{side}_bytes >= 40 * {side}_packets when protocol == {TCP}" for side in _SIDES),
        *(f"{side}_bytes >= 28 * {side}_packets when protocol == {UDP}" for side in _SIDES),
    ),
    exemptions={
        # Zeek computes TCP payloads from sequence numbers, so they include packets that it missed.
        **{f"{side}_payload": f"protocol == {TCP}" for side in _SIDES},
        # Cisco routers export the ACK flag for every protocol other than TCP.
        **{f"{side}_flags": f"{side}_flags == {_ACK_FLAG}" for side in _SIDES},
    },
)
