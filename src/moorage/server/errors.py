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


class DamagedRowError(MoorageError):
    """A stored value is not the JSON that was written. The message omits it: it may be private."""

    def __init__(self, text: object) -> None:
        super().__init__(text)
        self.text = text

    def __str__(self) -> str:
        return "A row of the server's store is damaged.\nThe operator can restore a backup."
