import pytest

from tests.behavior.traffic import build_baseline


@pytest.fixture(scope="session")
def browsing_baseline():
    return build_baseline()
