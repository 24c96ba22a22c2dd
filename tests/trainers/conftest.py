import pytest

from tests.trainers import harness


@pytest.fixture(autouse=True)
def installed():
    if not harness.is_installed():
        pytest.skip(harness.NOT_INSTALLED)
