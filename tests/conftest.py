import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import QUICK, TINY_BASIN, Site, need

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_tiny(tmp_path_factory):
    """A simulated basin of about 20 nodes, prepared and with one trained run. Not to be changed."""
    site = Site(tmp_path_factory.mktemp("tiny"))
    (site.root / "basin.yaml").write_text(TINY_BASIN)
    site.call("simulate")
    site.call("preprocess")
    site.call("train", *QUICK)
    site.call("evaluate", "device=cpu")
    return site


@pytest.fixture
def tiny(shared_tiny, tmp_path):
    return shared_tiny.copy(tmp_path / "site")


@pytest.fixture(scope="session")
def real_data():
    need(os.environ.get("THALWEG_TEST_DATA"), "set THALWEG_TEST_DATA to the folder of real basins")
    return Path(os.environ["THALWEG_TEST_DATA"]).resolve()
