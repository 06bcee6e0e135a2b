import pytest

from moorage.files import quantities
from moorage.files.diagnostics import BadValueError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("0s", 0),
        ("90", 90),
        ("010", 10),
        ("1e3", 1000),
        ("90s", 90),
        ("100ms", 0.1),
        ("1.5h", 5400),
        ("1h30m", 5400),
        ("1H 30 min", 5400),
        ("1:30:00", 5400),
        ("2-00:00:01", 172_801),
    ],
)
def test_durations(text, seconds):
    assert quantities.duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", " ", "-5", "-5m", "1h30", "1:75:00", "nan", "inf", "1e99", "5 parsecs", "1,5h"]
)
def test_what_is_no_duration(text):
    with pytest.raises(BadValueError):
        quantities.duration(text)


def test_a_clock_of_two_parts_is_ambiguous():
    with pytest.raises(BadValueError) as refusal:
        quantities.duration("10:30")
    assert refusal.value.remedy == "Write 10h30m or 10m30s."


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("18B", 18),
        ("2Gi", 2 * 2**30),
        ("2 gib", 2 * 2**30),
        ("2G", 2 * 10**9),
        ("2gb", 2 * 10**9),
        ("512m", 512 * 10**6),
        ("0.1Ki", 103),
        ("1Pi", 2**50),
    ],
)
def test_sizes(text, size):
    assert quantities.size(text) == size


@pytest.mark.parametrize("text", ["512", "-1Gi", "1.1Pi", "1Gb/s", "1,5Gi", "Gi", "1e999Mi"])
def test_what_is_no_size(text):
    with pytest.raises(BadValueError):
        quantities.size(text)


@pytest.mark.parametrize(
    ("text", "held"), [("0", 0), ("2", 2000), ("500m", 500), ("1.001", 1001), ("1e7", 10**10)]
)
def test_cores_are_exact_thousandths(text, held):
    assert quantities.thousandths(text) == held


@pytest.mark.parametrize("text", ["-1", "0.0001", "10000001", "2Gi", ".nan", "0x10", "1_000"])
def test_what_is_no_number_of_cores(text):
    with pytest.raises(BadValueError):
        quantities.thousandths(text)
