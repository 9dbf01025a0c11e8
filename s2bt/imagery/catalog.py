"""Searching a STAC catalogue."""

import datetime as dt
import os
from dataclasses import dataclass
from typing import Any

from s2bt.errors import S2btError
from s2bt.imagery import access
from s2bt.imagery.names import facts_in
from s2bt.imagery.source import Source
from s2bt.options import Options, option

MAX_ITEMS = 20_000
_L2A = ("sentinel-2-c1-l2a", "sentinel-2-l2a")  # Collection 1 is preferred, and has gaps.
_KNOWN = {
    "earth-search": ("https://earth-search.aws.element84.com/v1", _L2A),
    "planetary-computer": ("https://planetarycomputer.microsoft.com/api/stac/v1", _L2A[1:]),
    "copernicus": ("https://stac.dataspace.copernicus.eu/v1", _L2A[1:]),
}


@dataclass(frozen=True)
class Catalog(Options):
    catalog: str = option("earth-search", f"A STAC API's URL, or one of {', '.join(_KNOWN)}.")
    collections: tuple[str, ...] = option((), "Collections to search, the preferred first. Default: Sentinel-2 L2A.")

    def search(self, area: Any, start: dt.date, end: dt.date) -> list[Source]:
        """One source for each tile and datatake that meets `area`, oldest first."""
        import pystac_client
        from pystac_client.stac_api_io import StacApiIO

        from s2bt.imagery import stac

        url, usual = _KNOWN.get(self.catalog) or next(
            (v for v in _KNOWN.values() if v[0] == self.catalog), (self.catalog, _L2A)
        )
        if not url.startswith(("http://", "https://")):
            raise S2btError(f"--catalog={url} is unknown. Give a STAC API's URL, or one of {', '.join(_KNOWN)}.")
        collections = list(self.collections or usual)
        root, mark, query = url.partition("?")
        search = pystac_client.ItemSearch(
            f"{root.rstrip('/')}/search{mark}{query}",
            stac_io=StacApiIO(timeout=access.TIMEOUT_S, max_retries=access.retry_policy()),
            collections=collections,
            bbox=list(area.bounds),
            datetime=f"{start}T00:00:00Z/{end}T23:59:59Z",
            limit=100,
        )
        items: dict[tuple[str, str], dict[str, Any]] = {}
        try:
            for page in search.pages_as_dicts():
                before = len(items)
                items |= {(item.get("collection"), item["id"]): item for item in page["features"]}
                if len(items) == before or len(items) > MAX_ITEMS:
                    raise ValueError(f"its pages repeat, or pass {MAX_ITEMS:,} items")
        except (pystac_client.exceptions.APIError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = " ".join(access.redacted(error).split())[:200]
            raise S2btError(f"The catalogue {access.redacted(url)} failed: {cause}. Check it, or try later.") from None

        tokens = os.environ.get("PC_SDK_SAS_URL", "")
        best: dict[Any, tuple[Any, Source]] = {}
        for (collection, name), item in items.items():
            try:
                source = stac.source_of(item, url + "/", tokens)
            except S2btError as error:  # It fails when opened, as one bad scene, and the others go on.
                source = Source(name, name, (), facts_in([name, str(item.get("properties"))]), damage=str(error))
            facts = source.facts
            if facts.date and (source.footprint is None or source.footprint.intersects(area)):
                # Reprocessings repeat a footprint; the two halves of a split datatake do not.
                extent = source.footprint and tuple(round(edge, 1) for edge in source.footprint.bounds)
                key = (facts.date, facts.time, facts.tile, extent) if facts.tile else source.name
                rank = (-collections.index(collection) if collection in collections else -99, facts.baseline or 0)
                if key not in best or rank > best[key][0]:
                    best[key] = rank, source
        return sorted((source for _, source in best.values()), key=lambda source: (source.facts.date, source.name))
