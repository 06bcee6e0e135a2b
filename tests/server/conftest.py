from contextlib import closing

import pytest

from simulated_core import SimulatedServer


@pytest.fixture
def simulated(tmp_path):
    with closing(SimulatedServer(tmp_path).start()) as server:
        yield server
