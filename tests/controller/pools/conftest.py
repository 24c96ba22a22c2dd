import pytest

from tests.controller.pools.pooled import pooled


@pytest.fixture
async def installation(installation):
    async with pooled(installation):
        yield installation
