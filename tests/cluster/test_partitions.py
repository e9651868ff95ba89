"""Network partitions, with a namespace for each zone. `partition.py` has the story."""

import subprocess

import pytest

from firebrick.cluster.local.engine import LAYOUTS
from tests.support import network
from tests.support.engines import SHARED_ENGINES, local_engine


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("layout", ["zones", "regions"])
@pytest.mark.parametrize("name", SHARED_ENGINES)
def test_the_leading_zone_or_region_is_cut_off(name, layout, pytestconfig):
    local_engine(name, LAYOUTS[layout])  # skips if it is not installed
    if reason := network.unavailable():
        pytest.skip(reason)
    subprocess.run(network.isolated("tests.cluster.partition", name, layout), cwd=pytestconfig.rootpath, check=True)
