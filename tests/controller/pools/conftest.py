import pytest

from tests.controller.pools.pooled import pooled


@pytest.fixture
async def site(site):
    async with pooled(site):
        yield site
