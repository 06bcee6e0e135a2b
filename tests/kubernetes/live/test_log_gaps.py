from datetime import UTC, datetime

import pytest

from moorage.kubernetes.engine.logs import GapDetector

START = 1_800_000_000
MIB = 2**20


def suspicion(*chunks, connected=3.0):
    """A chunk is its first and its last stamp, from the container's start, and its size."""
    gaps = GapDetector(START, created=0.0)
    gaps.connected(connected)
    for *times, size in chunks:
        stamps = [datetime.fromtimestamp(START + t, UTC).isoformat().encode() for t in times]
        gaps.received(*stamps, [b"x" * size])
    return gaps.suspicion


def test_a_burst_that_is_first_seen_seconds_after_the_start_may_have_lost_its_head():
    assert "before it could be read" in suspicion((2.5, 2.6, MIB))


def test_a_leap_in_time_during_a_flood_may_be_a_file_that_was_passed_over():
    assert "during a flood" in suspicion((0.1, 4.0, 20 * MIB), (14.0, 14.1, MIB))


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param([(0.9, 1.0, MIB)], id="a burst from the very start"),
        pytest.param([(2.5, 2.5, 9000)], id="a little output after a slow start"),
        pytest.param([(2.5, 60.0, MIB)], id="steady output"),
        pytest.param([(600, 600.1, MIB)], id="a burst after a long silence"),
        pytest.param([(t, t + 1, MIB) for t in range(0, 900, 30)], id="much, with pauses"),
    ],
)
def test_whole_output_raises_no_suspicion(chunks):
    assert suspicion(*chunks) == ""


@pytest.mark.parametrize(("size", "suspected"), [(100, False), (MIB, True)])
def test_only_a_burst_that_stops_within_a_line_is_suspected(size, suspected):
    gaps, stamp = GapDetector(None, created=0.0), b"2027-01-02T10:50:15.370911795Z"
    gaps.received(stamp, stamp, [b"x" * size])
    gaps.ended_within_a_line()
    assert bool(gaps.suspicion) is suspected
