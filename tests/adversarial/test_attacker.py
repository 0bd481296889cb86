import pytest

from flowvax import Attacker, InputError
from flowvax.adversarial.attacker import format_budget


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seconds": float("nan")}, "seconds must be between 0 and .*, got nan"),
        ({"packets": -1}, "packets must be between 0 and .*, got -1"),
        ({"payload": 10**10}, "payload must be between 0 and 1,000,000,000, got 10000000000"),
        ({"slowdown": 0.5}, "slowdown must be between 1 and .*, got 0.5"),
        ({"adds": {"hops": -2}}, "column 'hops' must be between 0 and .*, got -2"),
        ({"sets": {"ttl": (9, 1)}}, "highest value for column 'ttl' must be between 9 and"),
    ],
)
def test_out_of_range_amount_is_rejected(keywords, message):
    with pytest.raises(InputError, match=message):
        Attacker(**keywords)


def test_budget_with_one_dimension_is_formatted_without_conjunction():
    assert format_budget({"packets": 3}) == "up to 3 packets"
