"""For tests that need something which a machine may lack."""

import os

import pytest


def need(found, what):
    """Return `found`; without it, skip the test, or fail it where everything must be tested."""
    if found:
        return found
    if os.environ.get("MOORAGE_TEST_EVERYTHING"):
        pytest.fail(f"needs {what}")
    return pytest.skip(f"needs {what}")
