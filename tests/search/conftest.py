import pytest

from tests.support.pipelines import open_engine


@pytest.fixture
async def engine():
    async with open_engine() as engine:
        yield engine
