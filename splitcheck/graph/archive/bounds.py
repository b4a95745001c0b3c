"""Bounds on what a file may ask for, each well above any real model, and the error for a refused file."""

from splitcheck.errors import SplitcheckError

MEMBERS = 200_000
JSON_BYTES = 128 << 20
JSON_VALUES = 6_000_000
"""Parsing takes up to 100 bytes of memory for each, however short its text."""
JSON_SMALL_BYTES = 8 << 20
JSON_RATIO = 100
"""JSON over JSON_SMALL_BYTES may unpack to this many times its size. Real graphs reach about 40."""
NESTING = 128
NODES = 100_000
EXPRESSION_CHARS = 20_000
EXPONENT = 64
UNPACKED_BYTES = 4 << 30
UNPACKED_RATIO = 20
"""Compressed weights may unpack to UNPACKED_BYTES, or to this many times the file's size if that is more."""

SAVE_AGAIN = "Export the model, and save it with torch.export.save: see `splitcheck explain exporting`."


def over(what: str, limit: int) -> SplitcheckError:
    return SplitcheckError(f"The file is over the limit of {limit:,} {what}. Export the model in parts.")


def damaged(detail: str) -> SplitcheckError:
    return SplitcheckError(f"The archive is damaged: {detail}. Copy it again, or export the model again.")


def unsafe(what: str, text: str) -> SplitcheckError:
    return SplitcheckError(
        f"Refused {what} {text[:80]!r}: it is not on the allow-list, and loading it could run code. "
        "If you trust the file's author, have them export the model without it."
    )
