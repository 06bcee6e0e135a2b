"""What a replay is given."""

from typing import NamedTuple

from numpy.typing import ArrayLike


class Script(NamedTuple):
    """The jobs, as columns in the order of arrival."""

    arrival: ArrayLike
    runtime: ArrayLike
    estimate: ArrayLike
    lane: ArrayLike
    priority: ArrayLike
    bonus: ArrayLike
