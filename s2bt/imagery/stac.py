"""A STAC item of Earth Search, Planetary Computer or Copernicus Data Space as a Source."""

import dataclasses
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import shapely

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.imagery import names
from s2bt.imagery.access import PLANETARY_TOKENS, Access, is_remote, redacted
from s2bt.imagery.source import Declared, Source


def items_in(document: Any) -> list[dict[str, Any]]:
    """The items of an item, an item collection or a list. Other JSON has none."""
    entries = document.get("features", [document]) if isinstance(document, dict) else document
    return (
        [entry for entry in entries if isinstance(entry, dict) and "assets" in entry and "properties" in entry]
        if isinstance(entries, list)
        else []
    )


def _declared(item: dict[str, Any], assets: dict[str, Any], baseline: int | None) -> Declared | None:
    if item["properties"].get("earthsearch:boa_offset_applied"):
        return Declared("the STAC item, whose boa_offset_applied overrides its offset", may_be_shifted=True)
    rules = {}
    for band, asset in assets.items():
        entry = (asset.get("raster:bands") or asset.get("bands") or [{}])[0] | asset
        if scale := entry.get("scale") or entry.get("raster:scale"):
            offset = entry.get("offset", entry.get("raster:offset", 0))
            rules[band] = round(1 / scale, 3), round(offset / scale, 3)  # STAC's offset is in reflectance.
    rules.pop(bands.SCL, None)
    if not rules:
        return Declared.from_baseline(baseline)
    offsets = {band: offset for band, (_, offset) in rules.items()}
    return Declared("the STAC item", next(iter(rules.values()))[0], min(offsets.values()), offsets)


def _hrefs(assets: dict[str, Any], base: str) -> dict[str, str]:
    if is_remote(base):
        hrefs = {band: urljoin(base, asset["href"]) for band, asset in assets.items()}
        return {band: href for band, href in hrefs.items() if is_remote(href)}  # A server cannot name local files.
    folder = Path(base).parent
    hrefs = {band: asset["href"].removeprefix("file://") for band, asset in assets.items()}
    paths = {
        b: folder / (urlsplit(href).path.rpartition("/")[2] if is_remote(href) else href) for b, href in hrefs.items()
    }
    if local := {band: str(path) for band, path in paths.items() if path.is_file()}:
        return local  # A download, perhaps of some bands only.
    return {band: href if is_remote(href) else str(paths[band]) for band, href in hrefs.items()}


def source_of(item: dict[str, Any], base: str, tokens: str = "") -> Source:
    """`base` is where the item came from. `tokens` is the service that signs its links, if it needs one."""
    try:
        properties = item["properties"]
        assets: dict[str, Any] = {}
        for key, asset in sorted(item["assets"].items()):  # Sorted, B02_10m comes before B02_20m.
            band, rest = names.split_band(key)
            if band and not rest:
                assets.setdefault(band, asset)
        hrefs = _hrefs(
            assets,
            next((link["href"] for link in item.get("links", []) if link["rel"] == "self" and is_remote(base)), base),
        )
        product = properties.get("s2:product_uri", "").removesuffix(".SAFE")
        version = str(properties.get("s2:processing_baseline") or properties.get("processing:version") or "")
        tile = properties.get("grid:code") or properties.get("s2:mgrs_tile") or ""
        facts = names.facts_in([properties.get("datetime") or "", f"_N{version}", product, item["id"], tile])
        # A datatake that starts before midnight keeps that day in its name, and tables name products.
        facts = dataclasses.replace(facts, date=names.facts_in([product]).date or facts.date)
        footprint = shapely.make_valid(shapely.geometry.shape(item["geometry"])) if item.get("geometry") else None
        declared = _declared(item, assets, facts.baseline)
    except (LookupError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
        raise S2btError(f"A STAC item from {redacted(base)} is malformed ({error!r}). Fetch it again.") from None
    if any(urlsplit(href).netloc.endswith(".blob.core.windows.net") for href in hrefs.values()):
        tokens = tokens or PLANETARY_TOKENS
    access = Access(tokens, f"{item['id']} {product} {properties.get('updated')}")
    location = f"{item['id']} in {redacted(base)}"
    return Source(str(item["id"]), location, tuple(hrefs.items()), facts, declared, True, product, footprint, access)
