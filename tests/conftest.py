import os

import pytest
from hypothesis import HealthCheck, settings

from servers import Served

# Seeded, so that a failure is the change's fault; HYPOTHESIS_PROFILE=explore looks further.
_quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=150, **_quiet)
settings.register_profile("explore", derandomize=False, max_examples=5000, **_quiet)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture
def server(tmp_path):
    """Of two nodes with two cores each."""
    with Served(tmp_path) as served:
        yield served
