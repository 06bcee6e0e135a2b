"""Why the server says no. Bad input is an `InputError`, as everywhere."""

from moorage.model.errors import MoorageError


class ForbiddenError(MoorageError):
    pass


class UnknownWorkError(MoorageError):
    pass


class TooLargeError(MoorageError):
    pass


class QueueFullError(MoorageError):
    pass


class StoreError(MoorageError):
    """The store cannot be written or read just now, and is as it was."""
