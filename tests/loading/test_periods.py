from datetime import UTC, date, datetime, timedelta

import pytest

from moorage.files.quantities import bound_of
from moorage.model.errors import InputError


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        *((each, timedelta(days=30)) for each in ("30d", "now-30days", "30 days ago", 2_592_000)),
        (timedelta(hours=1), timedelta(hours=1)),
        ("now", timedelta()),
        *(
            (each, datetime(2025, 3, 4))
            for each in ("2025-03-04", "20250304", "2025/03/04", "4 March 2025", date(2025, 3, 4))
        ),
        *((each, datetime(2025, 3, 1)) for each in ("2025-03", "March 2025")),
        *((each, datetime(2025, 3, 24, 8)) for each in ("24.03.2025 08:00", "3/24/2025 8am")),
        *(
            (each, datetime(2025, 3, 1, tzinfo=UTC))
            for each in ("1740787200", "2025-03-01T02:00+02:00", "1 March 2025 02:00 UTC+2")
        ),
    ],
)
def test_a_bound_is_a_date_or_a_duration(given, bound):
    assert bound_of("--since", given) == bound


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("03/04/2025", "may be 4 March 2025 or 3 April 2025"),
        ("2025", "may be a year or a number of seconds"),
        ("March", "full year"),
        ("01/02/03", "full year"),
        ("10:30", "full year"),
        ("1 March 2025 08:00 XYZ", "names a zone"),
        ("0001-01-01", "out of range"),
        *((each, "--until") for each in ("", "soon", "-3d", "2025-02-30", "nan", "9" * 40)),
    ],
)
def test_what_is_unclear_is_refused_by_name(text, said):
    with pytest.raises(InputError, match=said):
        bound_of("--until", text)
