import pytest

from flowvax.errors import InputError
from flowvax.incidents.allowlist import apply_allowlist, load_allowlist
from flowvax.sources.rules import Rules
from tests.behavior_factories import make_finding
from tests.factories import write_file

BEACON = make_finding()
SCAN = make_finding(
    id="scan",
    kind="scan",
    name=None,
    direction="internal",
    destinations=("10.0.1.1", "10.0.1.2"),
    destination_count=2,
    ports=(22, 23),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("10.0.0.5", [BEACON, SCAN]),
        ("beacon.example", [BEACON]),
        ("domain=eacon.example", []),
        ("kind=scan src=10.0.0.5", [SCAN]),
        ("kind=flow", []),
        ("direction=outbound protocol=tcp port=443", [BEACON]),
        ("dst=10.0.1.1", []),
        ("dst=10.0.1.0/24 dst_port=22", []),
        ("dst=10.0.1.1\ndst=10.0.1.2 dst_port=1-1023", [SCAN]),
        ("from=2025-03-03 11:00 to=2025-03-03 12:30", []),
        ("from=2025-03-03 11:00 to=2025-03-03 13:30", [BEACON, SCAN]),
    ],
)
def test_finding_is_allowed_only_if_rules_cover_all_of_it(text, expected):
    kept, allowed = apply_allowlist([BEACON, SCAN], Rules.parse(text, labelled=False))
    assert allowed == expected
    assert kept == [finding for finding in (BEACON, SCAN) if finding not in expected]


def test_unknown_kind_is_rejected_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2: there is no kind 'beacons'; use 'beacon'"):
        load_allowlist(write_file(tmp_path, "10.0.0.1\nkind=beacons\n"))
