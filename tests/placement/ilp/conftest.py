import pytest

from moorage.search.highs import Solver


@pytest.fixture(scope="module")
def solver():
    """One process for many solves."""
    with Solver() as shared:
        yield shared
