"""The errors with which the server refuses a request. Bad input is an `InputError`."""

from moorage.model.errors import MoorageError


class ForbiddenError(MoorageError):
    """The caller may not do this."""


class UnknownWorkError(MoorageError):
    """No work, part or attempt matches the reference."""


class TooLargeError(MoorageError):
    """The request has too many bytes."""


class QueueFullError(MoorageError):
    """A limit on unfinished work or on uploads is reached."""


class StoreError(MoorageError):
    """The store cannot be written or read just now, and is as it was."""


class DamagedRowError(MoorageError):
    """A stored value is not the JSON that was written. The message omits it: it may be private."""

    def __init__(self, text: object) -> None:
        super().__init__(text)
        self.text = text

    def __str__(self) -> str:
        return "A row of the server's store is damaged.\nThe operator can restore a backup."
