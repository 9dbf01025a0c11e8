"""What a file or product name says: band, resolution, date, level, tile and baseline."""

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace

from s2bt import bands

_BAND = re.compile(r"(?<![a-z0-9])(b0?8a|b\d{1,2}|scl)(?![a-z0-9])", re.I)
_COMMON = re.compile(r"(?<![a-z0-9])([a-z]+\d{0,2})$", re.I)
_RESOLUTION = re.compile(r"(?<![a-z0-9])r?\d{2}m(?![a-z0-9])", re.I)
_DATE = re.compile(r"(?<!\d)(20\d\d)([-_./]?)(\d\d)\2(\d\d)(?:T(\d{6})|(?=\d{6}(?!\d))|(?!\d))")
_OTHER_DATE = re.compile(r"(?<!\d)(\d\d?)([-_.])(\d\d?)\2(20\d\d)(?!\d)")
_AWS_DATE = re.compile(r"/\d\d?/[A-Z]/[A-Z]{2}/(20\d\d)/(\d\d?)/(\d\d?)/\d+$")


@dataclass(frozen=True)
class Facts:
    """What is known of an acquisition before its pixels are read. None is unknown."""

    date: dt.date | None = None
    time: str | None = None  # HHMMSS of the datatake's start, which reprocessing leaves alone.
    level: str | None = None
    tile: str | None = None
    baseline: int | None = None  # 509 for 05.09.

    def otherwise(self, other: "Facts") -> "Facts":
        missing = [field.name for field in fields(self) if getattr(self, field.name) is None]
        return replace(self, **{name: getattr(other, name) for name in missing})


def _date(year: str, month: str, day: str) -> dt.date | None:
    try:
        return dt.date(int(year), int(month), int(day))
    except ValueError:
        return None


def _facts(name: str) -> Facts:
    date = time = None
    for match in _DATE.finditer(name):
        if date := _date(match[1], match[3], match[4]):
            time = match[5]
            break
    if not date and (other := _OTHER_DATE.search(name)):
        readings = {_date(other[4], other[3], other[1]), _date(other[4], other[1], other[3])} - {None}
        date = readings.pop() if len(readings) == 1 else None
    level = re.search(r"(?:MSI|(?<![a-z0-9]))(L1C|L2A)(?![a-z0-9])", name, re.I)
    tile = re.search(r"(?<![A-Z0-9])T?(\d\d[C-X][A-Z]{2})(?![A-Z0-9])", name)
    baseline = re.search(r"_N(\d\d)\.?(\d\d)(?!\d)", name)
    return Facts(date, time, level[1].upper() if level else None, tile[1] if tile else None,
                 int(baseline[1] + baseline[2]) if baseline else None)  # fmt: skip


def facts_in(names: Iterable[str]) -> Facts:
    """Each fact from the first of `names` that gives it."""
    facts = Facts()
    for name in names:
        facts = facts.otherwise(_facts(name))
    return facts


def aws_date(folder: str) -> dt.date | None:
    """The date in a path such as tiles/29/S/PD/2023/4/9/0."""
    match = _AWS_DATE.search(folder)
    return _date(*match.groups()) if match else None


def split_band(stem: str) -> tuple[str | None, str]:
    """The one band that a file's stem names, and the rest of the stem, which the scene's other files share."""
    rest = _RESOLUTION.sub("", stem).strip("_-. ")
    found = [match for match in _BAND.finditer(rest) if bands.canonical(match[1])]
    found = found or [match for match in _COMMON.finditer(rest) if bands.canonical(match[1])]
    if len(found) != 1:
        return None, stem
    rest = rest[: found[0].start()] + rest[found[0].end() :]
    return bands.canonical(found[0][1]), re.sub(r"([_\-. ])[_\-. ]+", r"\1", rest).strip("_-. ")


def is_resolution(folder: str) -> bool:
    return bool(_RESOLUTION.fullmatch(folder))


def plain(name: str) -> str:
    """A scene's name as tables and files may spell it: no folder, extension or letter case."""
    return re.sub(r"(\.(safe|zip|tiff?|jp2|json|vrt))+$", "", re.split(r"[\\/]", name.strip().rstrip("/"))[-1].lower())
