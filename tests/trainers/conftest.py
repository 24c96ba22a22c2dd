import pytest

from tests.trainers import rig


@pytest.fixture(autouse=True)
def installed():
    if not rig.is_installed():
        pytest.skip(rig.NOT_INSTALLED)
