import pytest

from firebrick.pipeline import bounds
from firebrick.query import merging
from tests.support.pipelines import open_engine


@pytest.fixture
async def engine():
    async with open_engine() as engine:
        yield engine


@pytest.fixture
def small_pages(monkeypatch):
    """Makes a little data cross many page boundaries."""
    monkeypatch.setattr(bounds, "PAGE_ROWS", 7)
    monkeypatch.setattr(merging, "PAGE_ROWS", 9)
