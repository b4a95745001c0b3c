"""What can be known of a zip archive before `zipfile` parses it."""

import os
from typing import IO

MOST_DIRECTORY_BYTES = 64 << 20
_TAIL_BYTES = 70_000
"""The end records, and the longest comment."""


def directory_bytes(file: IO[bytes]) -> int:
    """The size of the zip directory, which zipfile would parse whole before any limit could apply."""
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    tail = file.read()
    zip64 = tail.rfind(b"PK\x06\x06")
    if zip64 >= 0 and tail[zip64 + 56 : zip64 + 60] == b"PK\x06\x07":
        return int.from_bytes(tail[zip64 + 40 : zip64 + 48], "little")
    end = tail.rfind(b"PK\x05\x06")
    if end < 0:
        return 0
    return int.from_bytes(tail[end + 12 : end + 16], "little")
