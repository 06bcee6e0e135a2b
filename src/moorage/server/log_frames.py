"""The framed form of a log's stream, which tells a reader the offset to resume from.

Counting bytes is not enough, since the offset jumps where the middle of a log has been cut.
"""

import struct
from collections.abc import Iterable, Iterator

_HEADER = struct.Struct("!QI")
"""The offset after the piece, and the length of the piece."""


def frame(piece: bytes, offset: int) -> bytes:
    return _HEADER.pack(offset, len(piece)) + piece


def unframed(stream: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each whole piece, with the offset after it."""
    pending = bytearray()
    for chunk in stream:
        pending += chunk
        while len(pending) >= _HEADER.size:
            offset, length = _HEADER.unpack_from(pending)
            if len(pending) < (end := _HEADER.size + length):
                break
            yield bytes(pending[_HEADER.size : end]), offset
            del pending[:end]
