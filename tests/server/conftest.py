"""Fixtures for a controller that serves a team."""

import pytest

from jobsctl.client import daemon
from jobsctl.home import Home
from tests.server.team import open_team


@pytest.fixture(scope="session")
def team_home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("team"))
    yield home.path
    daemon.stop(home)


@pytest.fixture
async def team(tmp_path, team_home):
    """A team whose controller is shared with other tests."""
    async with open_team(tmp_path, team_home) as team:
        yield team


@pytest.fixture
async def own_team(tmp_path):
    """A team with a controller of its own, which the test may kill."""
    async with open_team(tmp_path) as team:
        yield team
