"""The errors a user can act on. Each message names the cause and the remedy."""

from collections.abc import Sequence


class S2btError(Exception):
    """Bad input or a refused operation. Commands print it without a traceback."""


def listing(items: Sequence[object], most: int = 10, separator: str = ", ") -> str:
    """Joins items for a message, counting those past `most`."""
    text = separator.join(str(item) for item in items[:most])
    return text if len(items) <= most else f"{text}{separator}and {len(items) - most} more"
