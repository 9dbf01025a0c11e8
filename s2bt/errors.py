"""The errors a user can act on. Each message names the cause and the remedy."""

import re
from collections.abc import Sequence

_DISK_FULL = "No space left on device|File too large|Disk quota exceeded"


class S2btError(Exception):
    """Bad input or a refused operation. Commands print it without a traceback."""


def listing(items: Sequence[object], most: int = 10, separator: str = ", ") -> str:
    """Joins items for a message, counting those past `most`."""
    text = separator.join(str(item) for item in items[:most])
    return text if len(items) <= most else f"{text}{separator}and {len(items) - most} more"


def explained(error: BaseException) -> str | None:
    """The message for a failure of the user's input or machine. None for a fault of ours."""
    if isinstance(error, S2btError):
        return str(error)
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror or error}{place}. Check the path, its permissions and the free space."
    if type(error).__module__.startswith("tensorflow") and (cause := re.search(_DISK_FULL, str(error))):
        return f"{cause[0]}. Check the free space."
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return "Out of memory or disk space. Free some, or use a smaller --batch_size or smaller inputs."
    return None
