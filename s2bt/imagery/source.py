"""A scene before it is opened: where its files are, and what its metadata declares."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from s2bt.imagery.access import Access
from s2bt.imagery.names import Facts
from s2bt.options import Options, option


@dataclass(frozen=True)
class Hints(Options):
    """What a user can say about imagery that does not say it itself."""

    bands: tuple[str, ...] = option((), "Names of unnamed bands, in file order, as B02,B03,B04,B08. - skips a layer.")
    scale: float | None = option(None, "Stored value of reflectance 1, such as 10000. Default: found.", 1e-6)
    offset: float | None = option(None, "Added to stored values before scaling: -1000 or 0. Default: found.", -1e6, 1e6)
    clouds: bool = option(True, "Treat clouds and their shadows as not observed.")


@dataclass(frozen=True)
class Declared:
    """Reflectance = (value + offset) / scale, according to `origin`."""

    origin: str
    scale: float = 10000
    offset: float = 0
    by_band: dict[str, float] = field(default_factory=dict)  # Offsets that differ from `offset`.
    may_be_shifted: bool = False  # It declares no offset, but its provider is known to get that wrong.

    @classmethod
    def from_baseline(cls, baseline: int | None) -> "Declared | None":
        if baseline is None:
            return None
        return cls(f"processing baseline {baseline / 100:05.2f}", offset=-1000 if baseline >= 400 else 0)


@dataclass(frozen=True)
class Source:
    name: str
    location: str  # For messages and outputs: never holds credentials.
    files: tuple[tuple[str | None, str], ...]  # (band, href); the band is None for a stack.
    facts: Facts = field(default_factory=Facts)
    declared: Declared | None = None
    official: bool = False  # From a product or a catalogue, where a 0 in any band is nodata.
    product: str = ""  # ESA's name for it, where known.
    footprint: Any = None  # In lon/lat, where the metadata has it.
    access: Access = field(default_factory=Access)
    damage: str = ""  # Why it cannot be opened, if that is already known.

    def only(self, bands: Collection[str]) -> "Source":
        """Without the band files of other bands, unless that leaves none."""
        return replace(self, files=tuple(file for file in self.files if file[0] in (None, *bands)) or self.files)
