"""Finding the scenes in files, folders, zips and URLs.

A SAFE product, an AWS tile and a download are all band files that share a name, with or without metadata above them.
"""

import dataclasses
import json
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from s2bt.errors import S2btError, listing
from s2bt.imagery import names, product, stac
from s2bt.imagery.access import MAX_JSON_BYTES, fetch_json, is_remote, redacted, shown
from s2bt.imagery.archive import open_zip, read_member
from s2bt.imagery.raster import Raster
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Declared, Hints, Source
from s2bt.storage import MANIFEST, PathLike

RASTERS = (".tif", ".tiff", ".jp2", ".vrt")
PICTURES = (".jpg", ".jpeg", ".png")
_NOT_BANDS = ("/qi_data/", "/qi/", "/__macosx/")

Read = Callable[[str], bytes | None]  # A metadata file by its lower-case path, if there is one.


def walk(folder: Path) -> Iterator[Path]:
    """Files below a folder in name order, leaving out hidden ones and s2bt's own outputs."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        ours = MANIFEST in files and Path(parent) != folder and b'"s2bt"' in Path(parent, MANIFEST).read_bytes()[:200]
        folders[:] = [] if ours else sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith(".") and not ours)


def _absolute(path: PathLike) -> str:
    """Links are not followed: a link's name may be all that says which band it is."""
    return Path(os.path.normpath(Path(path).absolute())).as_posix()


def _read_local(path: str) -> bytes | None:
    folder, name = posixpath.split(path)
    found = next((file for file in Path(folder).glob("*.[xX][mM][lL]") if file.name.lower() == name), None)
    if found is None:
        return None
    with found.open("rb") as file:
        return file.read(product.MAX_BYTES)


def _product_root(folder: str) -> str:
    return folder.rpartition("/GRANULE/")[0] or folder


def _damaged(name: str, why: str) -> Source:
    """One broken download must not hide a folder's other scenes, so it fails only when it is opened."""
    return Source(name, name, (), names.facts_in([name]), damage=why)


def _by_name(facts: names.Facts) -> Declared | None:
    """A file named after an old product may hold that product's reprocessing, which has the offset."""
    declared = Declared.from_baseline(facts.baseline)
    return declared and dataclasses.replace(declared, may_be_shifted=True)


def _band_source(folder: str, rest: str, files: list[tuple[str | None, str]], read: Read) -> Source:
    root = _product_root(folder)
    places = dict.fromkeys([root, folder.removesuffix("/IMG_DATA"), folder])
    paths = [f"{place}/{name}" for place in places for name in product.FILES]
    own = posixpath.basename(shown(root)).removesuffix(".SAFE").removesuffix(".zip")
    try:
        documents = {shown(path): text for path in paths if (text := read(path))}
        esa_name, facts, declared = product.read_metadata(documents)
    except S2btError as error:
        return _damaged(own, str(error))
    named = names.facts_in([rest, own]).otherwise(_dated_by_folder(root))
    if facts.date and named.date and facts.date != named.date and root == folder and names.facts_in([rest]).date:
        esa_name, facts, declared = "", named, None  # The metadata in this folder is another date's.
    facts = facts.otherwise(named)
    name = own if root != folder or not rest else rest
    location = shown(root) if name == own else f"{shown(root)}/{rest}"
    official = declared is not None or root != folder
    return Source(name, location, tuple(files), facts, declared or _by_name(facts), official, esa_name)


def _dated_by_folder(folder: str) -> names.Facts:
    """The date of a path such as 2023/04/09, 2023-04-09/raw, or an AWS tile's."""
    parts = folder.split("/")
    tails = [parts[-1], "/".join(parts[-2:]), "/".join(parts[-3:]) if parts[-1].isdigit() else ""]
    return names.Facts(date=names.facts_in(tails).date or names.aws_date(folder))


def _raster_sources(hrefs: Iterable[str], read: Read, chosen: bool) -> list[Source]:
    """Groups band files into scenes; any other raster is a stack. Unless `chosen` by name, masks are passed over."""
    groups: dict[tuple[str, str], list[tuple[str | None, str]]] = {}
    sources = []
    for href in hrefs:
        path = redacted(href) if is_remote(href) else href
        folder, file = posixpath.split(path)
        stem = posixpath.splitext(file)[0]
        band, rest = names.split_band(stem)
        if not chosen and any(part in path.lower() for part in _NOT_BANDS):
            continue
        if band:
            folder = posixpath.dirname(folder) if names.is_resolution(posixpath.basename(folder)) else folder
            groups.setdefault((folder, rest), []).append((band, href))
        else:
            facts = names.facts_in([stem]).otherwise(_dated_by_folder(folder))
            sources.append(Source(stem, shown(path), ((None, href),), facts, _by_name(facts)))
    banded = [_band_source(folder, rest, files, read) for (folder, rest), files in groups.items()]
    if not chosen:
        folders = tuple(_product_root(folder) for folder, _ in groups)
        sources = [source for source in sources if _is_stack(source, folders)]
    return banded + sources


def _is_stack(source: Source, band_folders: tuple[str, ...]) -> bool:
    """Not a mask or an index, nor a quick look beside band files. A damaged file counts, so it is reported."""
    href = source.files[0][1]
    if "/GRANULE/" in href:
        return False
    try:
        raster = Raster(href)
    except S2btError:
        return True
    raster.close()
    return raster.count >= 3 and not (raster.dtype == "uint8" and posixpath.dirname(href) in band_folders)


def _zip_sources(path: Path) -> list[Source]:
    root = f"/vsizip/{{{path.absolute().as_posix()}}}/"
    with open_zip(path) as archive:
        members = {root + name: name for name in archive.namelist() if not posixpath.basename(name).startswith(".")}
        lowered = {posixpath.dirname(k) + "/" + posixpath.basename(k).lower(): name for k, name in members.items()}

        def read(href: str) -> bytes | None:
            return read_member(archive, lowered[href], product.MAX_BYTES) if href in lowered else None

        return _raster_sources(sorted(href for href in members if href.lower().endswith(RASTERS)), read, chosen=False)


def _item_sources(path: Path) -> list[Source]:
    with path.open("rb") as file:
        text = file.read(MAX_JSON_BYTES)
    try:
        return [stac.source_of(item, str(path)) for item in stac.items_in(json.loads(text))]
    except (ValueError, RecursionError):
        if b"stac_version" in text:
            raise S2btError(f"{path} is a damaged STAC item. Fetch it again.") from None
        return []


def _file_sources(files: list[Path], chosen: bool) -> list[Source]:
    sources = [source for file in files if file.suffix.lower() == ".json" for source in _item_sources(file)]
    claimed = {_absolute(href) for source in sources for _, href in source.files}
    suffixes = RASTERS + PICTURES if chosen else RASTERS
    rasters = [_absolute(file) for file in files if file.suffix.lower() in suffixes]
    sources += _raster_sources([href for href in rasters if href not in claimed], _read_local, chosen)
    for file in (file for file in files if file.suffix.lower() == ".zip"):
        try:
            sources += _zip_sources(file)
        except S2btError as error:
            sources.append(_damaged(file.stem, str(error)))
    with_bands = {_product_root(href) for href in rasters}
    for safe in (file.parent for file in files if file.name == "manifest.safe"):
        if _absolute(safe) not in with_bands:
            sources.append(_damaged(safe.stem, f"{safe} has no band images. Download the product again."))
    return sources


def find_sources(locations: Iterable[PathLike]) -> list[Source]:
    """Every scene at `locations`, oldest first. A location with none is an error."""
    sources: list[Source] = []
    urls, files = [], []
    for location in map(str, locations):
        path = Path(location)
        if is_remote(location) and redacted(location).lower().endswith(RASTERS):
            urls.append(location)
            continue
        if is_remote(location):
            found = [stac.source_of(item, location) for item in stac.items_in(fetch_json(location))]
        elif not path.exists():
            raise S2btError(f"{location} does not exist. Check the path.")
        elif path.is_file() and path.suffix.lower() in RASTERS + PICTURES:
            files.append(path)  # Band files given one by one are grouped below.
            continue
        elif path.name.lower() in (*product.FILES, "manifest.safe"):
            found = _file_sources(list(walk(path.parent)), chosen=False)
        else:
            found = (
                _file_sources([path], chosen=True) if path.is_file() else _file_sources(list(walk(path)), chosen=False)
            )
        if not found:
            raise S2btError(
                f"{redacted(location)} has no band images. Give a SAFE product with its IMG_DATA, a GeoTIFF stack, "
                "a folder of band files or a STAC item."
            )
        sources += found
    sources += _file_sources(files, chosen=True) + _raster_sources(urls, lambda _: None, chosen=True)
    if not sources:
        raise S2btError("No scene was given. Name a product, a GeoTIFF or a folder.")
    distinct = {(source.files, source.name): source for source in sources}
    return sorted(distinct.values(), key=lambda source: (str(source.facts.date), source.location))


def open_scene(location: PathLike, hints: Hints = Hints()) -> Scene:
    """The one scene at `location`."""
    sources = find_sources([location])
    if len(sources) > 1:
        raise S2btError(f"{location} holds {len(sources)} scenes: {listing([s.name for s in sources], 4)}. Give one.")
    return Scene(sources[0], hints)
